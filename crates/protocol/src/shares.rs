//! How to divide a rack's gets among its nodes so that all are equally busy.
//!
//! This is Adaptive RackOut (Novaković, 2017), whose first algorithm evens out the writes and whose
//! second allows for service times. Both approach one goal, which is solved here exactly: the
//! busiest node is as little busy as the gets can make it. `docs/planning.md` compares them.

/// What one node of a rack did in some window of time, the same for the whole rack.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Load {
    /// The requests that only this node can serve.
    pub writes: f64,
    /// The gets that it served, which any node of the rack could have.
    pub reads: f64,
    /// Its mean time for a request, in any unit, or 0 if that is unknown.
    pub service_time: f64,
}

/// No node is believed to be more than this many times as fast or as slow as the rack's median.
const MOST_SPEED_RATIO: f64 = 100.0;

/// Returns the share of the rack's gets to send to each node. None is negative, and they sum to 1
/// unless `rack` is empty.
///
/// A node that its writes alone make busier than the others would be gets no share. If the rack
/// served no gets, the shares follow the nodes' speeds. A number that is negative or not finite
/// counts as 0, and a node of unknown speed as the rack's median.
///
/// ```
/// use tenon_protocol::shares::{Load, read_shares};
///
/// let node = |writes| Load { writes, reads: 2.0, service_time: 0.0 };
/// assert_eq!(read_shares(&[node(2.0), node(0.0)]), [0.25, 0.75]);
/// ```
pub fn read_shares(rack: &[Load]) -> Vec<f64> {
    let speeds = speeds(rack);
    // Counts are taken as parts of the largest, so that no sum overflows.
    let counts = rack.iter().flat_map(|node| [node.writes, node.reads]);
    let largest = counts.map(sane).fold(f64::MIN_POSITIVE, f64::max);
    let reads = rack.iter().map(|node| sane(node.reads) / largest).sum();
    let busy = rack.iter().zip(&speeds);
    let busy = busy.map(|(node, speed)| sane(node.writes) / largest / speed);

    let poured = pour(reads, busy.collect(), &speeds);
    let weights = match poured.iter().sum::<f64>().is_normal() {
        true => poured,
        false => speeds,
    };
    let total: f64 = weights.iter().sum();
    weights.into_iter().map(|weight| weight / total).collect()
}

/// Gives `reads` to the least busy nodes, as water fills a basin, and returns what each took.
fn pour(reads: f64, mut busy: Vec<f64>, speeds: &[f64]) -> Vec<f64> {
    // Measured from the lowest, or a few gets would be rounded away beside many writes.
    let lowest = busy.iter().copied().fold(f64::INFINITY, f64::min);
    busy.iter_mut().for_each(|time| *time -= lowest);
    let mut rising: Vec<_> = busy.iter().zip(speeds).collect();
    rising.sort_by(|a, b| a.0.total_cmp(b.0));

    let (mut volume, mut width, mut level) = (reads, 0.0, f64::INFINITY);
    for (&floor, speed) in rising {
        if level <= floor {
            break;
        }
        volume += floor * speed;
        width += speed;
        level = volume / width;
    }
    let taken = |(floor, speed): (&f64, &f64)| (level - floor).max(0.0) * speed;
    busy.iter().zip(speeds).map(taken).collect()
}

/// Each node's speed, where the rack's median is 1.
fn speeds(rack: &[Load]) -> Vec<f64> {
    let times = || rack.iter().map(|node| sane(node.service_time));
    let mut known: Vec<f64> = times().filter(|&time| time > 0.0).collect();
    known.sort_by(f64::total_cmp);
    let speed = |time: f64| match known.get(known.len() / 2) {
        Some(median) if time > 0.0 => {
            (median / time).clamp(1.0 / MOST_SPEED_RATIO, MOST_SPEED_RATIO)
        }
        _ => 1.0,
    };
    times().map(speed).collect()
}

fn sane(number: f64) -> f64 {
    match number.is_finite() && number > 0.0 {
        true => number,
        false => 0.0,
    }
}
