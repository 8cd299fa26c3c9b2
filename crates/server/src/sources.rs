//! Gives the operator every tenant's extensions as source, to try them on another version of Tenon.

use tenon_protocol::Error;
use tenon_protocol::control::{Source, SourceInfo};

use crate::tenants::Tenants;

/// A page ends with the tenant that brings it to this many extensions.
const PAGE: usize = 4096;

/// The extensions of the tenants whose names come after `after`. An empty page is the last.
pub fn list(tenants: &Tenants, after: &str) -> Vec<SourceInfo> {
    let mut page = Vec::new();
    for grant in tenants.grants().iter().filter(|grant| *grant.name > *after) {
        page.extend(grant.extensions.sources(&grant.name));
        if page.len() >= PAGE {
            break;
        }
    }
    page
}

pub fn read(tenants: &Tenants, tenant: &str, extension: &str) -> Result<Source, Error> {
    tenants.grant(tenant)?.extensions.source(extension)
}
