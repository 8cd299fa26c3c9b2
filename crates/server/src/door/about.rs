//! The commands that describe the server. A tenant is shown its own figures only.

use std::time::{SystemTime, UNIX_EPOCH};

use tenon_protocol::{List, limits};
use tenon_resp::{Class, Command, Glob, Refusal, Verb, Writer};
use tenon_store::Table;
use tenon_store::engine::Turn;

use super::client::Door;
use super::records::{Outcome, is_word, leading};
use crate::Durability;
use crate::tenants::Grant;

/// The release of Redis whose commands these are. Clients decide by it what to send.
pub const REDIS_VERSION: &str = "7.2.4";

/// `INFO` counts the records of this many tables.
const SHOWN_TABLES: u32 = 16;

/// The most commands that one question may name, and the most bytes of patterns.
const MOST_NAMES: usize = 256;
const PATTERN_BYTES: usize = 2048;

pub fn apply(
    command @ Command { verb, name, mut args }: Command,
    (door, grant, turn): (&Door, &Grant, &Turn),
    reply: &mut Writer,
) -> Outcome {
    if args.count() > MOST_NAMES {
        return Err(Refusal::arity(verb.spec().name));
    }
    let all = args;
    match (verb, args.next()) {
        (Verb::Ping, None) => reply.status("PONG"),
        (Verb::Ping, _) if args.next().is_some() => return Err(Refusal::arity("ping")),
        (Verb::Ping | Verb::Echo, _) => reply.bytes(leading::<1>(all)[0]),
        (Verb::ReadOnly | Verb::ReadWrite, _) => reply.ok(),
        (Verb::Time, _) => {
            let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
            reply.array(2);
            [now.as_secs(), now.subsec_micros().into()]
                .iter()
                .for_each(|it| reply.bytes(it.to_string()));
        }
        (Verb::Info, _) => reply.text(&info(all, door, grant, turn)),
        (Verb::ConfigGet, _) => config(args, door, grant, reply)?,
        (
            Verb::ClusterSlots
            | Verb::ClusterShards
            | Verb::ClusterNodes
            | Verb::ClusterInfo
            | Verb::ClusterMyId
            | Verb::ClusterKeySlot,
            _,
        ) => super::cluster::apply(command, (door.node.as_ref(), grant.tenant.id()), reply)?,
        (Verb::CommandCount, _) => reply.integer(commands(List::default()).len() as i64),
        (Verb::Command | Verb::CommandInfo, _) => {
            let commands = commands(args);
            reply.array(commands.len());
            for command in commands {
                match command {
                    Some(command) => describe(command, reply),
                    None => reply.optional(None),
                }
            }
        }
        (Verb::CommandDocs, _) => {
            let commands: Vec<_> = commands(args).into_iter().flatten().collect();
            reply.map(commands.len());
            for (name, verb) in commands {
                reply.bytes(name);
                reply.map(2);
                let usage = format!("{} {}", verb.spec().name.replace('|', " "), verb.spec().usage);
                ["summary", usage.trim_end(), "group", "generic"]
                    .iter()
                    .for_each(|it| reply.bytes(it));
            }
        }
        _ => {
            let lines: Vec<_> = Verb::family(name)
                .map(|(verb, own)| format!("{} {}", own.to_uppercase(), verb.spec().usage))
                .collect();
            reply.array(lines.len());
            lines.iter().for_each(|line| reply.status(line.trim_end()));
        }
    }
    Ok(())
}

