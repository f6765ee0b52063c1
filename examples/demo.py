"""Runs each example on a server of its own, and checks what it prints against its `expected.txt`."""

import subprocess
import sys
from pathlib import Path

from harness import VERSION, Server

HERE = Path(__file__).parent

# Each example with the lines that it needs in redis.conf, and the oldest server that it runs on.
EXAMPLES = [
    ("daily_active_users/app.py", ["ns.prefix-format t:%s:"], (7, 0)),
    ("daily_active_users/app.js", ["ns.prefix-format t:%s:"], (7, 0)),
    ("game_backend/app.py", [], (7, 0)),
    ("flash_sale/app.py", ["maxmemory 40mb", "maxmemory-policy allkeys-lru"], (7, 2)),
]

for name, config, oldest in EXAMPLES:
    print(f"\n# {name}")
    if oldest > VERSION:
        print("skipped: the server is too old")
        continue
    with Server(*config) as server:
        runner = "node" if name.endswith(".js") else sys.executable
        output = subprocess.check_output([runner, str(HERE / name), str(server.port)], text=True, timeout=120)
    print(output, end="")
    if output != (HERE / name).with_name("expected.txt").read_text():
        sys.exit(f"{name} printed something else than its expected.txt")
