//! A tenant that overwrites, deletes, expires, reads and scans a fixed set of keys, and knows what
//! each must hold.

use std::ops::RangeInclusive;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use fastrand::Rng;
use tenon_client::Url;

use crate::actor::{Actor, Stage, connect};
use crate::link::{Link, Way};

/// This close to its expiry, a record may be there or not.
const CLOCK_SLACK_MS: u64 = 250;
const LIFE_MS: RangeInclusive<u64> = 1..=3000;

/// A record of this size gets a segment of its own.
const LARGE_BYTES: usize = 256 << 10;
const STEPS_A_SCAN: u64 = 250;

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    way: Way,
    keys: usize,
    most_bytes: usize,
    pause_ms: u64,
}

impl Shape {
    const SMALL: Self = Self { way: Way::Tcp, keys: 1024, most_bytes: 1200, pause_ms: 10 };
    const MEDIUM: Self = Self { way: Way::Tcp, keys: 512, most_bytes: 64 << 10, pause_ms: 60 };

    pub const ALL: [Self; 9] = [
        Self::SMALL,
        Self { way: Way::Udp, ..Self::SMALL },
        Self { way: Way::Door, ..Self::SMALL },
        Self::MEDIUM,
        Self::MEDIUM,
        Self { way: Way::Udp, ..Self::MEDIUM },
        Self { way: Way::Door, ..Self::MEDIUM },
        Self { way: Way::Tcp, keys: 8, most_bytes: 3 << 20, pause_ms: 1000 },
        Self { way: Way::Door, keys: 8, most_bytes: 1 << 20, pause_ms: 1000 },
    ];
}

/// A value is its stamp over and over, so no part of another write can pass for it.
#[derive(Clone, Copy, Debug)]
struct Written {
    stamp: u64,
    words: usize,
    until_ms: Option<u64>,
}

impl Written {
    fn new(shape: Shape, rng: &mut Rng) -> Self {
        Self { stamp: rng.u64(..), words: rng.usize(1..=shape.most_bytes / 8), until_ms: None }
    }

    fn value(self) -> Vec<u8> {
        self.stamp.to_le_bytes().repeat(self.words)
    }

    fn may_live_at(self, ms: u64) -> bool {
        self.until_ms.is_none_or(|until_ms| ms < until_ms + CLOCK_SLACK_MS)
    }

    fn must_live_at(self, ms: u64) -> bool {
        self.until_ms.is_none_or(|until_ms| ms + CLOCK_SLACK_MS < until_ms)
    }
}

pub struct Records {
    url: Url,
    shape: Shape,
    held: Vec<Option<Written>>,
    in_doubt: Option<(usize, Option<Written>)>,
    steps: u64,
}

impl Records {
    pub async fn new(url: Url, shape: Shape, rng: &mut Rng) -> Result<Self> {
        let held: Vec<_> = (0..shape.keys).map(|_| Written::new(shape, rng)).collect();
        let mut pipeline = connect(&url).await?.pipeline();
        for (key, written) in held.iter().enumerate() {
            pipeline.put(key.to_string(), written.value());
        }
        pipeline.run().await?.check()?;
        let held = held.into_iter().map(Some).collect();
        Ok(Self { url, shape, held, in_doubt: None, steps: 0 })
    }

    async fn write(&mut self, link: &mut Link, key: usize, new: Option<Written>) -> Result<()> {
        self.in_doubt = Some((key, new));
        match new {
            Some(new) => link.put(&key.to_string(), &new.value(), new.until_ms).await?,
            None => link.delete(&key.to_string()).await?,
        }
        (self.held[key], self.in_doubt) = (new, None);
        Ok(())
    }

    /// What it finds is promised from then on, an absence too.
    async fn read(&mut self, link: &mut Link, key: usize, stage: &Stage<'_>) -> Result<()> {
        let (before_ms, found, after_ms) = (now_ms(), link.get(&key.to_string()).await?, now_ms());
        let fits = |held: &Option<Written>| match &found {
            Some(value) => held.is_some_and(|it| it.may_live_at(before_ms) && it.value() == *value),
            None => held.is_none_or(|it| !it.must_live_at(after_ms)),
        };
        let in_doubt = self.in_doubt.take_if(|it| it.0 == key).map(|it| it.1);
        let Some(held) = [self.held[key]].into_iter().chain(in_doubt).find(fits) else {
            let stamp = |value: &[u8]| value.first_chunk().copied().map(u64::from_le_bytes);
            panic!(
                "at {before_ms}, key {key} of {} has the stamp and length {:?}, but {:?} was \
                 acknowledged, with {in_doubt:?} in doubt",
                self.url.name,
                found.as_deref().map(|value| (stamp(value), value.len())),
                self.held[key],
            );
        };
        if held.is_some() && found.is_none() {
            stage.count("expiries seen");
        }
        self.held[key] = found.and(held);
        Ok(())
    }

    async fn scan(&self, link: &mut Link) -> Result<()> {
        let (before_ms, keys, after_ms) = (now_ms(), link.scan_keys().await?, now_ms());
        let mut times_met = vec![0; self.held.len()];
        for key in keys.iter().filter(|key| !key.starts_with(b"litter")) {
            times_met[str::from_utf8(key).unwrap().parse::<usize>().unwrap()] += 1;
        }
        for (key, (held, times)) in self.held.iter().zip(times_met).enumerate() {
            let least = u32::from(held.is_some_and(|it| it.must_live_at(after_ms)));
            let most = u32::from(held.is_some_and(|it| it.may_live_at(before_ms)));
            let name = &self.url.name;
            assert!((least..=most).contains(&times), "{name} has {key} {times} times: {held:?}");
        }
        Ok(())
    }
}

impl Actor for Records {
    const EVENTS: &[&str] = &[
        "deletes",
        "expiries seen",
        "gets",
        "puts",
        "puts of large values",
        "puts that expire",
        "puts that expire unread",
        "records verified after a start",
        "scans",
    ];

    type Link = Link;

    fn pause(&self) -> Duration {
        Duration::from_millis(self.shape.pause_ms)
    }

    async fn verify(&mut self, stage: &Stage<'_>) -> Result<Link> {
        let mut link = Link::open(&self.url, self.shape.way).await?;
        for key in 0..self.held.len() {
            self.read(&mut link, key, stage).await?;
            stage.count("records verified after a start");
        }
        self.scan(&mut link).await?;
        Ok(link)
    }

    async fn step(&mut self, link: &mut Link, stage: &Stage<'_>, rng: &mut Rng) -> Result<()> {
        let (key, lasting) = (rng.usize(..self.held.len()), Written::new(self.shape, rng));
        let brief = Written { until_ms: Some(now_ms() + rng.u64(LIFE_MS)), ..lasting };
        self.steps += 1;
        let (outcome, event) = match rng.u8(..20) {
            _ if self.steps.is_multiple_of(STEPS_A_SCAN) => (self.scan(link).await, "scans"),
            0 => (self.write(link, key, None).await, "deletes"),
            1 => (self.write(link, key, Some(brief)).await, "puts that expire"),
            2..4 => {
                // Nothing but the server's own cleaning ever takes these away.
                let key = format!("litter-{}", brief.stamp);
                (link.put(&key, &brief.value(), brief.until_ms).await, "puts that expire unread")
            }
            4..12 => {
                let is_large = lasting.words * 8 > LARGE_BYTES;
                let event = if is_large { "puts of large values" } else { "puts" };
                (self.write(link, key, Some(lasting)).await, event)
            }
            _ => (self.read(link, key, stage).await, "gets"),
        };
        outcome.map(|()| stage.count(event))
    }
}

fn now_ms() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}
