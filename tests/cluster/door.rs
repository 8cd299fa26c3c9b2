//! What the Redis door of a node answers for slots that are elsewhere.

use tenon_client::{Slot, Url};

use crate::lab::{A, B, C, Lab, keys_on};
use crate::line::Line;

/// A cluster in which each node has a door, and their addresses.
fn with_doors(nodes: u8) -> (Lab, Vec<String>) {
    let mut lab = Lab::prepare(nodes, "");
    let doors: Vec<_> = lab.nodes.iter().map(|it| it.host.free_address().to_string()).collect();
    for (node, door) in lab.nodes.iter_mut().zip(&doors) {
        node.flags += &format!(" --resp {door}");
    }
    lab.start_all();
    (lab, doors)
}

#[test]
#[ignore = "needs etcd"]
fn whole_table_commands_cover_the_nodes_own_part_and_are_sent_on_only_for_a_whole_tenant() {
    let (lab, doors) = with_doors(3);
    let (url, shop) = lab.halves("");
    let keys = [A, B].map(|node| keys_on(node).next().unwrap());
    keys.iter().for_each(|key| _ = shop.put(key, "kept").unwrap());
    let door = |node: usize, url: &Url| Line::sign_in(&doors[node], url);

    door(C, &url).check("DBSIZE;KEYS *;SCAN 0;FLUSHALL", ":0; []; [0 []]; +OK");
    door(B, &url).check("DBSIZE;KEYS *;FLUSHDB;DBSIZE", &format!(":1; [{}]; +OK; :0", keys[B]));
    assert_eq!(keys.map(|key| shop.get(key).unwrap().is_some()), [true, false]);

    let moved = format!("-MOVED 0 {}", doors[A]);
    door(C, &lab.tenant("whole", "a").0).check("DBSIZE;FLUSHALL", &format!("{moved}; {moved}"));
}

#[test]
#[ignore = "needs etcd"]
fn a_transaction_of_any_length_is_sent_to_the_owner() {
    let (lab, doors) = with_doors(2);
    let mut line = Line::sign_in(&doors[B], &lab.tenant("shop", "a").0);
    for commands in [1, 5000] {
        let replies = line.ask(&format!("MULTI;{}EXEC", "INCR k;".repeat(commands)));
        let moved = format!("-MOVED {} {}", Slot::of(b"k"), doors[A]);
        assert_eq!(replies.rsplit("; ").next(), Some(&*moved));
    }
}
