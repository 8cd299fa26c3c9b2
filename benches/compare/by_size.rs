//! Where a call beats the same logic on the client, as the records that it reads and its work grow.

use anyhow::Result;

use crate::lab::Lab;
use crate::programs::{CALL_AND_CLIENT, ONE_AT_A_TIME, call_and_client, trees};
use crate::speed::Unit;
use crate::table::{Goal, print_columns, print_row, print_title};

/// Few, and the runs are short, since each row loads two servers.
const RECORDS: u32 = 100_000;

pub fn call_against_client(lab: &Lab) -> Result<()> {
    let row = |name: String, flags: String, unit| {
        let [call, client] = call_and_client(lab, lab.time(1) / 4, &flags, unit)?;
        let ratio = match unit {
            Unit::Latency => client.figure / call.figure,
            Unit::Throughput | Unit::Thousands => call.figure / client.figure,
        };
        print_row(&name, &[call.cell, client.cell], Goal::Ratio(ratio));
        anyhow::Ok(())
    };
    let aggregate = format!("--workload aggregate {}", lab.records(RECORDS));
    print_columns(&CALL_AND_CLIENT);
    print_title("A sum, among 100,000 records");
    for keys in [1, 4, 16, 64] {
        row(format!("  of {keys}"), format!("{aggregate} --list-keys {keys}"), Unit::Thousands)?;
    }
    for order in [100, 1000, 10_000] {
        let name = format!("  of 4, then {order} multiplications");
        row(name, format!("{aggregate} --order {order}"), Unit::Thousands)?;
    }
    print_title("A tree search, among 100,000 records");
    for depth in [1, 2, 4, 8, 16] {
        let flags = format!("{} {ONE_AT_A_TIME}", trees(lab, RECORDS, depth));
        row(format!("  depth {depth}"), flags, Unit::Latency)?;
    }
    Ok(())
}
