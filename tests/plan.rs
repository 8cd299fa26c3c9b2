//! `tenon plan`, as a user at a shell meets it.

mod support {
    #[allow(dead_code, reason = "these tests need little of a shell")]
    pub mod shell;
}

use serde_json::json;
use support::shell::Shell;

const SMALL: &str = "plan --nodes 24 --rack-size 8 --zipf 0.99 --writes 5% --records 10G --seeds 2";

#[test]
fn the_five_flags_give_the_ideal_speedup_with_no_server() {
    let flags = "--nodes 512 --rack-size 16 --zipf 0.99 --writes 0 --records 250M";
    let plan = Shell::new().json(&format!("plan {flags}"));
    assert!((plan["ideal_speedup"].as_f64().unwrap() / 9.9 - 1.0).abs() < 0.15, "{plan}");
    assert_eq!(plan["outcomes"].as_array().unwrap().len(), 6);
    assert_eq!(plan["scenario"]["records"], 250_000_000);
}

#[test]
fn the_table_says_which_times_are_assumed_and_the_plot_has_every_curve() {
    let shell = Shell::new();
    let text = shell.ok(&format!("{SMALL} --local-read 0.5us --write 2µs --plot p99.svg"));
    for part in
        ["0.5 µs (given)", "0.84 µs (assumed", "2 µs (given)", "10,000,000,000", "5% writes"]
    {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
    let plot = std::fs::read_to_string(shell.path("p99.svg")).unwrap();
    for name in ["no pooling", "static", "adaptive"] {
        assert_eq!(
            text.lines().filter(|line| line.starts_with(name) && line.contains('%')).count(),
            2
        );
        assert_eq!(plot.matches(name).count(), 2);
    }
    assert!(shell.fails(1, &format!("{SMALL} --plot nowhere/p99.svg")).contains("nowhere/p99.svg"));
}

#[test]
fn bad_flags_are_refused_before_any_node_is_measured() {
    let shell = Shell::new();
    for (flags, remedy) in [
        ("--nodes 8 --rack-size 16 --measure", "--rack-size must be from 1 to --nodes, 8"),
        ("--zipf -1", "--zipf must be from 0 to 10"),
        ("--writes 5", "0.05 or 5%"),
        ("--writes some", "0.05 or 5%"),
        ("--records 10B", "10G"),
        ("--local-read 5", "a number and a unit"),
        ("--p99 20us", "raise --p99"),
    ] {
        let error = shell.fails(2, &format!("plan {flags}"));
        assert!(error.contains(remedy), "{flags}: {error}");
    }
    assert!(shell.fails(1, "plan --measure").contains("tenon serve"));
}

#[test]
fn service_times_are_measured_from_a_node_which_keeps_no_trace() {
    let mut shell = Shell::new();
    shell.serve("--durability off");
    let plan = shell.json(&format!("{SMALL} --measure --remote-read 3us --p99 1s"));
    let origins = json!({ "local_read": "measured", "remote_read": "given", "write": "measured" });
    assert_eq!(plan["service_origins"], origins);
    let times = &plan["scenario"]["service_us"];
    assert_eq!(times["remote_read"], 3.0);
    assert!(times["local_read"] != 5.0 && times["local_read"] != times["write"], "{times}");
    assert!(!shell.ok("tenant list").contains("bench"));

    let as_tenant = format!("{SMALL} --measure --url {}", shell.url("default"));
    assert!(shell.fails(1, &as_tenant).contains("admin.url"));
}
