//! The sign-ins of one connection, under their numbers.

use slab::Slab;
use tenon_protocol::Session;
use tenon_protocol::control::Command;

use crate::{Error, ErrorKind, Result};

#[derive(Default)]
pub(super) struct Sessions(Slab<Entry>);

struct Entry {
    sign_in: Command,
    /// Its handle and its unanswered requests. Were the number reused while a request is out, the
    /// request might run as the next tenant.
    holds: usize,
    admission: Admission,
}

/// What the present connection has made of a session's sign-in.
pub(super) enum Admission {
    Unasked,
    Admitted,
    Refused(Error),
}

impl Sessions {
    /// Gives a sign-in a free number, with one hold on it.
    pub fn open(&mut self, sign_in: Command) -> Result<Session> {
        let entry = self.0.vacant_entry();
        let number = u16::try_from(entry.key()).map_err(|_| {
            let message = "a connection carries at most 65536 sign-ins; open another connection";
            Error::new(ErrorKind::Limit, message)
        })?;
        entry.insert(Entry { sign_in, holds: 1, admission: Admission::Unasked });
        Ok(Session(number))
    }

    /// Adds holds for requests.
    #[inline]
    pub fn hold(&mut self, session: Session, requests: usize) {
        self.0[session.0.into()].holds += requests;
    }

    #[inline]
    pub fn admission(&self, session: Session) -> &Admission {
        &self.0[session.0.into()].admission
    }

    pub fn any(&self) -> Option<Session> {
        self.0.iter().next().map(|(key, _)| Session(key as u16))
    }

    #[inline]
    pub fn release(&mut self, session: Session) {
        let holds = &mut self.0[session.0.into()].holds;
        *holds -= 1;
        if *holds == 0 {
            self.0.remove(session.0.into());
        }
    }

    pub fn sign_in_of(&self, session: Session) -> Command {
        self.0[session.0.into()].sign_in.clone()
    }

    /// Notes that the present connection has signed a held session in.
    pub fn admit(&mut self, session: Session) {
        self.0[session.0.into()].admission = Admission::Admitted;
    }

    /// What a new connection must send first.
    pub fn sign_ins(&self) -> Vec<(Session, Command)> {
        self.0.iter().map(|(key, entry)| (Session(key as u16), entry.sign_in.clone())).collect()
    }

    /// Notes how a new connection answered a sign-in, unless the number has since changed hands.
    pub fn note(&mut self, session: Session, sign_in: &Command, refusal: Option<Error>) {
        if let Some(entry) = self.0.get_mut(session.0.into())
            && entry.sign_in == *sign_in
        {
            entry.admission = refusal.map_or(Admission::Admitted, Admission::Refused);
        }
    }
}