fn info(wanted: List, door: &Door, grant: &Grant, turn: &Turn) -> String {
    let (usage, limit_bytes) =
        (grant.account.usage(&grant.name, &grant.extensions, false), grant.tenant.limit_bytes());
    let (version, uptime) = (env!("CARGO_PKG_VERSION"), door.started.elapsed().as_secs());
    let keyspace = || {
        let count = |table| grant.tenant.count(&(Table::new(table)..=Table::new(table)), turn);
        let counts = (0..SHOWN_TABLES).map(|table| (table, count(table))).filter(|it| it.1 > 0);
        counts.map(|(table, count)| format!("db{table}:keys={count} ")).collect()
    };
    let sections: [(_, &dyn Fn() -> String); 8] = [
        ("Server", &|| {
            format!(
                "redis_version:{REDIS_VERSION} server_name:tenon tenon_version:{version} redis_mode:{} uptime_in_seconds:{uptime} tenant:{}",
                door.mode(),
                usage.name
            )
        }),
        ("Clients", &|| {
            format!("connected_clients:{} running_calls:{}", usage.connections, usage.calls)
        }),
        ("Memory", &|| {
            format!(
                "used_memory:{} maxmemory:{} maxmemory_policy:noeviction",
                usage.stored_bytes,
                limit_bytes.unwrap_or(0)
            )
        }),
        ("Persistence", &|| {
            format!("loading:0 aof_enabled:{}", u8::from(door.durability != Durability::Off))
        }),
        ("Stats", &|| {
            format!(
                "total_commands_processed:{} throttled_commands:{} used_cpu_microseconds:{}",
                usage.requests, usage.throttled_requests, usage.cpu_time_us
            )
        }),
        ("Replication", &|| "role:master connected_slaves:0".to_owned()),
        ("Cluster", &|| format!("cluster_enabled:{}", u8::from(door.node.is_some()))),
        ("Keyspace", &keyspace),
    ];
    let is_wanted = |title| {
        let words = [title, "all", "default", "everything"];
        wanted.count() == 0 || { wanted }.any(|arg| words.iter().any(|word| is_word(arg, word)))
    };
    let sections = sections.iter().filter(|(title, _)| is_wanted(title)).map(|(title, fields)| {
        fields()
            .split_whitespace()
            .fold(format!("# {title}\r\n"), |text, field| text + field + "\r\n")
    });
    sections.collect::<Vec<_>>().join("\r\n")
}

fn config(patterns: List, door: &Door, grant: &Grant, reply: &mut Writer) -> Outcome {
    if patterns.as_bytes().len() > PATTERN_BYTES {
        return Err(Refusal::quoting(
            "LIMIT CONFIG GET takes ",
            PATTERN_BYTES.to_string().as_bytes(),
            " bytes of patterns",
        ));
    }
    let (has_log, syncs) = match door.durability {
        Durability::Sync => ("yes", "always"),
        Durability::Periodic => ("yes", "everysec"),
        Durability::Off => ("no", "no"),
    };
    let [stored_bytes, value_bytes, tables] =
        [grant.tenant.limit_bytes().unwrap_or(0), limits::VALUE_BYTES as u64, SHOWN_TABLES.into()]
            .map(|it| it.to_string());
    let mut settings = vec![
        ["save", ""],
        ["databases", &tables],
        ["appendonly", has_log],
        ["appendfsync", syncs],
        ["maxmemory", &stored_bytes],
        ["maxmemory-policy", "noeviction"],
        ["proto-max-bulk-len", &value_bytes],
    ];
    let globs =
        patterns.map(|it| Glob::new(&it.to_ascii_lowercase())).collect::<Outcome<Vec<_>>>()?;
    settings.retain(|[name, _]| globs.iter().any(|glob| glob.matches(name.as_bytes())));
    reply.map(settings.len());
    settings.as_flattened().iter().for_each(|it| reply.bytes(it));
    Ok(())
}

/// A command's name, and its verb or that of its first subcommand.
type Named = (&'static str, Verb);

/// Those with these names, or all.
fn commands(names: List) -> Vec<Option<Named>> {
    let mut all = Vec::<Named>::new();
    for verb in Verb::ALL.iter().filter(|verb| verb.spec().class != Class::Own) {
        let name = verb.spec().name.split('|').next().unwrap_or_default();
        all.extend(all.iter().all(|(known, _)| *known != name).then_some((name, *verb)));
    }
    match names.count() {
        0 => all.into_iter().map(Some).collect(),
        _ => names.map(|arg| all.iter().find(|(name, _)| is_word(arg, name)).copied()).collect(),
    }
}

/// Its name, arity, flags and the places of its keys, and four lists that are left empty.
fn describe((name, verb): Named, reply: &mut Writer) {
    let spec = verb.spec();
    let flags: &[_] = match (spec.class, verb) {
        (Class::Read, _) | (_, Verb::Keys | Verb::DbSize) => &["readonly"],
        (Class::Write | Class::Table, _) => &["write"],
        (_, Verb::FcallRo) => &["readonly", "movablekeys"],
        (Class::Call, _) => &["movablekeys"],
        _ => &[],
    };
    let keys = match spec.usage {
        "key..." => [1, -1, 1],
        "key newkey" => [1, 2, 1],
        usage if usage.ends_with("[key value]...") => [1, -1, 2],
        usage if usage.starts_with("key") => [1, 1, 1],
        _ => [0; 3],
    };
    reply.array(10);
    reply.bytes(name);
    reply.integer(match verb {
        Verb::Command => -1,
        _ if spec.name != name => -2,
        _ => spec.arity,
    });
    reply.set(flags.len());
    flags.iter().for_each(|flag| reply.status(flag));
    keys.into_iter().for_each(|place: i64| reply.integer(place));
    (0..4).for_each(|_| reply.set(0));
}
