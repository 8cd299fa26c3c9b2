//! A Redis-protocol server, which may hold other people's data.
//!
//! It has no tenants: a run's keys all carry the run's name, and only those keys are deleted.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::codec::{RespCodec, Scripts, write_command};
use crate::exchange::{Answer, Function};
use crate::socket::Socket;
use crate::{Options, Password};

pub struct RespServer {
    address: String,
    auth: Option<Password>,
    timeout: Duration,
    scripts: Scripts,
}

impl RespServer {
    pub fn new(address: &str, options: &Options) -> Result<Self> {
        let (auth, timeout) = (options.resp_auth.clone(), options.stall_timeout);
        let server = Self { address: address.to_owned(), auth, timeout, scripts: Vec::new() };
        let info = ask(&mut server.connect()?.0, timeout, &[b"INFO", b"memory"])?;
        ensure!(
            !evicts(&String::from_utf8_lossy(&info)),
            "{address} evicts keys when it is full, so a benchmark could destroy its data; \
             use a server whose maxmemory-policy is noeviction"
        );
        Ok(server)
    }

    /// Puts the functions' scripts in the server's cache.
    pub fn load_scripts(&mut self, functions: &[&'static Function]) -> Result<()> {
        let (mut socket, _) = self.connect()?;
        for function in functions {
            let digest =
                ask(&mut socket, self.timeout, &[b"SCRIPT", b"LOAD", function.lua.as_bytes()]);
            self.scripts.push((function, digest.context("cannot load a Lua script")?));
        }
        Ok(())
    }

    pub fn connect(&self) -> Result<(Socket, RespCodec)> {
        let mut socket = Socket::connect(&self.address, None, self.timeout)?;
        if let Some(Password(auth)) = &self.auth {
            let words: Vec<_> =
                ["AUTH"].into_iter().chain(auth.splitn(2, ':')).map(str::as_bytes).collect();
            ask(&mut socket, self.timeout, &words).context("cannot sign in; check --resp-auth")?;
        }
        Ok((socket, RespCodec::with_scripts(self.scripts.clone())))
    }
}

/// Runs a command that answers with a string, or with a status, which gives no bytes.
pub fn ask(socket: &mut Socket, timeout: Duration, words: &[&[u8]]) -> Result<Vec<u8>> {
    write_command(&mut socket.output, [], words.iter().copied());
    socket.exchange(timeout, |input| match RespCodec::answer(input)? {
        Some(Answer::Done) => Ok(Some(Vec::new())),
        answer => answer.map(|answer| answer.bytes().map(Vec::from)).transpose(),
    })
}

fn evicts(info: &str) -> bool {
    let field = |name| info.lines().find_map(|line| line.strip_prefix(name));
    field("maxmemory:").is_some_and(|bytes| bytes != "0")
        && field("maxmemory_policy:") != Some("noeviction")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_server_with_a_limit_and_a_policy_evicts() {
        assert!(evicts("maxmemory:1024\r\nmaxmemory_policy:allkeys-lru\r\n"));
        assert!(!evicts("maxmemory:0\r\nmaxmemory_policy:allkeys-lru\r\n"));
        assert!(!evicts("maxmemory:1024\r\nmaxmemory_policy:noeviction\r\n"));
        assert!(!evicts("used_memory:1024\r\n"));
    }
}
