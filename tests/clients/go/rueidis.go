package main

import (
	"context"
	"time"

	"github.com/redis/rueidis"
)

// Its cache is on by default: OPTIN tracking, with each read and its PTTL in a transaction.
func useRueidis(ctx context.Context, url, tenant string) {
	client := must(rueidis.NewClient(must(rueidis.ParseURL(url))))
	set := func(key, value string) {
		expect(nil, client.Do(ctx, client.B().Set().Key(key).Value(value).Build()).Error())
	}
	read := func() rueidis.RedisResult {
		return client.DoCache(ctx, client.B().Get().Key("k").Cache(), time.Hour)
	}

	heard := make(chan rueidis.PubSubMessage, 8)
	listener, _ := client.Dedicate()
	listener.SetPubSubHooks(rueidis.PubSubHooks{OnMessage: func(message rueidis.PubSubMessage) { heard <- message }})
	expect(nil, listener.Do(ctx, listener.B().Subscribe().Channel("news").Build()).Error())
	set("k", tenant)
	expect(tenant, must(read().ToString()))
	meet()

	expect(true, read().IsCacheHit())
	expect(1, must(client.Do(ctx, client.B().Publish().Channel("news").Message(tenant).Build()).AsInt64()))
	expect(rueidis.PubSubMessage{Channel: "news", Message: tenant}, <-heard)
	meet()

	set("k", tenant+" again")
	for must(read().ToString()) == tenant {
		expect(nil, ctx.Err())
		time.Sleep(10 * time.Millisecond)
	}
	expect(tenant+" again", must(read().ToString()))
	expect(0, len(heard))
	set("done", tenant)
}
