//! The URL that holds all a client needs: `tenon://TENANT:TOKEN@HOST:PORT`, or
//! `tenons://` for TLS, or `tenon+udp://` for datagrams.

use std::fmt;
use std::str::FromStr;

use fluent_uri::Uri;

use crate::control::Token;
use crate::{Error, ErrorKind};

const DEFAULT_PORT: u16 = 7411;

/// A server's address and a sign-in. `Display` shows the token; `Debug` and errors do not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url {
    /// The tenant's name, or [`OPERATOR`](crate::control::OPERATOR).
    pub name: String,
    /// The secret that signs it in.
    pub token: Token,
    /// The server, as `HOST:PORT`.
    pub address: String,
    /// Whether the server speaks TLS: `tenons://`.
    pub is_tls: bool,
    /// Whether requests travel as datagrams where they can: `tenon+udp://`. With TLS they never do.
    pub is_udp: bool,
}

impl FromStr for Url {
    type Err = Error;

    /// White space and a byte-order mark around the URL are ignored, since it is kept in files.
    fn from_str(text: &str) -> Result<Self, Error> {
        let invalid = |cause: &str| {
            let message = format!("the URL {cause}; write tenon://TENANT:TOKEN@HOST:PORT");
            Error::new(ErrorKind::Invalid, message)
        };
        let text = text.trim_start_matches('\u{feff}').trim();
        let uri = Uri::parse(text).map_err(|cause| invalid(&format!("is malformed ({cause})")))?;
        let scheme = uri.scheme().as_str().to_ascii_lowercase();
        if scheme == "tenons+udp" {
            let message = "datagrams are not encrypted, so a TLS client stays on TCP; \
                start the URL with tenons://";
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let (is_tls, is_udp) = (scheme == "tenons", scheme == "tenon+udp");
        let authority = (uri.authority())
            .filter(|_| is_tls || is_udp || scheme == "tenon")
            .ok_or_else(|| invalid("does not start with tenon://, tenons:// or tenon+udp://"))?;
        let (name, token) = (authority.userinfo())
            .and_then(|user| user.as_str().split_once(':'))
            .ok_or_else(|| invalid("lacks a tenant and a token"))?;
        let port = authority.port_to_u16().map_err(|_| invalid("has a port above 65535"))?;
        if authority.host().is_empty() {
            return Err(invalid("lacks a host"));
        }
        if !matches!(uri.path().as_str(), "" | "/") || uri.has_query() || uri.has_fragment() {
            return Err(invalid("goes on after the port"));
        }
        let address = format!("{}:{}", authority.host(), port.unwrap_or(DEFAULT_PORT));
        Ok(Self { name: name.to_owned(), token: Token(token.to_owned()), address, is_tls, is_udp })
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = match (self.is_tls, self.is_udp) {
            (true, _) => "tenons",
            (false, true) => "tenon+udp",
            (false, false) => "tenon",
        };
        write!(f, "{scheme}://{}:{}@{}", self.name, self.token.0, self.address)
    }
}
