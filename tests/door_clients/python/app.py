"""Uses redis-py as an application does: app.py PORT PASSWORD BANK_LIBRARY."""

import sys
from unittest import TestCase

import redis

check = TestCase()


def strings(client):
    check.assertTrue(client.set("greeting", "hello"))
    check.assertIsNone(client.set("greeting", "other", nx=True))
    check.assertEqual(client.append("greeting", b"\x00\xff"), 7)
    check.assertEqual(client.mget("greeting", "absent"), [b"hello\x00\xff", None])
    check.assertEqual(client.incr("visits", 41), 41)
    check.assertEqual(client.incrbyfloat("visits", 0.5), 41.5)
    with check.assertRaisesRegex(redis.ResponseError, "not an integer"):
        client.incr("greeting")
    check.assertEqual(client.delete("greeting", "visits", "absent"), 2)


def expiry(client):
    client.set("session", "x", ex=3600)
    check.assertAlmostEqual(client.ttl("session"), 3600, delta=600)
    check.assertTrue(client.persist("session"))
    check.assertEqual(client.ttl("session"), -1)
    check.assertTrue(client.expireat("session", 1))
    check.assertIsNone(client.get("session"))


def pipelines(client):
    replies = client.pipeline().set("n", 1).incr("n").get("n").execute()
    check.assertEqual(replies, [True, 2, b"2"])

    # The client writes all of it before it reads, and each way it outgrows the sockets' buffers.
    values = [b"%01000d" % n for n in range(20_000)]
    large = client.pipeline(transaction=False)
    for value in values:
        large.set("large", value).get("large")
    check.assertTrue(large.execute()[1::2] == values)


def transactions(client):
    client.set("stock", 10)
    seen = []

    def sell(pipe):
        seen.append(int(pipe.get("stock")))
        if len(seen) == 1:
            client.set("stock", 5)
        pipe.multi()
        pipe.set("stock", seen[-1] - 1)

    client.transaction(sell, "stock")
    check.assertEqual((seen, client.get("stock")), ([10, 5], b"4"))


def scans(client):
    users = {b"user:%d" % n: n for n in range(500)}
    client.mset(users)
    check.assertEqual(set(client.scan_iter("user:*")), set(users))


def functions(client, library):
    check.assertIn(client.function_load(library), ("bank", b"bank"))
    check.assertIn("transfer", str(client.function_list()))
    client.fcall("bank.open", 1, "alice", 100)
    client.fcall("bank.open", 1, "bob", 0)
    check.assertEqual(client.fcall("bank.transfer", 2, "alice", "bob", 25), 75)
    with check.assertRaisesRegex(redis.ResponseError, "^insufficient funds$"):
        client.fcall("bank.transfer", 2, "alice", "bob", 76)
    check.assertEqual(client.fcall_ro("bank.balance", 1, "bob"), 25)
    check.assertTrue(client.function_delete("bank"))


def main(port, password, library):
    with redis.Redis(host="127.0.0.1", port=int(port), password=password) as client:
        check.assertTrue(client.ping())
        check.assertEqual(client.info()["loading"], 0)
        for use in (strings, expiry, pipelines, transactions, scans):
            use(client)
        functions(client, library)
    print("done")


if __name__ == "__main__":
    main(*sys.argv[1:])
