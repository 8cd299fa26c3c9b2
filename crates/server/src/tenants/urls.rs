//! Keeps `admin.url` and `default.url` right. They are the only places that hold tokens.

use tenon_protocol::control::{OPERATOR, Token};
use tenon_protocol::{Error, ErrorKind, Quotas, Url};
use tenon_store::TenantId;

use super::saved::{TenantRecord, TokenHash};
use super::tokens::{hash, new_token};
use super::{DEFAULT, Tenants};
use crate::StartError;

/// Who has a URL file.
pub const URL_NAMES: [(&str, TenantId); 2] =
    [(OPERATOR, TenantId::RESERVED), (DEFAULT, TenantId::DEFAULT)];

impl Tenants {
    /// The URLs of the operator and of `default`. The token is empty where there is no right file.
    pub fn urls(&self) -> [Url; 2] {
        URL_NAMES.map(|(name, _)| {
            let token = self.token_hash(name).and_then(|it| self.filed_token(name, it));
            self.folder.url(name, token.unwrap_or(Token(String::new())))
        })
    }

    /// The token in `NAME.url`, if it has this hash.
    pub fn filed_token(&self, name: &str, token_hash: TokenHash) -> Option<Token> {
        let (name, _) = URL_NAMES.into_iter().find(|(known, _)| *known == name)?;
        self.folder.read_url(name).map(|url| url.token).filter(|token| hash(token) == token_hash)
    }

    /// Makes `NAME.url` of a node right, with a token that `fetch` gets from another if need be.
    /// Returns whether it could.
    pub fn mend_url(&self, name: &str, fetch: impl FnOnce(TokenHash) -> Option<Token>) -> bool {
        let Some(token_hash) = self.token_hash(name) else { return false };
        let token = self.filed_token(name, token_hash).or_else(|| fetch(token_hash));
        let _changing = self.changing.lock();
        token.filter(|token| Some(hash(token)) == self.token_hash(name)).is_some_and(|token| {
            self.write_url(name, token).inspect_err(|cause| tracing::warn!(%cause)).is_ok()
        })
    }

    /// Gives the operator and `default` their first tokens, in a cluster that has none.
    pub fn issue_first_tokens(&self) -> Result<(), Error> {
        let _changing = self.changing.lock();
        for (name, id) in URL_NAMES.into_iter().filter(|(name, _)| self.token_hash(name).is_none())
        {
            let record = self.keep_url(name, id, None).map_err(|cause| match cause {
                StartError::Tenants(cause) => cause,
                cause => Error::new(ErrorKind::Unavailable, cause.to_string()),
            })?;
            self.put_in_force(name, Some(record))?;
        }
        Ok(())
    }

    /// Makes `NAME.url` right, with the token that it has if that still holds, or else a new one.
    /// Returns what is saved then.
    pub(super) fn keep_url(
        &self,
        name: &str,
        id: TenantId,
        saved: Option<TenantRecord>,
    ) -> Result<TenantRecord, StartError> {
        let filed = saved.as_ref().and_then(|it| self.filed_token(name, it.token_hash));
        if saved.is_some() && filed.is_none() {
            tracing::warn!("{name}.url was missing or wrong, so {name} has a new token");
        }
        let token = filed.clone().unwrap_or_else(new_token);
        let mut record = saved.unwrap_or(TenantRecord::new(id, hash(&token), Quotas::new()));
        self.write_url(name, token.clone())?;
        if filed.is_none() {
            (record.token_hash, record.grace) = (hash(&token), None);
            record.save(&self.store, name)?;
        }
        Ok(record)
    }

    fn write_url(&self, name: &str, token: Token) -> Result<(), StartError> {
        let url = self.folder.url(name, token);
        if self.folder.read_url(name).as_ref() == Some(&url) {
            return Ok(());
        }
        let written = self.folder.draft_url(&url).and_then(|draft| draft.publish());
        written.map_err(|cause| StartError::Folder(self.folder.path.clone(), cause))
    }

    fn token_hash(&self, name: &str) -> Option<TokenHash> {
        match name {
            OPERATOR => Some(self.operator.read().0).filter(|it| *it != TokenHash::default()),
            _ => self.find(name).ok().map(|member| member.record.token_hash),
        }
    }
}
