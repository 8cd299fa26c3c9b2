//! Valkey's atomic slot migration, between two nodes on a core each.

use std::time::Instant;

use anyhow::{Result, ensure};
use redis::{Connection, FromRedisValue, Value};

use super::nodes::until;
use crate::lab::{Lab, Server};
use crate::process::free_address;

/// Loads the workload that `flags` name, moves the lower half of the slots, and returns the records a second.
pub fn move_half(lab: &Lab, flags: &str, before_order: &dyn Fn() -> Result<()>) -> Result<f64> {
    let ((source_server, mut source, _), (target_server, mut target, bus_port)) =
        (start(lab, lab.server_core)?, start(lab, lab.generator_core)?);
    ask::<()>(&mut source, "CLUSTER ADDSLOTSRANGE 0 16383")?;
    ask::<()>(
        &mut source,
        &format!("CLUSTER MEET {} {bus_port}", target_server.address.replace(':', " ")),
    )?;
    let target_id: String = ask(&mut target, "CLUSTER MYID")?;
    until("Valkey's nodes to meet", || {
        let is_ok = |node: &mut _| {
            anyhow::Ok(ask::<String>(node, "CLUSTER INFO")?.contains("cluster_state:ok"))
        };
        Ok(is_ok(&mut source)?
            && is_ok(&mut target)?
            && ask::<String>(&mut source, "CLUSTER NODES")?.contains(&target_id))
    })?;
    let _loaded = source_server.load(flags)?;
    before_order()?;

    let ordered = Instant::now();
    ask::<()>(&mut source, &format!("CLUSTER MIGRATESLOTS SLOTSRANGE 0 8191 NODE {target_id}"))?;
    // The target knows first, since the source then drops its keys.
    until("Valkey's move", || {
        let moves = format!("{:?}", ask::<Value>(&mut target, "CLUSTER GETSLOTMIGRATIONS")?);
        ensure!(!moves.contains("failed"), "Valkey's move has failed: {moves}");
        Ok(moves.contains("success"))
    })?;
    let took = ordered.elapsed();
    Ok(ask::<f64>(&mut target, "DBSIZE")? / took.as_secs_f64())
}

/// Also gives the port on which other nodes reach it.
fn start(lab: &Lab, core: usize) -> Result<(Server, Connection, u16)> {
    let bus_port = free_address()?.port();
    let server = lab.start_valkey_on(
        core,
        &format!("--appendonly no --cluster-enabled yes --cluster-port {bus_port}"),
    )?;
    let connection =
        redis::Client::open(format!("redis://{}", server.address))?.get_connection()?;
    Ok((server, connection, bus_port))
}

fn ask<T: FromRedisValue>(node: &mut Connection, command: &str) -> Result<T> {
    Ok(redis::Cmd::new().arg(command.split(' ').collect::<Vec<_>>()).query(node)?)
}
