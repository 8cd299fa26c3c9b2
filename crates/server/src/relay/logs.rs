//! Joins the logs that the nodes have of an extension into one, with numbers of its own, so that it
//! can be followed as that of a single server is.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tenon_cluster::StoreId;
use tenon_protocol::Error;
use tenon_protocol::control::{Command, LogLine};
use tenon_store::TenantId;

use super::sums::Audience;
use crate::tenants::Grant;

/// How many joined logs a node keeps, and how many lines of each.
const LOGS: usize = 64;
const LINES: usize = 1000;

/// The one that was read last is at the back.
#[derive(Default)]
pub struct Logs(Mutex<VecDeque<(TenantId, String, Joined)>>);

#[derive(Default)]
struct Joined {
    lines: VecDeque<LogLine>,
    next_number: u64,
    /// The number and the time of the last line that has come from each node.
    cursors: BTreeMap<StoreId, (u64, u64)>,
}

impl Logs {
    /// A tenant's commands run one at a time, so a log is taken out while the nodes are asked.
    pub fn read(
        &self,
        (grant, name): (&Arc<Grant>, &str),
        from: u64,
        (own_id, others): (StoreId, &Audience),
    ) -> Result<Vec<LogLine>, Error> {
        let tenant = grant.tenant.id();
        // From the start it is joined anew, since the extension may have been removed in between.
        let mut joined = self.take(tenant, name).filter(|_| from > 0).unwrap_or_default();
        let own = grant.extensions.logs(name, joined.cursor(own_id))?;
        let answers =
            others.ask(|id| Command::ExtensionLogs { name: name.into(), from: joined.cursor(id) });
        let answers = answers.into_iter().filter_map(|(id, lines)| Some((id, lines.ok()?)));
        joined.add(answers.chain([(own_id, own)]));
        let lines = joined.lines.iter().filter(|line| line.number >= from).cloned().collect();
        let mut logs = self.0.lock();
        if logs.len() == LOGS {
            logs.pop_front();
        }
        logs.push_back((tenant, name.to_owned(), joined));
        Ok(lines)
    }

    fn take(&self, tenant: TenantId, name: &str) -> Option<Joined> {
        let mut logs = self.0.lock();
        let at = logs.iter().position(|it| (it.0, &*it.1) == (tenant, name))?;
        logs.remove(at).map(|(.., joined)| joined)
    }
}

impl Joined {
    /// The last line is asked for again, to see whether the node still has the same log.
    fn cursor(&self, node: StoreId) -> u64 {
        self.cursors.get(&node).map_or(0, |(number, _)| *number)
    }

    fn add(&mut self, answers: impl IntoIterator<Item = (StoreId, Vec<LogLine>)>) {
        let (mut new, place) = (Vec::new(), |line: &LogLine| (line.number, line.at_ms));
        for (node, lines) in answers {
            let seen = match lines.last() {
                Some(last) => self.cursors.insert(node, place(last)),
                None => self.cursors.remove(&node),
            };
            new.extend(lines.into_iter().filter(|line| Some(place(line)) != seen));
        }
        new.sort_by_key(|line| line.at_ms);
        for line in new {
            self.lines.push_back(LogLine { number: self.next_number, ..line });
            self.next_number += 1;
        }
        self.lines.drain(..self.lines.len().saturating_sub(LINES));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(node: u64, places: &[(u64, u64)]) -> (StoreId, Vec<LogLine>) {
        let line = |&(number, at_ms): &(u64, u64)| LogLine {
            number,
            at_ms,
            function: String::new(),
            text: String::new(),
        };
        (StoreId(node), places.iter().map(line).collect())
    }

    #[test]
    fn each_line_comes_once_also_from_a_node_that_is_late_or_has_restarted() {
        let mut joined = Joined::default();
        joined.add([lines(1, &[(0, 10), (1, 30)]), lines(2, &[(0, 20)])]);
        joined.add([lines(1, &[(1, 30)]), lines(2, &[(0, 20), (1, 25)])]);
        joined.add([lines(1, &[])]);
        assert_eq!([1, 2].map(|node| joined.cursor(StoreId(node))), [0, 1]);
        joined.add([lines(1, &[(0, 40)])]);
        let all: Vec<_> = joined.lines.iter().map(|line| (line.number, line.at_ms)).collect();
        assert_eq!(all, [(0, 10), (1, 20), (2, 30), (3, 25), (4, 40)]);
    }
}
