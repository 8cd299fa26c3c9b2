//! Traces a server's refusal to start to the flag, variable or line that has caused it.

use anyhow::anyhow;
use tenon_server::{Config, DpdkError, JoinError, StartError};

use super::settings::Given;
use crate::failure::Misuse;

/// Puts the source of the setting that is at fault before `error`. It is wrong usage, unless the fault
/// may lie in a file or a folder that the setting names.
pub fn blame(error: StartError, config: &Config, given: &Given) -> anyhow::Error {
    let (suspects, is_misuse): (&[&str], _) = match &error {
        StartError::TooLittleMemory(_) => (&["memory", "workers"], true),
        StartError::TooManyWorkers => (&["workers"], true),
        StartError::Advertise(_) => (&["advertise"], true),
        StartError::Plaintext(address) if *address == config.listen => (&["listen"], true),
        StartError::Plaintext(address) if Some(*address) == config.resp => (&["resp"], true),
        StartError::Plaintext(address) if Some(*address) == config.udp => (&["udp"], true),
        StartError::Plaintext(address) if Some(*address) == config.dpdk.map(Into::into) => {
            (&["dpdk"], true)
        }
        StartError::UdpUnreachable(..) => (&["udp"], true),
        StartError::UdpWithTls | StartError::UdpWithDpdk => (&["udp", "dpdk"], true),
        StartError::Dpdk(DpdkError::Argument(_)) => (&["dpdk-args"], true),
        StartError::Dpdk(_) => (&["dpdk"], true),
        StartError::Plaintext(_) => (&["peer-listen"], true),
        StartError::SameAddress(name, ..) => (std::slice::from_ref(name), true),
        StartError::OffWithTier => (&["durability"], true),
        StartError::OffWithStore(_) => (&["durability"], false),
        StartError::Tier(tenon_tier::Error::Unusable(..)) => (&["shared-tier"], false),
        StartError::Tier(_) => (&["shared-tier"], true),
        StartError::Tls(path, _) => {
            let names_it = |name: &&&str| given.get(**name).is_some_and(|it| it.value == *path);
            let files = &["tls-key", "tls-cert", "etcd-key", "etcd-cert", "etcd-ca"];
            (files.iter().find(names_it).map(std::slice::from_ref).unwrap_or_default(), false)
        }
        StartError::Join(JoinError::Name(setting, _)) => (std::slice::from_ref(setting), true),
        StartError::Join(JoinError::RdmaPlaintext) => (&["rdma"], true),
        StartError::Join(JoinError::Rack(_)) => (&["rdma", "rack"], false),
        StartError::Join(JoinError::Lease) => (&["lease"], true),
        StartError::Join(JoinError::Unspecified(_)) => (&["listen"], true),
        StartError::Join(JoinError::EtcdClient(_)) => (&["etcd-ca", "etcd"], false),
        StartError::Join(_) => (&["etcd"], true),
        _ => (&[], false),
    };
    let Some(setting) = suspects.iter().find_map(|name| given.get(*name)) else {
        return error.into();
    };
    let error = anyhow!(error).context(setting.source.to_string());
    if is_misuse { Misuse(error).into() } else { error }
}
