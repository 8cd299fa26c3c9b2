//! Visits each record of a dataset once, to load it or to remove it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::Result;

use super::{Dataset, Workload};
use crate::exchange::{Answer, Composer, Request};
use crate::sampler::Rng;

pub struct Sweep {
    dataset: Arc<dyn Dataset>,
    action: Action,
    /// For each tenant, how many records were visited and how many are to be.
    cursors: Vec<(AtomicU32, u32)>,
}

enum Action {
    Load,
    Remove,
}

impl Sweep {
    pub fn load(dataset: Arc<dyn Dataset>, tenants: u32) -> Self {
        let cursors = (0..tenants).map(|_| (0.into(), dataset.records_per_tenant())).collect();
        Self { dataset, action: Action::Load, cursors }
    }

    /// The sweep that removes what this one has sent so far, and what the workload has inserted.
    pub fn undo(&self) -> Self {
        let sent = self.cursors.iter().map(|(sent, end)| sent.load(Ordering::Relaxed).min(*end));
        let mut cursors: Vec<_> = sent.map(|sent| (0.into(), sent)).collect();
        cursors[0].1 += self.dataset.inserted();
        Self { dataset: self.dataset.clone(), action: Action::Remove, cursors }
    }

    pub fn records(&self) -> u64 {
        self.cursors.iter().map(|(_, end)| u64::from(*end)).sum()
    }
}

impl Workload for Sweep {
    type Operation = ();

    fn begin<'c>(
        &self,
        tenant: u32,
        _: &mut Rng,
        composer: &'c mut Composer,
    ) -> Option<((), Request<'c>)> {
        let (cursor, end) = &self.cursors[tenant as usize];
        let index = Some(cursor.fetch_add(1, Ordering::Relaxed)).filter(|index| index < end)?;
        let number = tenant * self.dataset.records_per_tenant() + index;
        let request = match self.action {
            Action::Load => self.dataset.load(number, composer),
            Action::Remove => self.dataset.remove(number, composer),
        };
        Some(((), request))
    }

    fn advance<'c>(
        &self,
        (): &mut (),
        answer: &Answer,
        _: &'c mut Composer,
    ) -> Result<Option<Request<'c>>> {
        match self.action {
            Action::Load => self.dataset.check_loaded(answer)?,
            Action::Remove => answer.written()?,
        }
        Ok(None)
    }
}
