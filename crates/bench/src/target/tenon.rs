//! A run's own tenants on a Tenon server: making them, signing in as them and removing them.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tenon_client::blocking::Client;
use tenon_protocol::control::{self, Command, OPERATOR};
use tenon_protocol::{ErrorKind, RequestId, Session, Url};

use crate::codec::TenonCodec;
use crate::exchange::Function;
use crate::socket::Socket;
use crate::{Interrupt, Options, progress};

/// Few enough that the server never has to hold their replies back.
const SIGN_INS_AT_ONCE: usize = 64;

pub struct Tenants {
    operator: Client,
    timeout: Duration,
    /// Every tenant that may exist, which includes one whose making was not answered.
    names: Vec<String>,
    urls: Vec<Url>,
}

impl Tenants {
    pub fn new(operator: &Url, options: &Options) -> Result<Self> {
        ensure!(
            operator.name == OPERATOR,
            "a benchmark makes its own tenants, which \"{}\" may not; use the URL in admin.url",
            operator.name
        );
        let timeout = options.stall_timeout;
        let operator = Client::connect_with(operator, client_options(timeout))?;
        Ok(Self { operator, timeout, names: Vec::new(), urls: Vec::new() })
    }

    /// Makes the tenants, each with the extensions that hold `functions`.
    pub fn create(
        &mut self,
        options: &Options,
        run_name: &str,
        functions: &[&Function],
        interrupt: &Interrupt,
    ) -> Result<()> {
        let mut extensions: Vec<_> = functions.iter().map(|f| (f.extension(), f.rust)).collect();
        extensions.dedup();
        let bar = progress::bar(options, "making tenants", options.tenants.into());
        for tenant in bar.wrap_iter(0..options.tenants) {
            interrupt.check()?;
            let name = format!("bench-{run_name}-{tenant}");
            let made = self.operator.create_tenant(&name);
            if made.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::OutcomeUnknown) {
                self.names.push(name);
            }
            let url = made.context("cannot make a tenant")?;
            let client = self.operator.sign_in(&url)?;
            for (name, source) in &extensions {
                (client.push(name, &format!("{name}.rs"), source))
                    .with_context(|| format!("cannot push the extension \"{name}\""))?;
            }
            self.urls.push(url);
        }
        Ok(())
    }

    /// Opens a connection on which session `n` is `tenants[n]`.
    pub fn connect(&self, tenants: &[u32]) -> Result<(Socket, TenonCodec)> {
        let mut socket = Socket::connect(&self.urls[0].address, self.timeout)?;
        let (mut codec, mut sessions) = (TenonCodec::default(), 0..u16::MAX);
        for some in tenants.chunks(SIGN_INS_AT_ONCE) {
            for (tenant, session) in some.iter().zip(&mut sessions) {
                let Url { name, token, .. } = self.urls[*tenant as usize].clone();
                let (id, session) = (RequestId(session.into()), Session(session));
                control::Request { id, session, command: Command::SignIn { name, token } }
                    .encode_frame(&mut socket.output);
            }
            let mut unanswered = some.len();
            socket.exchange(self.timeout, |input| {
                while let (1.., Some(reply)) = (unanswered, codec.reply(input)?) {
                    reply.result().context("cannot sign in")?;
                    unanswered -= 1;
                }
                Ok((unanswered == 0).then_some(()))
            })?;
        }
        Ok((socket, codec))
    }

    /// Opens a connection through the async client, with a handle for each of `tenants`.
    pub async fn connect_async(&self, tenants: &[u32]) -> Result<Vec<tenon_client::Client>> {
        let url = |tenant: u32| &self.urls[tenant as usize];
        let first =
            tenon_client::Client::connect_with(url(tenants[0]), client_options(self.timeout));
        let mut clients = vec![first.await?];
        for tenant in &tenants[1..] {
            clients.push(clients[0].sign_in(url(*tenant)).await?);
        }
        Ok(clients)
    }

    /// Removes every tenant that was made.
    pub fn remove(&mut self, options: &Options) -> Result<()> {
        let names = std::mem::take(&mut self.names);
        let bar = progress::bar(options, "removing tenants", names.len() as u64);
        for (name, left) in bar.wrap_iter(names.iter().zip((1..=names.len()).rev())) {
            (self.operator.delete_tenant(name))
                .or_else(
                    |error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) },
                )
                .with_context(|| {
                    format!(
                        "{left} left of its tenants, from \"{name}\" on; use tenon tenant delete"
                    )
                })?;
        }
        Ok(())
    }
}

fn client_options(timeout: Duration) -> tenon_client::Options {
    tenon_client::Options { timeout, connect_timeout: timeout, ..Default::default() }
}
