"""A load test of a flash sale, beside live orders, on the production server.

Usage: app.py PORT. Needs Redis 7.2 or later, or Valkey.
"""

import json
import sys
from typing import Any

import redis
from flask import Flask, request

# The shop's own script knows nothing of load tests.
BUY = """
if tonumber(redis.call('GET', KEYS[1])) < 1 then return -1 end
redis.call('HSET', 'order:' .. ARGV[1], 'invoice', string.rep('x', 20000))
return redis.call('DECR', KEYS[1])
"""


def create_app(production: redis.Redis, shadow: redis.Redis) -> Flask:
    app = Flask(__name__)
    buy = production.register_script(BUY)

    @app.post("/orders/<order>")
    def place(order: str) -> Any:
        # All that the application does for a load test: a second pool, chosen by a header.
        pool = shadow if request.headers.get("X-Shadow-Test") == "true" else production
        try:
            return {"left": buy(keys=["stock:phone"], args=[order], client=pool)}
        except redis.ResponseError:
            return {}, 503

    return app


def main(port: int) -> None:
    production = redis.Redis(host="127.0.0.1", port=port, protocol=3, decode_responses=True)

    def loadtest(line: str) -> Any:
        return production.execute_command("NS.LOADTEST", *line.split())  # type: ignore[no-untyped-call]

    production.set("stock:phone", 100_000)
    # The run reads production's stock, and changes only its own copy.
    run = loadtest("START flash-sale TTL 600 READTHROUGH stock:*")
    shadow = redis.Redis(
        host="127.0.0.1", port=port, username=run["username"], password=run["password"], decode_responses=True
    )
    http = create_app(production, shadow).test_client()
    alerts = shadow.pubsub(ignore_subscribe_messages=True)
    alerts.subscribe("__ns__:alerts")

    # The load generator runs until the alert, with a real customer now and then.
    for number in range(100_000):
        http.post(f"/orders/{number}", headers={"X-Shadow-Test": "true"})
        if number < 500 and number % 50 == 0:
            http.post(f"/orders/{number}")
        if alert := alerts.get_message():
            print("alert:", json.loads(alert["data"])["state"], "- the generator pauses")
            break

    print("a real order at the watermark:", http.post("/orders/late").status_code)
    print("test stock has gone down:", int(str(shadow.get("stock:phone"))) < 99_900)
    report = loadtest("STOP flash-sale")
    print("the run's report:", ", ".join(report))
    print("test keys after the stop:", len(list(production.scan_iter("shadow:*"))))
    orders = len(list(production.scan_iter("order:*")))
    stock = str(production.get("stock:phone"))
    print(f"production: {orders} orders, stock {stock}, {report['evictions']} evicted")


if __name__ == "__main__":
    main(int(sys.argv[1]))
