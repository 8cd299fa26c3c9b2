//! Pulls everything, at low priority and in parallel: first the cold segments, and then the rest over
//! disjoint spans of each index. A record leaves a cold segment but never enters one, so in that order
//! none is missed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tenon_store::TenantId;
use tenon_store::engine::{Lent, SegmentNumber, Span};

use super::job::Job;
use super::tap::Tap;
use crate::Priority::Bulk;
use crate::error::Result;
use crate::message::Pull;

/// A tenant has a span for each this many records, up to this many for each pull that runs at once.
const SPAN_RECORDS: u64 = 16 << 10;
const SPANS_PER_PULL: u64 = 8;

enum Errand {
    Expect(TenantId, u64),
    /// Of the source at this position.
    Segment(usize, SegmentNumber),
    Span(Span),
}

/// The segments that have not come, each with its source's position.
type Unlent = Vec<(usize, SegmentNumber)>;

impl Job {
    pub(super) async fn pull_all(self: &Arc<Self>, mut taps: Vec<Tap>) -> Result<()> {
        let mut records: BTreeMap<_, _> = self.order.parts.keys().map(|id| (*id, 0)).collect();
        for (id, count) in taps.iter().flat_map(|tap| &tap.records) {
            records.entry(*id).and_modify(|most: &mut u64| *most = (*most).max(*count));
        }
        {
            let mut progress = self.progress.lock();
            progress.all_records = taps.iter().flat_map(|tap| tap.records.values()).sum();
            (progress.records, progress.borrowed_records, progress.bytes) = (0, 0, 0);
        }

        let mut errands: VecDeque<_> =
            records.iter().map(|(id, count)| Errand::Expect(*id, *count)).collect();
        for (at, tap) in taps.iter().enumerate() {
            let (cold, _) = tap.pull::<BTreeSet<_>>(self, Bulk, || Pull::ColdSegments).await?;
            errands.extend(cold.into_iter().map(|number| Errand::Segment(at, number)));
        }
        for (at, number) in self.run_errands(errands, &taps).await? {
            taps[at].unlent.insert(number);
        }

        let spans = records.into_iter().flat_map(|(tenant, records)| {
            let count =
                (records / SPAN_RECORDS).clamp(1, SPANS_PER_PULL * self.node.settings.pulls as u64);
            let start = move |at: u64| at * Span::END / count;
            (0..count)
                .map(move |at| Errand::Span(Span { tenant, hashes: start(at)..start(at + 1) }))
        });
        self.run_errands(spans.collect(), &taps).await.map(drop)
    }

    async fn run_errands(
        self: &Arc<Self>,
        errands: VecDeque<Errand>,
        taps: &[Tap],
    ) -> Result<Unlent> {
        let (pulls, shared) = (
            errands.len().min(self.node.settings.pulls),
            Arc::new((Mutex::new(errands), taps.to_vec())),
        );
        let spawn = |log| {
            let (job, shared) = (self.clone(), shared.clone());
            self.node.spawn("bulk-pull", Bulk, async move {
                let ((errands, taps), mut unlent) = (&*shared, Unlent::new());
                let next = || errands.lock().pop_front().filter(|_| !job.arrival.is_closed());
                while let Some(errand) = next() {
                    unlent.extend(
                        job.run_errand(errand, log, taps)
                            .await
                            .inspect_err(|_| errands.lock().clear())?,
                    );
                }
                Result::<_>::Ok(unlent)
            })
        };
        let mut outcomes = Vec::new();
        for task in (1..=pulls).map(spawn).collect::<Vec<_>>() {
            outcomes.push(task.join().await);
        }
        outcomes.into_iter().collect::<Result<Vec<_>>>().map(|all| all.concat())
    }

    async fn run_errand(
        &self,
        errand: Errand,
        log: usize,
        taps: &[Tap],
    ) -> Result<Option<(usize, SegmentNumber)>> {
        match errand {
            Errand::Expect(tenant, records) => {
                _ = self.take_in(log, |log| log.expect(tenant, records).map(|()| 0)).await?
            }
            Errand::Segment(at, number) => {
                match taps[at].pull(self, Bulk, || Pull::Segment(number)).await? {
                    (Lent::Nothing, _) => return Ok(Some((at, number))),
                    (Lent::Records, cargo) => self.count(self.replay(log, &cargo).await?, &cargo),
                    (Lent::Loan(loan), directory) => {
                        let records = self.take_in(log, |log| log.borrow(loan, &directory)).await?;
                        self.progress.lock().borrowed_records += records;
                        self.count(records, &directory);
                    }
                }
            }
            Errand::Span(span) => self.pull_span(span, log, taps).await?,
        }
        Ok(None)
    }

    async fn pull_span(&self, span: Span, log: usize, taps: &[Tap]) -> Result<()> {
        for (at, tap) in taps.iter().enumerate() {
            let mut rest = span.clone();
            while !rest.hashes.is_empty() && !self.arrival.is_closed() {
                let pull = || Pull::Span { span: rest.clone(), unlent: Some(tap.unlent.clone()) };
                let (end, cargo) = tap.pull(self, Bulk, pull).await?;
                self.count(self.replay(log, &cargo).await?, &cargo);
                if at == taps.len() - 1 {
                    self.arrival
                        .note_whole(Span { tenant: span.tenant, hashes: rest.hashes.start..end });
                }
                rest.hashes.start = end;
            }
        }
        Ok(())
    }

    fn count(&self, records: u64, bytes: &[u8]) {
        let mut progress = self.progress.lock();
        progress.records += records;
        progress.bytes += bytes.len() as u64;
    }
}
