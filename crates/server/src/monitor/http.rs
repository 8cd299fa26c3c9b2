//! Serves `/metrics`, `/healthz` and `/readyz`, on a thread of its own.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Builder;
use tokio::task::JoinHandle;

use super::health::Health;
use super::page::{self, Page};
use crate::control::Control;

/// The oldest connection makes way for one more, so idle ones cannot keep a health check out.
const MOST_CONNECTIONS: usize = 32;

/// A connection has this long for its one request and the response, and this much for the request.
const LIFETIME: Duration = Duration::from_secs(10);
const REQUEST_BYTES: usize = 16 << 10;

/// The pause after a failure to accept, which is mostly for lack of descriptors.
const ACCEPT_AGAIN: Duration = Duration::from_millis(100);

/// Dropping it closes the listener and the connections.
pub struct Exporter {
    _stop: tokio::sync::oneshot::Sender<Infallible>,
    _thread: Joined,
}

struct Joined(Option<std::thread::JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        _ = self.0.take().map(std::thread::JoinHandle::join);
    }
}

struct Site {
    control: Arc<Control>,
    page: Mutex<Page>,
    health: Health,
}

impl Exporter {
    pub fn start(listener: std::net::TcpListener, control: &Arc<Control>) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        let site =
            Site { control: control.clone(), page: Mutex::default(), health: Health::default() };
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (stop, stopped) = tokio::sync::oneshot::channel();
        let listener = {
            let _context = runtime.enter();
            TcpListener::from_std(listener)?
        };
        let thread = std::thread::Builder::new().name("metrics".to_owned());
        let thread = thread.spawn(move || {
            runtime.spawn(accept(listener, Arc::new(site)));
            _ = runtime.block_on(stopped);
        })?;
        Ok(Self { _stop: stop, _thread: Joined(Some(thread)) })
    }
}

async fn accept(listener: TcpListener, site: Arc<Site>) {
    let mut connections = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_AGAIN).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() == MOST_CONNECTIONS {
            connections.pop_front().inspect(JoinHandle::abort);
        }
        connections.push_back(tokio::spawn(serve(stream, site.clone())));
        // It reads its request, and the oldest closes, before the next is accepted.
        tokio::task::yield_now().await;
    }
}

async fn serve(stream: TcpStream, site: Arc<Site>) {
    let site = &site;
    let service = service_fn(|request| async move {
        Ok::<_, Infallible>(site.respond(request.method(), request.uri().path()).await)
    });
    let mut http = http1::Builder::new();
    http.keep_alive(false).half_close(true).max_buf_size(REQUEST_BYTES);
    _ = tokio::time::timeout(LIFETIME, http.serve_connection(TokioIo::new(stream), service)).await;
}

impl Site {
    async fn respond(&self, method: &Method, path: &str) -> Response<String> {
        let (status, text) = match path {
            _ if method != Method::GET && method != Method::HEAD => {
                (StatusCode::METHOD_NOT_ALLOWED, "use GET".to_owned())
            }
            "/metrics" => {
                let device = self.control.monitor.device.as_ref().map(|device| device.stats());
                let text = self.page.lock().render(self.control.sample(&[]), device);
                return response(StatusCode::OK, page::CONTENT_TYPE, text);
            }
            "/healthz" => (StatusCode::OK, "ok".to_owned()),
            "/readyz" => match self.health.readiness(&self.control).await {
                Ok(()) => (StatusCode::OK, "ready".to_owned()),
                Err(cause) => (StatusCode::SERVICE_UNAVAILABLE, cause),
            },
            _ => (StatusCode::NOT_FOUND, "there are /metrics, /healthz and /readyz".to_owned()),
        };
        response(status, "text/plain; charset=utf-8", text + "\n")
    }
}

fn response(status: StatusCode, content_type: &'static str, text: String) -> Response<String> {
    let mut response = Response::new(text);
    *response.status_mut() = status;
    let headers = [(CONTENT_TYPE, content_type), (ALLOW, "GET, HEAD")];
    response.headers_mut().extend(headers.map(|(name, it)| (name, HeaderValue::from_static(it))));
    response
}
