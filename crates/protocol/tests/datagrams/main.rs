//! Both ends of a datagram channel on a virtual clock. Each run follows from its seed.

mod world;

use tenon_protocol::datagram::{MOST_BYTES, OVERHEAD_BYTES, Output};
use tenon_protocol::frame::{self, Kind, View};
use tenon_protocol::{RequestId, reply};

use self::world::{Flight, HOME, SECOND, Weather, World};

/// After a long pause only the first reply takes the connection, while the address proves itself again.
fn assert_back_on_datagrams(world: &mut World, bytes: usize) {
    world.writes = [0; 2];
    for _ in 0..3 {
        world.ask(Kind::Batch, &[bytes]);
        world.finish();
    }
    world.assert_exact();
    assert_eq!(world.writes, [0, 1]);
}

#[test]
fn each_request_runs_once_in_order_with_commands_and_is_answered_once_in_any_weather() {
    for seed in 0..120 {
        println!("seed {seed}");
        let faults = [0.0, 0.05, 0.05, 0.2, 0.6][seed as usize % 5];
        let mut world = World::new(seed, Weather { faults, most_bytes: None });
        for _ in 0..200 {
            let rng = &mut world.rng;
            let largest = [20, 20, 300, 1500][rng.usize(..4)];
            let sizes = Vec::from_iter((0..rng.usize(1..20)).map(|_| rng.usize(..largest)));
            world.work_ticks = [1, 1, 1, 8, 800][rng.usize(..5)];
            let pause = [0, 0, 1, 4, 60][rng.usize(..5)];
            match rng.u8(..100) {
                0..2 => world.command(),
                2 => world.place += 1,
                3..20 => world.ask(Kind::Pipeline, &sizes),
                _ => world.ask(Kind::Batch, &sizes),
            }
            world.pass(pause);
        }
        world.assert_exact();
    }
}

#[test]
fn one_request_at_a_time_costs_one_datagram_each_way() {
    let mut world = World::settled(Weather::default());
    for _ in 0..1000 {
        world.ask(Kind::Batch, &[100]);
        world.finish();
    }
    assert_eq!((world.datagrams, world.writes), ([1000; 2], [0; 2]));
}

#[test]
fn datagrams_repair_a_twentieth_of_losses_by_themselves() {
    let mut world = World::settled(Weather { faults: 0.05, most_bytes: None });
    for _ in 0..1000 {
        world.ask(Kind::Batch, &[100]);
        world.finish();
    }
    let (datagrams, writes) = (world.datagrams, world.writes);
    assert!(datagrams[0] < 1400 && writes[0] + writes[1] < 20, "{datagrams:?}, {writes:?}");
    world.assert_exact();
}

#[test]
fn a_call_that_waits_costs_a_few_probes_and_then_nothing() {
    let mut world = World::settled(Weather::default());
    world.work_ticks = 8 * SECOND;
    world.ask(Kind::Batch, &[100]);
    world.assert_exact();
    assert!(world.datagrams[0] < 8, "{:?}", world.datagrams);

    world.work_ticks = 1;
    assert_back_on_datagrams(&mut world, 100);
}

#[test]
fn a_path_that_carries_nothing_or_nothing_large_is_tried_ever_more_rarely_and_used_when_it_heals() {
    for most_bytes in [[0, 0], [0, MOST_BYTES], [MOST_BYTES, 0], [500, 2000], [2000, 500]] {
        let mut world = World::settled(Weather { faults: 0.0, most_bytes: Some(most_bytes) });
        while world.tick < 20 * SECOND {
            world.ask(Kind::Batch, &[1000]);
            world.finish();
            world.pass(100);
        }
        assert!(world.datagrams[0] < 60 && world.runs.len() > 500, "{:?}", world.datagrams);

        world.weather = Weather::default();
        world.pass(20 * SECOND);
        assert_back_on_datagrams(&mut world, 1000);
    }
}

