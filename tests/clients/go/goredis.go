package main

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

func useGoRedis(ctx context.Context, url, tenant string) {
	client := redis.NewClient(must(redis.ParseURL(url)))
	listener := client.Subscribe(ctx, "news")
	expect[any](&redis.Subscription{Kind: "subscribe", Channel: "news", Count: 1}, must(listener.Receive(ctx)))
	must(client.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		pipe.Set(ctx, "k", tenant, 0)
		return pipe.RPush(ctx, "queue", tenant).Err()
	}))
	meet()

	expect(1, must(client.Publish(ctx, "news", tenant).Result()))
	expect([]string{"queue", tenant}, must(client.BLPop(ctx, time.Second, "none", "queue").Result()))
	expect(nil, client.Watch(ctx, func(tx *redis.Tx) error {
		_, err := tx.TxPipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.Append(ctx, "k", "!").Err() })
		return err
	}, "k"))
	expect(tenant+"!", must(redis.NewScript("return redis.call('GET', 'k')").Run(ctx, client, nil).Text()))
	expect([]string{"k"}, must(client.Keys(ctx, "*").Result()))
	meet()

	expect(nil, listener.Ping(ctx))
	must(client.Publish(ctx, "news", "end").Result())
	for _, payload := range []string{tenant, "end"} {
		expect(&redis.Message{Channel: "news", Payload: payload}, must(listener.ReceiveMessage(ctx)))
	}
	must(client.Set(ctx, "done", tenant, 0).Result())
}
