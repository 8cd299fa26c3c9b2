//! A leaderboard for each tenant. An operation sets a player's score, and then reads the top 10.
//!
//! A player's name is a number, which is also the low bits of any score of theirs. So a standing can
//! be checked whatever other operations have done. A board has the key of its first player's number.

use anyhow::{Result, ensure};

use super::{Dataset, Workload};
use crate::Options;
use crate::exchange::{Answer, Composer, Function, Request};
use crate::sampler::{Rng, Sampler, Scatter, below};

const LEADERBOARD: &str = include_str!("../../shipped/leaderboard.rs");

static SET: Function = Function {
    name: "leaderboard.set",
    rust: LEADERBOARD,
    lua: "local old = redis.call('ZSCORE', KEYS[1], ARGV[1])
          redis.call('ZADD', KEYS[1], ARGV[2], ARGV[1])
          return old",
};

static TOP: Function = Function {
    name: "leaderboard.top",
    rust: LEADERBOARD,
    lua: "return redis.call('ZRANGE', KEYS[1], '0', ARGV[1] - 1, 'REV', 'WITHSCORES')",
};

static FUNCTIONS: [&Function; 2] = [&SET, &TOP];

const TOP_PLAYERS: u32 = 10;
const TOP_PLAYERS_TEXT: &[u8] = b"10";

/// With a player's 32 bits below them, a score is still exact as a sorted set's float.
const POINTS: u32 = 1 << 20;

pub struct Leaderboard {
    players: u32,
    sampler: Sampler,
    first_points: Scatter,
}

pub enum Operation {
    Set { board: u32, player: u32 },
    Top,
}

impl Leaderboard {
    pub fn new(options: &Options) -> Self {
        let players = options.records_per_tenant();
        let sampler = Sampler::new(options.distribution, players);
        Self { players, sampler, first_points: Scatter::new(POINTS) }
    }

    #[inline(always)]
    fn check_top(&self, answer: &Answer) -> Result<()> {
        let mut above = u64::MAX;
        for standing in answer.list(2 * self.players.min(TOP_PLAYERS) as usize)?.chunks_exact(2) {
            let score = check_score(standing[0].decimal()?, &standing[1])?;
            ensure!(score < above, "wrong reply: the top players are out of order");
            above = score;
        }
        Ok(())
    }
}

#[inline(always)]
fn set(board: u32, player: u32, points: u32, composer: &mut Composer) -> Request<'_> {
    let score = u64::from(points) << 32 | u64::from(player);
    let [mut first, mut second] = [itoa::Buffer::new(); 2];
    composer.call(&SET, board, &[first.format(player).as_bytes(), second.format(score).as_bytes()])
}

#[inline(always)]
fn check_score(player: u64, answer: &Answer) -> Result<u64> {
    let score = answer.decimal()?;
    ensure!(u64::from(score as u32) == player, "wrong reply: player {player} never had {score}");
    Ok(score)
}

impl Dataset for Leaderboard {
    fn functions(&self) -> &[&'static Function] {
        &FUNCTIONS
    }

    fn records_per_tenant(&self) -> u32 {
        self.players
    }

    fn load<'c>(&self, number: u32, composer: &'c mut Composer) -> Request<'c> {
        let points = self.first_points.place(number % POINTS);
        set(number - number % self.players, number, points, composer)
    }

    fn check_loaded(&self, answer: &Answer) -> Result<()> {
        ensure!(*answer == Answer::Absent, "wrong reply: a new player had a score");
        Ok(())
    }
}

impl Workload for Leaderboard {
    type Operation = Operation;

    #[inline(always)]
    fn begin<'c>(
        &self,
        tenant: u32,
        rng: &mut Rng,
        composer: &'c mut Composer,
    ) -> Option<(Operation, Request<'c>)> {
        let board = tenant * self.players;
        let player = board + self.sampler.sample(rng);
        Some((Operation::Set { board, player }, set(board, player, below(POINTS, rng), composer)))
    }

    #[inline(always)]
    fn advance<'c>(
        &self,
        operation: &mut Operation,
        answer: &Answer,
        composer: &'c mut Composer,
    ) -> Result<Option<Request<'c>>> {
        let Operation::Set { board, player } = *operation else {
            return self.check_top(answer).map(|()| None);
        };
        check_score(player.into(), answer)?;
        *operation = Operation::Top;
        Ok(Some(composer.call(&TOP, board, &[TOP_PLAYERS_TEXT])))
    }
}