#[test]
fn a_sender_halves_its_window_after_a_loss() {
    let taken = |loses_one: bool| {
        let mut world = World::settled(Weather::default());
        world.weather.most_bytes = loses_one.then_some([1000, MOST_BYTES]);
        [1200, 1, 1, 1, 1].into_iter().for_each(|size| world.ask(Kind::Batch, &[size]));
        world.step();
        world.weather = Weather::default();
        world.assert_exact();
        (0..64).for_each(|_| world.ask(Kind::Batch, &[1]));
        world.client_out.burst.iter().len()
    };
    let [calm, congested] = [false, true].map(taken);
    assert!(congested <= calm / 2 && calm < 64, "{congested} of {calm}");
}

#[test]
fn a_datagram_that_is_changed_repeated_reflected_or_of_another_channel_is_rejected_in_silence() {
    let (mut world, mut other) =
        (World::settled(Weather::default()), World::settled(Weather::default()));
    let [good, foreign] = [&mut world, &mut other].map(|world| {
        world.ask(Kind::Batch, &[10]);
        world.client_out.burst.iter().next().unwrap().1.to_vec()
    });
    assert!(world.client.receive(&good, world.now(), &mut Output::default()).is_err());
    let mut out = Output::default();
    let mut receive = |bytes: &[u8]| world.server.receive((HOME, bytes), true, &mut out).is_ok();
    for bit in 0..good.len() * 8 {
        let mut changed = good.clone();
        changed[bit / 8] ^= 1 << (bit % 8);
        assert!(!receive(&changed) && !receive(&good[..bit / 8]));
    }
    assert_eq!([&foreign, &good, &good].map(|it| receive(it)), [false, true, false]);
    assert!(out.burst.is_empty() && out.stream.is_empty());
}

#[test]
fn a_key_holder_that_lies_about_its_address_gets_no_more_sent_there_than_it_sends() {
    const VICTIM: u8 = 2;
    let mut world = World::settled(Weather::default());
    let mut to_victim = Vec::new();
    for _ in 0..100 {
        world.ask(Kind::Batch, &[1000]);
        let sent = std::mem::take(&mut world.client_out.burst);
        sent.iter().for_each(|((), bytes)| world.land(Flight::Up(VICTIM, bytes.into())));
        world.tick += 1;
        let due = world.flights.remove(&world.tick).unwrap_or_default();
        due.into_iter().for_each(|flight| world.land(flight));
        let answers = std::mem::take(&mut world.server_out.burst);
        assert!(answers.iter().len() <= sent.iter().len());
        to_victim.extend(answers.iter().map(|(to, bytes)| (to, bytes.len())));
    }
    assert!(to_victim.len() > 10 && to_victim.iter().all(|it| *it == (VICTIM, OVERHEAD_BYTES)));
}

#[test]
fn replies_follow_a_client_whose_address_changes() {
    let mut world = World::settled(Weather::default());
    world.place += 1;
    for _ in 0..100 {
        world.ask(Kind::Batch, &[100]);
        world.finish();
    }
    assert!(world.writes[0] == 0 && world.writes[1] <= 1, "{:?}", world.writes);
    world.assert_exact();
}

#[test]
fn an_address_that_has_stopped_answering_challenges_gets_no_more_replies() {
    let mut world = World::settled(Weather::default());
    let mut replies = Vec::new();
    let open = frame::begin(&mut replies, Kind::Replies, View::ANY);
    reply::encode_bytes(&mut replies, RequestId(1), None);
    open.finish(&mut replies);
    let mut out = Output::default();
    assert!(world.server.send(&replies, &mut out));
    (0..10).for_each(|_| world.server.pass_second(&mut out));
    assert!(!world.server.send(&replies, &mut out));
}

#[test]
fn an_address_in_use_renews_its_proof_with_no_detour() {
    let mut world = World::settled(Weather::default());
    while world.tick < 25 * SECOND {
        world.ask(Kind::Batch, &[100]);
        world.finish();
        world.pass(100);
    }
    assert_eq!(world.writes, [0; 2]);
}

#[test]
fn a_carried_message_is_no_larger_than_a_datagram() {
    let mut world = World::settled(Weather::default());
    assert!(world.server.receive_carried(&[0; MOST_BYTES + 1], &mut Output::default()).is_err());
}
