// Uses ioredis as an application does: app.js PORT PASSWORD BANK_LIBRARY.

const { deepEqual, equal, match, ok, rejects } = require("node:assert/strict");
const Redis = require("ioredis");

async function strings(client) {
  const bytes = Buffer.from([0, 255, 13, 10]);
  equal(await client.set("greeting", bytes), "OK");
  equal(await client.set("greeting", "other", "NX"), null);
  deepEqual(await client.mgetBuffer("greeting", "absent"), [bytes, null]);
  equal(await client.incrby("visits", 41), 41);
  await rejects(client.incr("greeting"), /not an integer/);
  equal(await client.del("greeting", "visits", "absent"), 2);
}

async function expiry(client) {
  await client.set("session", "x", "EX", 3600);
  ok(Math.abs((await client.ttl("session")) - 3600) < 600);
  equal(await client.persist("session"), 1);
  equal(await client.expireat("session", 1), 1);
  equal(await client.get("session"), null);
}

async function pipelines(client) {
  const values = Array.from({ length: 20_000 }, (_, n) => `${n}`.padStart(1000, "0"));
  const large = client.pipeline();
  for (const value of values) {
    large.set("large", value).get("large");
  }
  const replies = await large.exec();
  ok(values.every((value, n) => replies[2 * n][1] === "OK" && replies[2 * n + 1][1] === value));
}

async function transactions(client) {
  const rival = client.duplicate();
  await client.watch("stock");
  await rival.set("stock", 5);
  equal(await client.multi().set("stock", 9).exec(), null);
  await client.watch("stock");
  deepEqual(await client.multi().decr("stock").get("stock").exec(), [
    [null, 4],
    [null, "4"],
  ]);
  await rival.quit();
}

async function scans(client) {
  const users = Array.from({ length: 500 }, (_, n) => `user:${n}`);
  await Promise.all(users.map((user) => client.set(user, "x")));
  const pages = await client.scanStream({ match: "user:*" }).toArray();
  deepEqual(new Set(pages.flat()), new Set(users));
}

async function functions(client, library) {
  equal(await client.function("LOAD", library), "bank");
  match(JSON.stringify(await client.function("LIST")), /transfer/);
  equal(await client.fcall("bank.open", 1, "alice", 100), "OK");
  equal(await client.fcall("bank.open", 1, "bob", 0), "OK");
  equal(await client.fcall("bank.transfer", 2, "alice", "bob", 25), 75);
  await rejects(client.fcall("bank.transfer", 2, "alice", "bob", 76), /ERR insufficient funds$/);
  equal(await client.fcall_ro("bank.balance", 1, "bob"), 25);
}

async function main(port, password, library) {
  const client = new Redis({ host: "127.0.0.1", port: Number(port), password });
  // Otherwise it would connect again, and hide what went wrong.
  client.on("error", (error) => {
    throw error;
  });
  for (const use of [strings, expiry, pipelines, transactions, scans]) {
    await use(client);
  }
  await functions(client, library);
  equal(await client.quit(), "OK");
  console.log("done");
}

main(...process.argv.slice(2));
