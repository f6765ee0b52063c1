"""Usage: django_channels.py URL TENANT. Two layers stand for two processes of one site."""

import asyncio
import sys

from channels_redis.pubsub import RedisPubSubChannelLayer
from redis import Redis
from together import meet

from harness import wait_until

url, tenant = sys.argv[1:]
client = Redis.from_url(url)


async def main():
    consumer, producer = RedisPubSubChannelLayer(hosts=[url]), RedisPubSubChannelLayer(hosts=[url])
    channel = await consumer.new_channel()
    await consumer.group_add("lobby", channel)
    wait_until(lambda: len(client.pubsub_channels()) == 2)
    meet()

    await producer.group_send("lobby", {"type": "chat", "text": tenant})
    meet()

    await producer.send(channel, {"type": "end"})
    heard = [await asyncio.wait_for(consumer.receive(channel), 30) for _ in range(2)]
    assert heard == [{"type": "chat", "text": tenant}, {"type": "end"}]
    await consumer.flush(), await producer.flush()


asyncio.run(main())
client.set("done", tenant)
