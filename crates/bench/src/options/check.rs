//! Which flags fit together.

use anyhow::{Result, ensure};
use tenon_protocol::limits;

use super::{MOST_RECORDS, Options, Via, WorkloadName};
use crate::records::{NUMBER_BYTES, RUN_NAME_BYTES};

impl Options {
    /// Refuses flags that are each valid but do not fit together.
    pub fn check(&self) -> Result<()> {
        let Self { records, tenants, threads, connections, .. } = self;
        ensure!(
            records >= tenants,
            "{records} records are too few for {tenants} tenants; raise --records"
        );
        ensure!(
            threads <= connections,
            "{threads} threads cannot share {connections} connections; raise --connections"
        );
        let shortest_key = RUN_NAME_BYTES + NUMBER_BYTES;
        ensure!(
            self.resp.is_none() || self.owns_server || self.key_size as usize >= shortest_key,
            "with --resp, --key-size must be at least {shortest_key}, so that no key is another's"
        );
        ensure!(
            self.door.is_none() || tenants <= connections,
            "a connection to the door has one tenant; raise --connections to {tenants}"
        );
        self.check_workload()
    }

    fn check_workload(&self) -> Result<()> {
        use WorkloadName::*;
        let Self { workload, via, tree_depth, .. } = *self;
        ensure!(
            via != Via::Combined || workload == Tao,
            "only the tao workload combines gets and calls; use --via plain or --via call"
        );
        ensure!(
            via != Via::Call || !matches!(workload, Insert | Churn | Expire | Incr | Mget),
            "this workload has no function to call; use --via plain"
        );
        ensure!(
            via == Via::Call || !matches!(workload, Mixed | Ratelimit | Queue | Leaderboard),
            "this workload is made of calls; use --via call"
        );
        ensure!(
            !self.peer || (workload, via) == (C, Via::Plain),
            "a peer answers only gets; use --workload c and --via plain"
        );
        ensure!(
            !self.embedded || via == Via::Plain,
            "an embedded store makes no calls; use --via plain"
        );
        if (self.key_size as usize) < NUMBER_BYTES {
            ensure!(
                via == Via::Plain && matches!(workload, A | B | C | F | Overwrite | Churn | Incr),
                "this workload needs a --key-size of at least {NUMBER_BYTES}"
            );
            let most = 1 << (4 * self.key_size);
            ensure!(self.records <= most, "such short keys name {most} records; lower --records");
        }
        ensure!(self.order == 1 || workload == Aggregate, "--order needs --workload aggregate");
        ensure!(
            self.resp.is_none() && self.door.is_none()
                || self.order == 1 && !matches!(workload, Tao | Tree),
            "tao, tree and --order need Tenon's own protocol; leave out --resp and --door"
        );
        ensure!(
            workload != Tree || self.records_per_tenant() >= self.tree_nodes(),
            "a tree of depth {tree_depth} takes {} records of each tenant; raise --records",
            self.tree_nodes()
        );
        ensure!(
            workload != Tao || self.records <= MOST_RECORDS / 2,
            "so many objects leave no numbers for their edges; lower --records"
        );
        let has_lists = matches!(workload, Aggregate | Mixed | Mget);
        let list_bytes = u64::from(self.list_keys) * u64::from(self.key_size.max(self.value_size));
        ensure!(
            !has_lists || list_bytes <= limits::VALUE_BYTES as u64,
            "a list's keys or values come to more than 64 MiB; lower --list-keys"
        );
        Ok(())
    }
}
