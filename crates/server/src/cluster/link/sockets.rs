//! Keeps track of sockets, so that the threads which wait on them can be made to return.

use std::io;
use std::net::Shutdown;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use socket2::Socket;

/// None once it is closed.
pub struct Sockets(Mutex<Option<Vec<Weak<Socket>>>>);

impl Default for Sockets {
    fn default() -> Self {
        Self(Mutex::new(Some(Vec::new())))
    }
}

impl Sockets {
    pub fn add(&self, socket: Socket) -> io::Result<Arc<Socket>> {
        let (socket, mut open) = (Arc::new(socket), self.0.lock());
        let open = open.as_mut().ok_or_else(|| io::Error::other("this node is stopping"))?;
        open.retain(|socket| socket.strong_count() > 0);
        open.push(Arc::downgrade(&socket));
        Ok(socket)
    }

    pub fn count(&self) -> usize {
        self.0.lock().iter().flatten().filter(|socket| socket.strong_count() > 0).count()
    }

    pub fn close(&self) {
        self.0.lock().take().iter().flatten().for_each(interrupt);
    }
}

/// Fails whatever is done with the socket, now or later.
pub fn interrupt(socket: &Weak<Socket>) {
    socket.upgrade().inspect(|socket| _ = socket.shutdown(Shutdown::Both));
}
