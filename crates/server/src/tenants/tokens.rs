//! Signs in with a token, and replaces one. Only their hashes are kept.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tenon_protocol::control::{OPERATOR, Token};
use tenon_protocol::{Error, ErrorKind, Quotas};
use tenon_store::{Clock, SystemClock, TenantId};

use super::grant::{Grant, Identity, Office};
use super::saved::{Grace, TenantRecord, TokenHash};
use super::{DEFAULT, Member, Tenants};

/// Says to another node who has signed in here.
#[derive(Clone, Serialize, Deserialize)]
pub struct Credential {
    name: String,
    token_hash: TokenHash,
}

impl Tenants {
    pub fn sign_in(&self, name: &str, token: &Token) -> Result<Identity, Error> {
        // In this order, so that what is found is never older than the verdict.
        let (verdict, outcome) = (self.check_not_behind(), self.identify(name, hash(token)));
        match outcome {
            // The operator may be needed to get the node going, and is kept from all else.
            Ok(Identity::Operator(_)) => outcome,
            _ => verdict.and(outcome),
        }
    }

    pub fn credential(&self, identity: &Identity) -> Result<Credential, Error> {
        let Identity::Tenant(grant) = identity else {
            let credential = self.operator_credential();
            return identity.check().map(|_| credential);
        };
        let Member { grant: present, former, record } = self.member_of(grant)?;
        let token_hash = match (former, record.grace) {
            _ if Arc::ptr_eq(grant, &present) => record.token_hash,
            (Some(former), Some(grace)) if Arc::ptr_eq(grant, &former) => grace.token_hash,
            // No token has it.
            _ => TokenHash::default(),
        };
        Ok(Credential { name: grant.name.clone(), token_hash })
    }

    pub fn operator_credential(&self) -> Credential {
        Credential { name: OPERATOR.to_owned(), token_hash: self.operator.read().0 }
    }

    pub fn admit(&self, credential: &Credential) -> Result<Identity, Error> {
        self.identify(&credential.name, credential.token_hash)
    }

    fn identify(&self, name: &str, token_hash: TokenHash) -> Result<Identity, Error> {
        let identity = if name == OPERATOR {
            let (operator_hash, office) = &*self.operator.read();
            (token_hash == *operator_hash).then(|| Identity::Operator(office.clone()))
        } else {
            let members = self.members.read();
            members.get(name).and_then(|it| it.grant_for(token_hash)).map(Identity::Tenant)
        };
        let message = "the tenant's name or token is wrong; check the URL";
        let identity = identity.ok_or_else(|| Error::new(ErrorKind::Unauthorized, message))?;
        identity.check()?;
        Ok(identity)
    }

    /// The present token holds for `grace` more. One before it stops now.
    pub fn rotate(&self, name: &str, grace: Duration) -> Result<Token, Error> {
        self.issue(name, |token_hash| self.replace_token(name, token_hash, grace))
    }

    pub fn rotate_operator(&self) -> Result<Token, Error> {
        let token = self.issue(OPERATOR, |token_hash| {
            let record = TenantRecord::new(TenantId::RESERVED, token_hash, Quotas::new());
            record.save(&self.store, OPERATOR)?;
            self.install_operator(token_hash);
            Ok(())
        })?;
        tracing::warn!("replaced the operator's token");
        Ok(token)
    }

    pub(super) fn install_operator(&self, token_hash: TokenHash) {
        let new = (token_hash, Arc::<Office>::default());
        std::mem::replace(&mut *self.operator.write(), new).1.revoke();
        self.review_connections();
    }

    /// Makes the token with this hash the tenant's only one. For `default`, that lasts until the
    /// next start unless `default.url` holds the token.
    pub fn set_token_hash(&self, name: &str, token_hash: TokenHash) -> Result<(), Error> {
        let _changing = self.changing.lock();
        self.replace_token(name, token_hash, Duration::ZERO)
    }

