"""A backend that many game studios share: each registers, gets a secret once, and sees only its own.

Usage: app.py PORT. It plays two studios against itself; `create_app` is the service.
"""

import sys
from typing import Any

import redis
from flask import Flask, abort, request


def create_app(port: int) -> Flask:
    app = Flask(__name__)
    client = redis.Redis(host="127.0.0.1", port=port, protocol=3, decode_responses=True)

    def call(*command: str | int) -> Any:
        return client.execute_command(*command)  # type: ignore[no-untyped-call]

    def as_studio(*command: str | int) -> Any:
        studio = call("NS.TENANT", "RESOLVE", request.headers.get("Authorization", "")) or abort(401)
        return call("NS.AS", studio["tenant_id"], *command)

    @app.post("/studios")
    def register() -> Any:
        # The limit is for the studio's address, not for this backend's.
        origin = request.remote_addr or abort(400)
        try:
            return call(
                "NS.TENANT", "REGISTER", request.get_json()["name"], "FROM", origin, "LOGIN", "no"
            ), 201
        except redis.ResponseError as error:
            abort(429 if "rate limit" in str(error) else 400)

    @app.put("/scores/<player>/<int:score>")
    def submit(player: str, score: int) -> Any:
        return {"added": as_studio("ZADD", "leaderboard", "GT", score, player)}

    @app.get("/leaderboard")
    def leaderboard() -> Any:
        return as_studio("ZRANGE", "leaderboard", 0, 9, "REV")

    @app.put("/friends/<player>/<friend>")
    def befriend(player: str, friend: str) -> Any:
        return {"added": as_studio("SADD", f"friends:{player}", friend)}

    @app.get("/friends/<player>")
    def friends(player: str) -> Any:
        return sorted(as_studio("SMEMBERS", f"friends:{player}"))

    return app


def main(port: int) -> None:
    http = create_app(port).test_client()
    studios = {name: http.post("/studios", json={"name": name}).get_json() for name in ("Moon", "Fjord")}
    logins = {name: {"Authorization": f"Bearer {studio['app_secret']}"} for name, studio in studios.items()}
    for name, path in [
        ("Moon", "/scores/ann/50"),
        ("Moon", "/scores/bo/70"),
        ("Moon", "/friends/ann/bo"),
        ("Fjord", "/scores/ann/10"),
        ("Fjord", "/friends/ann/cy"),
    ]:
        http.put(path, headers=logins[name])
    for name, login in logins.items():
        board, friends = (
            http.get(path, headers=login).get_json() for path in ("/leaderboard", "/friends/ann")
        )
        print(f"{name} is {studios[name]['tenant_id']}: leaderboard {board}, ann's friends {friends}")
    print("wrong secret:", http.get("/leaderboard", headers={"Authorization": "Bearer sk_0"}).status_code)
    print("more registrations:", [http.post("/studios", json={"name": "Spam"}).status_code for _ in range(4)])


if __name__ == "__main__":
    main(int(sys.argv[1]))
