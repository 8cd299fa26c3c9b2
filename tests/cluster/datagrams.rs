//! A client whose URL asks for datagrams, in a cluster.

use tenon_client::Url;

use crate::lab::{A, B, Lab, keys_on};

#[test]
#[ignore = "needs etcd"]
fn a_client_has_a_channel_to_each_node_and_follows_a_move_on_them() {
    let lab = Lab::start_with_long_leases(2, "--udp 127.0.0.1:0");
    let shop = lab.connect(A, &Url { is_udp: true, ..lab.halves("").0 }).unwrap();
    let (keys, operators) =
        ([A, B].map(|it| keys_on(it).next().unwrap()), [A, B].map(|it| lab.operator(it)));
    let sent = |node: usize| operators[node].server_info().unwrap().workers[0].datagrams.sent;
    let mut count = 0;
    let mut count_until = |goals: [u64; 2]| {
        while sent(A) < goals[A] || sent(B) < goals[B] {
            count += 1;
            assert!(count < 100_000, "no replies come as datagrams");
            keys.iter().for_each(|key| assert_eq!(shop.increment(key, 1), Ok(count)));
        }
    };
    count_until([50, 50]);
    lab.ok("cluster migrate shop --to b");
    count_until([0, sent(B) + 50]);
}
