//! An application on redis-rs.

use std::collections::BTreeSet;
use std::time::Duration;

use redis::{Commands, Connection, RedisResult, cmd, pipe};

use crate::{BANK, Door};

fn connect(door: &Door) -> RedisResult<Connection> {
    let url = format!("redis://:{}@127.0.0.1:{}", door.password, door.port);
    let connection = redis::Client::open(url)?.get_connection()?;
    // Only so that a hang fails.
    let patience = Some(Duration::from_secs(120));
    connection.set_read_timeout(patience).and(connection.set_write_timeout(patience))?;
    Ok(connection)
}

#[test]
fn redis_rs_stores_expires_and_scans_strings() -> RedisResult<()> {
    let door = Door::open();
    let client = &mut connect(&door)?;
    let () = client.set_ex("greeting", b"\0\xff", 3600)?;
    assert_eq!(client.mget(&["greeting", "absent"]), Ok((vec![0u8, 255], None::<String>)));
    assert!((3000..=3600).contains(&client.ttl::<_, i64>("greeting")?));
    assert_eq!(client.incr("visits", 41), Ok(41));
    assert_eq!(client.expire_at("visits", 1), Ok(true));
    assert_eq!(client.exists("visits"), Ok(false));

    let users: Vec<_> = (0..500).map(|n| (format!("user:{n}"), n)).collect();
    let () = client.mset(&users)?;
    let found = client.scan_match("user:*")?.collect::<RedisResult<BTreeSet<String>>>()?;
    assert_eq!(found, users.into_iter().map(|(key, _)| key).collect());
    Ok(())
}

/// The client writes all of it before it reads, and each way it outgrows the sockets' buffers.
#[test]
fn redis_rs_gets_every_reply_to_a_large_pipeline() -> RedisResult<()> {
    let (door, mut large) = (Door::open(), pipe());
    let values: Vec<_> = (0..20_000).map(|n| format!("{n:01000}")).collect();
    for value in &values {
        large.set("large", value).ignore().get("large");
    }
    assert!(large.query::<Vec<String>>(&mut connect(&door)?)? == values);
    Ok(())
}

#[test]
fn redis_rs_runs_a_transaction_again_when_its_watched_key_has_changed() -> RedisResult<()> {
    let door = Door::open();
    let (client, rival, mut seen) = (&mut connect(&door)?, &mut connect(&door)?, Vec::new());
    let () = client.set("stock", 10)?;
    let (left,): (u32,) = redis::transaction(client, &["stock"], |client, pipe| {
        let stock: u32 = client.get("stock")?;
        seen.push(stock);
        if stock == 10 {
            let () = rival.set("stock", 5)?;
        }
        pipe.set("stock", stock - 1).ignore().get("stock").query(client)
    })?;
    assert_eq!((seen, left), (vec![10, 5], 4));
    Ok(())
}

#[test]
fn redis_rs_loads_and_calls_functions() -> RedisResult<()> {
    let door = Door::open();
    let client = &mut connect(&door)?;
    assert_eq!(cmd("FUNCTION").arg("LOAD").arg(BANK).query::<String>(client)?, "bank");
    let mut both = pipe();
    both.atomic().cmd("FCALL").arg(("bank.open", 1, "alice", 100));
    both.cmd("FCALL").arg(("bank.open", 1, "bob", 0)).exec(client)?;
    let mut transfer = |amount: u64| {
        cmd("FCALL").arg(("bank.transfer", 2, "alice", "bob", amount)).query::<u64>(client)
    };
    assert_eq!(transfer(25), Ok(75));
    assert_eq!(transfer(76).unwrap_err().detail(), Some("insufficient funds"));
    Ok(())
}
