//! Chooses the tenants that have series of their own, so that the page's size has a bound. The rest
//! are counted together, and no counter ever falls.

use std::cmp::Reverse;
use std::collections::HashMap;

use tenon_protocol::monitor::TenantUse;

/// How many tenants are named.
const MOST_NAMED: usize = 100;

/// The label of the rest. No tenant can have this name.
const OTHERS: &str = "(others)";

/// At each scrape, this many tenants may take the places of ones that are under half as busy.
const MOST_SWAPS: usize = 4;

/// The part of a tenant's load that is forgotten at each scrape.
const DECAY: u64 = 8;

#[derive(Default)]
pub struct Series {
    tenants: HashMap<String, Track>,
    /// What tenants have used while they were not named.
    others: Counters,
}

#[derive(Default)]
struct Track {
    /// The tenant at the last scrape. Another may have had the name before.
    last: TenantUse,
    counters: Counters,
    /// Its recent CPU time.
    load: u64,
    is_named: bool,
}

/// Requests, throttled requests and CPU time.
#[derive(Clone, Copy, Default)]
struct Counters([u64; 3]);

impl Counters {
    fn of(tenant: &TenantUse) -> Self {
        Self([tenant.requests, tenant.throttled_requests, tenant.cpu_time_us])
    }

    fn add_growth(&mut self, before: Self, now: Self) {
        (0..3).for_each(|at| self.0[at] += now.0[at].saturating_sub(before.0[at]));
    }

    fn onto(self, tenant: TenantUse) -> TenantUse {
        let [requests, throttled_requests, cpu_time_us] = self.0;
        TenantUse { requests, throttled_requests, cpu_time_us, ..tenant }
    }
}

impl Series {
    /// Takes all tenants as they are now, and gives the named ones and then the rest as one.
    pub fn update(&mut self, tenants: Vec<TenantUse>) -> Vec<TenantUse> {
        let mut known = std::mem::take(&mut self.tenants);
        let mut tracks: Vec<_> = (tenants.into_iter())
            .map(|tenant| {
                let mut track = known.remove(&tenant.name).unwrap_or_default();
                let before = track.follow(tenant);
                (track, before)
            })
            .collect();
        tracks.sort_by_key(|(track, _)| Reverse((track.load, track.last.stored_bytes)));
        choose(tracks.iter_mut().map(|(track, _)| track));

        let (mut shown, mut others) = (Vec::new(), TenantUse::default());
        for (track, before) in tracks {
            if track.is_named {
                shown.push(track.counters.onto(track.last.clone()));
            } else {
                self.others.add_growth(before, Counters::of(&track.last));
                others.records += track.last.records;
                others.stored_bytes += track.last.stored_bytes;
                others.connections += track.last.connections;
                others.calls += track.last.calls;
            }
            self.tenants.insert(track.last.name.clone(), track);
        }
        shown.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        shown.push(self.others.onto(TenantUse { name: OTHERS.to_owned(), ..others }));
        shown
    }
}

impl Track {
    /// Returns the counters that `tenant` had at the last scrape.
    fn follow(&mut self, tenant: TenantUse) -> Counters {
        let last = Some(&self.last).filter(|last| last.id == tenant.id);
        let (before, last_us) =
            last.map_or_else(Default::default, |it| (Counters::of(it), it.cpu_time_us));
        self.counters.add_growth(before, Counters::of(&tenant));
        self.load = self.load - self.load / DECAY + tenant.cpu_time_us.saturating_sub(last_us);
        self.last = tenant;
        before
    }
}

/// Fills the free places, and swaps a few. `tracks` come busiest first.
fn choose<'a>(tracks: impl Iterator<Item = &'a mut Track>) {
    let (named, unnamed): (Vec<_>, Vec<_>) = tracks.partition(|track| track.is_named);
    let mut unnamed = unnamed.into_iter();
    unnamed.by_ref().take(MOST_NAMED - named.len()).for_each(|track| track.is_named = true);
    for (quiet, busy) in named.into_iter().rev().zip(unnamed).take(MOST_SWAPS) {
        if busy.load / 2 > quiet.load {
            (quiet.is_named, busy.is_named) = (false, true);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tenant(id: u32) -> TenantUse {
        TenantUse { id, name: format!("t{id}"), records: 1, ..TenantUse::default() }
    }

    #[test]
    fn ten_thousand_tenants_make_few_series_that_never_fall_and_name_the_busiest() {
        let (mut series, mut highest) = (Series::default(), HashMap::new());
        let mut tenants: Vec<_> = (0..10_000).map(tenant).collect();
        for scrape in 0..20 {
            tenants.iter_mut().for_each(|tenant| tenant.requests += 1);
            let busy = 9000 + scrape;
            tenants[busy].cpu_time_us += 1000;
            // One that is named is deleted and made again, and one that is not is deleted.
            tenants[0] = TenantUse { id: 20_000 + scrape as u32, ..tenant(0) };
            tenants.pop();

            let shown = series.update(tenants.clone());
            assert_eq!(shown.len(), MOST_NAMED + 1);
            assert!(shown.iter().any(|it| it.name == tenants[busy].name));
            assert_eq!(shown.iter().map(|it| it.records).sum::<u64>(), tenants.len() as u64);
            for TenantUse { name, requests, .. } in shown {
                assert!(highest.insert(name, requests).is_none_or(|before| before <= requests));
            }
        }
        assert!(highest[OTHERS] > 20 * 9800);
    }
}