    /// Ends the grace periods that are over. In a cluster each node does that in its own copy of the
    /// catalog, so that it needs no other.
    pub fn tend_tokens(&self) {
        let now_ms = SystemClock.now_ms();
        for name in self.graces_over(now_ms) {
            let _changing = self.changing.lock();
            let Ok(mut member) = self.find(&name) else { continue };
            if member.record.grace.take_if(|grace| grace.until_ms <= now_ms).is_some() {
                member.former.take().inspect(|former| self.revoke(former));
                // Were the record left, the token would be back if the clock were set back.
                self.commit(member).unwrap_or_else(|cause| tracing::warn!(%cause, "cannot save"));
                tracing::info!(tenant = name, "an old token's grace period is over");
            }
        }
    }

    /// Whether the data folder asks for the operator's token to be replaced.
    pub fn take_wish_for_token(&self) -> bool {
        self.folder.take_wish_for_token()
    }

    /// Has [`tend_tokens`](Self::tend_tokens) look at the members when `grace` ends.
    pub(super) fn note_grace(&self, grace: &Grace) {
        self.next_grace_end_ms.fetch_min(grace.until_ms, SeqCst);
    }

    /// The tenants that have an old token whose time is up.
    fn graces_over(&self, now_ms: u64) -> Vec<String> {
        let mut names = Vec::new();
        if self.next_grace_end_ms.load(SeqCst) <= now_ms {
            self.next_grace_end_ms.store(u64::MAX, SeqCst);
            for (name, member) in self.members.read().iter() {
                match &member.record.grace {
                    Some(grace) if grace.until_ms <= now_ms => names.push(name.clone()),
                    Some(grace) => self.note_grace(grace),
                    None => {}
                }
            }
        }
        names
    }

    /// Makes a token, has `install` put its hash in force, and keeps the URL file right if `name` has one.
    fn issue(
        &self,
        name: &str,
        install: impl FnOnce(TokenHash) -> Result<(), Error>,
    ) -> Result<Token, Error> {
        let (_changing, token) = (self.changing.lock(), new_token());
        let draft = matches!(name, DEFAULT | OPERATOR)
            .then(|| self.folder.draft_url(&self.folder.url(name, token.clone())));
        let draft = draft.transpose().map_err(|cause| {
            Error::new(ErrorKind::Unavailable, format!("cannot write {name}.url: {cause}"))
        })?;
        install(hash(&token))?;
        if let Some(Err(cause)) = draft.map(|draft| draft.publish()) {
            tracing::warn!(%cause, "cannot replace {name}.url, which is of no use until the next start");
        }
        Ok(token)
    }

    fn replace_token(&self, name: &str, new: TokenHash, grace: Duration) -> Result<(), Error> {
        let Member { grant: old, former: older, mut record } = self.find(name)?;
        let token_hash = std::mem::replace(&mut record.token_hash, new);
        if token_hash == new {
            return Ok(());
        }
        let grace_ms = grace.as_millis().try_into().unwrap_or(u64::MAX);
        let until_ms = SystemClock.now_ms().saturating_add(grace_ms);
        record.grace = (grace_ms > 0).then_some(Grace { token_hash, until_ms });
        let (grant, former) = (twin(&old), (grace_ms > 0).then(|| old.clone()));
        self.commit(Member { grant, former, record })?;
        older.iter().chain((grace_ms == 0).then_some(&old)).for_each(|it| self.revoke(it));
        tracing::info!(tenant = name, grace_ms, "rotated a token");
        Ok(())
    }
}

impl Member {
    pub(super) fn new(grant: Arc<Grant>, record: TenantRecord) -> Self {
        Self { former: record.grace.map(|_| twin(&grant)), grant, record }
    }

    fn grant_for(&self, token_hash: TokenHash) -> Option<Arc<Grant>> {
        if token_hash == self.record.token_hash {
            return Some(self.grant.clone());
        }
        let holds = |it: Grace| it.token_hash == token_hash && SystemClock.now_ms() < it.until_ms;
        self.former.clone().filter(|_| self.record.grace.is_some_and(holds))
    }
}

/// A grant for another token of the same tenant.
pub(super) fn twin(grant: &Grant) -> Arc<Grant> {
    Grant::new(&grant.name, grant.extensions.clone(), grant.account.clone())
}

pub(super) fn new_token() -> Token {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    Token(hex::encode(bytes))
}

pub(super) fn hash(token: &Token) -> TokenHash {
    Sha256::digest(&token.0).into()
}
