//! What the fabric promises on every back end.

pub mod rig;

use std::os::unix::fs::{FileExt, MetadataExt};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use memmap2::MmapRaw;
use tenon_fabric::{Backend, Error, Failure, Queue, Read, Ticket, attach};

use self::rig::*;

/// Calls a macro with the names of all clauses.
macro_rules! clauses {
    ($with:ident) => {
        $with! {
            full_queues_of_reads_land_where_they_were_sent
            a_huge_region_is_read_as_it_fills_and_stays_sparse
            reads_out_of_range_fail_alone
            garbage_offsets_leave_the_queue_usable
            reads_past_the_depth_are_overloaded
            the_landing_buffer_is_withheld_while_reads_are_in_flight
            words_are_whole_and_later_reads_are_no_older
            a_stopped_owner_is_read_and_only_a_dead_one_is_lost
            a_dropped_host_is_lost_and_admits_nobody
            a_wrong_secret_is_refused
            a_queue_may_be_dropped_with_reads_in_flight
        }
    };
}
pub(crate) use clauses;

/// A full queue's worth, of both regions, some across the seam.
fn scattered(random: &mut fastrand::Rng) -> Vec<Read> {
    let one = |slot| {
        let (region, offset) = match random.bool() {
            true => (0, 8 * random.u64(..SMALL / 8 - 32)),
            false => (1, SEAM - 512 + 8 * random.u64(..128)),
        };
        Read { into: slot * 256, ..read(region, offset, 8 * random.u32(..=32)) }
    };
    (0..Queue::DEPTH as u32).map(one).collect()
}

pub fn full_queues_of_reads_land_where_they_were_sent(backend: &Backend) {
    let owner = Owner::new(backend);
    let queues = attach(&owner.host.ticket(), 3, LANDING_BYTES as usize, PATIENCE).unwrap();
    assert_eq!(queues.len(), 3);
    thread::scope(|scope| {
        for (mut queue, seed) in queues.into_iter().zip(0..) {
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(seed);
                (0..3).for_each(|_| expect_pattern(&mut queue, &scattered(&mut random)));
                expect_pattern(&mut queue, &[read(1, SEAM - SMALL, 2 * SMALL as u32)]);
                let last = Read { into: LANDING_BYTES - 8, ..read(0, SMALL - 8, 8) };
                expect_pattern(&mut queue, &[last]);
                assert_eq!(queue.landed().len(), LANDING_BYTES as usize);
                assert!(queue.landed().as_ptr().cast::<u64>().is_aligned());
            });
        }
    });
}

pub fn a_huge_region_is_read_as_it_fills_and_stays_sparse(backend: &Backend) {
    let owner = Owner::new(backend);
    let mut queue = owner.queue();
    for offset in [HUGE - 64, 5 << 30] {
        let unwritten = fetch(&mut queue, read(1, offset, 64));
        let nothing =
            if backend.pins_memory() { Err(Failure::NotRegistered) } else { Ok(vec![0; 64]) };
        assert_eq!(unwritten, nothing);
        owner.regions[1].write_all_at(&pattern(1, offset, 64), offset).unwrap();
        until("it is registered", || fetch(&mut queue, read(1, offset, 64)).is_ok());
        expect_pattern(&mut queue, &[read(1, offset, 64)]);
    }
    assert!(owner.regions[1].metadata().unwrap().blocks() * 512 < 100 << 20);
}

pub fn reads_out_of_range_fail_alone(backend: &Backend) {
    let owner = Owner::new(backend);
    let mut queue = owner.queue();
    let good = read(0, 64, 16);
    for bad in [
        read(2, 0, 8),
        read(u8::MAX, 0, 8),
        read(0, SMALL, 8),
        read(0, SMALL - 8, 16),
        read(1, HUGE - 8, 16),
        read(1, u64::MAX - 7, 16),
        read(1, SEAM, u32::MAX - 7),
        read(0, 4, 8),
        read(0, 0, 12),
        Read { into: 4, ..good },
        Read { into: LANDING_BYTES - 8, ..good },
        Read { into: u32::MAX - 7, ..good },
    ] {
        let outcomes = complete(&mut queue, &[good, bad, good]);
        assert_eq!(outcomes, [Ok(()), Err(Failure::OutOfRange), Ok(())], "{bad:?}");
        assert_eq!(landed(&queue, &good), pattern(0, 64, 16));
    }
}

pub fn garbage_offsets_leave_the_queue_usable(backend: &Backend) {
    let owner = Owner::new(backend);
    let (mut queue, mut random) = (owner.queue(), fastrand::Rng::with_seed(8));
    for _ in 0..4 {
        let garbage = |_| read(random.u8(..3), random.u64(..) >> random.u32(..48) & !7, 200);
        let garbage: Vec<_> = (0..Queue::DEPTH).map(garbage).collect();
        assert!(!complete(&mut queue, &garbage).contains(&Err(Failure::Lost)));
        expect_pattern(&mut queue, &scattered(&mut random));
    }
}

