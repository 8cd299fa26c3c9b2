// Uses go-redis as an application does: go-redis PORT PASSWORD BANK_LIBRARY.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"reflect"
	"time"

	"github.com/redis/go-redis/v9"
)

var ctx = context.Background()

func equal(got, want any) {
	if !reflect.DeepEqual(got, want) {
		log.Panicf("got %#v, want %#v", got, want)
	}
}

func must[T any](command interface{ Result() (T, error) }) T {
	value, err := command.Result()
	equal(err, nil)
	return value
}

func strings(client *redis.Client) {
	must(client.Set(ctx, "greeting", "hello\x00\xff", 0))
	equal(must(client.SetNX(ctx, "greeting", "other", time.Hour)), false)
	equal(must(client.MGet(ctx, "greeting", "absent")), []any{"hello\x00\xff", nil})
	equal(client.Get(ctx, "absent").Err(), redis.Nil)
	equal(must(client.IncrBy(ctx, "visits", 41)), int64(41))
	equal(redis.HasErrorPrefix(client.Incr(ctx, "greeting").Err(), "value is not an integer"), true)
	equal(must(client.Del(ctx, "greeting", "visits", "absent")), int64(2))
}

func expiry(client *redis.Client) {
	must(client.Set(ctx, "session", "x", time.Hour))
	equal(must(client.TTL(ctx, "session")).Round(time.Hour), time.Hour)
	equal(must(client.Persist(ctx, "session")), true)
	equal(must(client.ExpireAt(ctx, "session", time.Unix(1, 0))), true)
	equal(must(client.Exists(ctx, "session")), int64(0))
}

// The client writes all of it before it reads, and each way it outgrows the sockets' buffers.
func pipelines(client *redis.Client) {
	value := func(n int) string { return fmt.Sprintf("%01000d", n) }
	large := client.Pipeline()
	reads := make([]*redis.StringCmd, 20_000)
	for n := range reads {
		large.Set(ctx, "large", value(n), 0)
		reads[n] = large.Get(ctx, "large")
	}
	_, err := large.Exec(ctx)
	equal(err, nil)
	for n, read := range reads {
		equal(must(read), value(n))
	}
}

func transactions(client *redis.Client) {
	sell := func(meanwhile func()) error {
		return client.Watch(ctx, func(tx *redis.Tx) error {
			meanwhile()
			_, err := tx.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
				return pipe.Decr(ctx, "stock").Err()
			})
			return err
		}, "stock")
	}
	equal(sell(func() { must(client.Set(ctx, "stock", 5, 0)) }), redis.TxFailedErr)
	equal(sell(func() {}), nil)
	equal(must(client.Get(ctx, "stock")), "4")
}

func scans(client *redis.Client) {
	users, found := map[string]any{}, map[string]any{}
	for n := range 500 {
		users[fmt.Sprint("user:", n)] = "x"
	}
	must(client.MSet(ctx, users))
	keys := client.Scan(ctx, 0, "user:*", 0).Iterator()
	for keys.Next(ctx) {
		found[keys.Val()] = "x"
	}
	equal(keys.Err(), nil)
	equal(found, users)
}

func functions(client *redis.Client, library string) {
	equal(must(client.FunctionLoad(ctx, library)), "bank")
	listed := must(client.FunctionList(ctx, redis.FunctionListQuery{WithCode: true}))
	equal([]any{len(listed), listed[0].Name, len(listed[0].Functions)}, []any{1, "bank", 4})
	must(client.FCall(ctx, "bank.open", []string{"alice"}, 100))
	must(client.FCall(ctx, "bank.open", []string{"bob"}, 0))
	both := []string{"alice", "bob"}
	equal(must(client.FCall(ctx, "bank.transfer", both, 25)), int64(75))
	equal(fmt.Sprint(client.FCall(ctx, "bank.transfer", both, 76).Err()), "ERR insufficient funds")
	equal(must(client.FCallRO(ctx, "bank.total", both)), int64(100))
}

func main() {
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:" + os.Args[1], Password: os.Args[2]})
	equal(must(client.Ping(ctx)), "PONG")
	strings(client)
	expiry(client)
	pipelines(client)
	transactions(client)
	scans(client)
	functions(client, os.Args[3])
	equal(client.Close(), nil)
	fmt.Println("done")
}
