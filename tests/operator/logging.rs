//! What the server's log tells of the operator's and tenants' doings, and what a blocked one stops.

use std::time::Duration;

use serde_json::{Value, json};
use tenon_client::Quota;

use crate::incidents::{start_waiting, with_shop};
use crate::{Shell, connect, until, with_chores};

#[test]
fn the_log_has_each_change_by_the_operator_in_plain_fields_and_none_by_a_tenant() {
    let mut shell = Shell::new();
    shell.serve("--log-format json");
    let (operator, url) = (connect(&shell.url("admin")), shell.url("default"));
    let tenant = with_chores(&url);
    tenant.kill_call(start_waiting(&url).1.id).unwrap();
    tenant.disable_extension(None, "chores").unwrap();
    tenant.enable_extension(None, "chores").unwrap();
    operator.disable_extension(Some("default"), "chores").unwrap();
    operator.suspend_tenant("default").unwrap();
    operator.update_tenant("default", [(Quota::CpuWeight, Some(3))].into()).unwrap();
    operator.set_token_hash("default", [7; 32]).unwrap();

    let (_, log) = shell.stop("TERM");
    let events = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let mut events: Vec<_> =
        events.filter(|it| it["tenant"] == "default" && it["level"] == "INFO").collect();
    for event in &mut events {
        let common = ["timestamp", "level", "tenant", "message"];
        event.as_object_mut().unwrap().retain(|field, _| !common.contains(&&**field));
    }
    let expected = [
        json!({ "by": "operator", "extension": "chores", "is_disabled": true }),
        json!({ "by": "operator", "is_suspended": true }),
        json!({ "quota": "cpu_weight", "value": 3 }),
        json!({ "grace_ms": 0 }),
    ];
    assert_eq!(events, expected);
}

#[test]
fn a_log_that_nobody_reads_stops_nothing_and_counts_what_it_drops() {
    let (mut shell, operator, _) = with_shop();
    // Each is an event. Together they fill the pipe, and the queue before it.
    let quotas = [Quota::CpuWeight, Quota::Calls, Quota::Connections, Quota::Extensions];
    for _ in 0..1500 {
        operator.update_tenant("shop", quotas.map(|quota| (quota, None)).into()).unwrap();
    }
    operator.suspend_tenant("shop").unwrap();
    operator.rotate_token_with_grace("shop", Duration::from_millis(1)).unwrap();
    until(|| operator.tenant_info("shop").unwrap().old_token_until_ms.is_none());

    let notice = shell.await_log("events were dropped");
    let (_, dropped) = notice.split_once("dropped=").unwrap();
    assert!(dropped.parse::<u64>().unwrap() > 0);
    let (status, rest) = shell.stop("TERM");
    assert!(status == Some(0) && rest.contains("stopping"), "{rest}");
}
