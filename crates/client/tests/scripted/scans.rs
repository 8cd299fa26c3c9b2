//! Scans of a tenant whose slots move meanwhile. A key here is its own position, in decimal.

use crate::cluster::Cluster;

const KEYS: u32 = 6000;

async fn filled() -> Cluster {
    let cluster = Cluster::start(&["0-999", "1000-16383", ""]).await;
    let records = (0..KEYS).map(|key| (key.to_string().into(), b"value".into()));
    cluster.change(|it| it.records.extend(records));
    cluster
}

/// Splits, joins and moves ranges, differently for each `step`.
fn shuffle(cluster: &Cluster, step: usize) {
    let first = step * 3571 % 12_000;
    cluster.change(|it| it.migrate(&format!("{first}-{}", first + 4000), step % 3));
}

fn assert_each_once(cluster: &Cluster, mut keys: Vec<Vec<u8>>) {
    keys.sort();
    assert!(keys.iter().eq(cluster.state().records.keys()), "{} keys", keys.len());
    assert!(cluster.state().refusals > 0);
}

#[tokio::test]
async fn a_scan_meets_each_key_once_while_slots_move() {
    let cluster = filled().await;
    let (mut scan, mut keys) = (cluster.connect(2).await.scan_keys(), Vec::new());
    while let Some(key) = scan.next().await.unwrap() {
        keys.push(key);
        if keys.len() % 500 == 0 {
            shuffle(&cluster, keys.len() / 500);
        }
    }
    assert_each_once(&cluster, keys);
}

#[tokio::test]
async fn pages_meet_each_key_once_though_each_is_read_by_another_client_while_slots_move() {
    let cluster = filled().await;
    let (mut cursor, mut keys, mut step) = (Some(0), Vec::new(), 0);
    while let Some(at) = cursor {
        let client = cluster.connect(step % 3).await;
        step += 1;
        shuffle(&cluster, step);
        let page = client.scan_page(at, 600).await.unwrap();
        assert!(page.items.len() <= 1200 && page.items.iter().all(|(_, value)| value == b"value"));
        keys.extend(page.items.into_iter().map(|(key, _)| key));
        cursor = page.next_cursor;
    }
    assert_each_once(&cluster, keys);
}
