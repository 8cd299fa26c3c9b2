//! Pulls what requests are waiting for. One batch is under way at a time, and the next gathers meanwhile.

use std::sync::Arc;

use futures_lite::future::poll_fn;
use tenon_store::engine::{Span, Want};

use super::job::Job;
use super::tap::Tap;
use crate::Priority::Urgent;
use crate::error::Result;
use crate::message::Pull;

impl Job {
    pub(super) async fn pull_wants(self: Arc<Self>, mut taps: Vec<Tap>) {
        loop {
            let wants = poll_fn(|context| self.arrival.poll_wants(context.waker())).await;
            while let Err(trouble) = self.pull_batch(&taps, &wants).await {
                self.pause_after(&trouble).await;
                taps = self.open_sources().await;
            }
            self.arrival.grant(&self.node.store, wants);
        }
    }

    async fn pull_batch(&self, taps: &[Tap], wants: &[Want]) -> Result<()> {
        let keys: Vec<_> =
            wants.iter().filter(|want| matches!(want, Want::Key(..))).cloned().collect();
        for tap in taps {
            let mut rest = &keys[..];
            while !rest.is_empty() {
                let (count, cargo) =
                    tap.pull::<usize>(self, Urgent, || Pull::Keys(rest.to_vec())).await?;
                self.replay(0, &cargo).await?;
                rest = &rest[count.min(rest.len())..];
            }
        }
        self.progress.lock().priority_keys += keys.len() as u64;

        for want in wants {
            let Want::Page(tenant, from) = *want else { continue };
            let mut span = Span { tenant, hashes: from.into()..Span::END };
            for tap in taps {
                let (end, cargo) = tap
                    .pull(self, Urgent, || Pull::Span { span: span.clone(), unlent: None })
                    .await?;
                self.replay(0, &cargo).await?;
                span.hashes.end = end;
            }
            self.arrival.note_whole(span);
        }
        Ok(())
    }

    pub(super) async fn replay(&self, log: usize, mut cargo: &[u8]) -> Result<u64> {
        self.take_in(log, |log| log.replay(&mut cargo)).await
    }
}