pub fn reads_past_the_depth_are_overloaded(backend: &Backend) {
    let owner = Owner::new(backend);
    let mut queue = owner.queue();
    let outcomes = complete(&mut queue, &[read(0, 0, 8); Queue::DEPTH + 3]);
    assert_eq!(outcomes[..Queue::DEPTH], [Ok(()); Queue::DEPTH]);
    assert_eq!(outcomes[Queue::DEPTH..], [Err(Failure::Overloaded); 3]);
    expect_pattern(&mut queue, &[read(0, 8, 8)]);
}

pub fn the_landing_buffer_is_withheld_while_reads_are_in_flight(backend: &Backend) {
    let owner = Owner::new(backend);
    let mut queue = owner.queue();
    queue.post(read(0, 0, 8));
    assert!(catch_unwind(AssertUnwindSafe(|| queue.landed().len())).is_err());
}

/// The owner counts in one word and then in another, with the count in both halves of each.
pub fn words_are_whole_and_later_reads_are_no_older(backend: &Backend) {
    const PLACES: [u64; 2] = [0, 4096];
    let owner = Owner::new(backend);
    let (mut queue, map) = (owner.queue(), MmapRaw::map_raw(&owner.regions[0]).unwrap());
    #[allow(unsafe_code)]
    // SAFETY: The words are aligned and within `map`, which outlives them.
    let words = PLACES.map(|at| unsafe { &*map.as_ptr().add(at as usize).cast::<AtomicU64>() });
    let write = |count: u64| words.map(|word| word.store(count << 32 | count, Ordering::Release));
    write(0);
    thread::scope(|scope| {
        let reader = scope.spawn(|| {
            let mut count_at = |offset| {
                let word = fetch(&mut queue, read(0, offset, 8)).unwrap();
                assert_eq!(word[..4], word[4..]);
                u32::from_le_bytes(word[..4].try_into().unwrap())
            };
            let (mut changes, mut last) = (0, 0);
            until("the count has changed often", || {
                let (second, first) = (count_at(PLACES[1]), count_at(PLACES[0]));
                assert!(first >= second && first >= last, "{first} after {second} and {last}");
                changes += u32::from(first > last);
                last = first;
                changes == 200
            });
        });
        (1..u64::from(u32::MAX)).take_while(|_| !reader.is_finished()).for_each(|n| _ = write(n));
    });
}

pub fn a_stopped_owner_is_read_and_only_a_dead_one_is_lost(_: &Backend) {
    let owner = OwnerProcess::start();
    let mut first = queue(&owner.ticket);
    owner.stop();
    expect_pattern(&mut first, &scattered(&mut fastrand::Rng::with_seed(1)));
    let late = attach(&owner.ticket, 1, 8, Duration::from_millis(200));
    assert!(matches!(late, Err(Error::TimedOut)), "{late:?}");
    assert!(!first.is_lost());

    owner.resume();
    let mut second = queue(&owner.ticket);
    expect_pattern(&mut second, &[read(0, 0, 8)]);
    drop(owner);
    until("the queues are lost", || first.is_lost() && second.is_lost());
}

pub fn a_dropped_host_is_lost_and_admits_nobody(backend: &Backend) {
    let owner = Owner::new(backend);
    let (ticket, mut queue) = (owner.host.ticket(), owner.queue());
    expect_pattern(&mut queue, &[read(0, 0, 8)]);
    assert!(!queue.is_lost());
    drop(owner);
    if backend.pins_memory() {
        for _ in 0..2 {
            assert_eq!(complete(&mut queue, &[read(0, 0, 8); 9]), [Err(Failure::Lost); 9]);
        }
    }
    until("the queue is lost", || queue.is_lost());
    until("the host is unreachable", || {
        matches!(attach(&ticket, 1, 8, PATIENCE).unwrap_err(), Error::Unreachable(_))
    });
}

pub fn a_wrong_secret_is_refused(backend: &Backend) {
    let owner = Owner::new(backend);
    let mut ticket = serde_json::to_value(owner.host.ticket()).unwrap();
    let parse =
        |ticket: &serde_json::Value| serde_json::from_value::<Ticket>(ticket.clone()).unwrap();
    let right = parse(&ticket);
    ticket["secret"][31] = (ticket["secret"][31].as_u64().unwrap() ^ 1).into();
    let wrong = parse(&ticket);

    let refused = attach(&wrong, 1, 8, PATIENCE);
    assert!(matches!(refused, Err(Error::Refused)), "{refused:?}");
    expect_pattern(&mut queue(&right), &[read(0, 0, 8)]);
    assert!(right == owner.host.ticket() && right != wrong);
    assert_eq!(format!("{right:?}"), format!("{wrong:?}"), "the secret shows");
}

pub fn a_queue_may_be_dropped_with_reads_in_flight(backend: &Backend) {
    let owner = Owner::new(backend);
    let mut kept = owner.queue();
    for _ in 0..4 {
        let mut dropped = owner.queue();
        expect_pattern(&mut dropped, &[read(0, 0, 8)]);
        (0..32).for_each(|_| dropped.post(read(0, 0, SMALL as u32)));
        dropped.poll(|done| assert_eq!(done.outcome, Ok(())));
        dropped.post(read(0, 0, 8));
        drop(dropped);
        expect_pattern(&mut kept, &[read(1, SEAM - 64, 128)]);
    }
}
