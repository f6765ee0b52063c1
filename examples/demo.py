"""Runs each example on a server of its own, and checks what it prints against its `expected.txt`."""

import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from harness import HAS, Server

HERE = Path(__file__).parent

# For one pool that serves many tenants. Its user may touch nothing but their keys and test data.
POOL_CONFIG = ["ns.prefix-format t:%s:", "user web on >password +@all -@admin ~t:* ~shadow:* &*"]
POOL_TENANTS = ["NS.TENANT CREATE acme LOGIN no", "NS.TENANT CREATE globex LOGIN no"]


@dataclass
class Example:
    program: str
    # Lines of redis.conf, and then an operator's commands.
    config: list[str] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)
    runs_on_redis_7_0: bool = True


EXAMPLES = [
    Example("daily_active_users/app.py", POOL_CONFIG, POOL_TENANTS),
    Example("daily_active_users/app.js", POOL_CONFIG, POOL_TENANTS),
    Example("game_backend/app.py"),
    Example("flash_sale/app.py", ["maxmemory 40mb", "maxmemory-policy allkeys-lru"], runs_on_redis_7_0=False),
    Example("spring/tour.py", POOL_CONFIG, POOL_TENANTS, runs_on_redis_7_0=False),
]

for example in EXAMPLES:
    program = HERE / example.program
    print(f"\n# {example.program}", flush=True)
    if not (example.runs_on_redis_7_0 or HAS.callers):
        print("skipped: the server is too old")
        continue
    with Server(*example.config) as server:
        for command in example.commands:
            server.root(command)
        runner = "node" if program.suffix == ".js" else sys.executable
        output = subprocess.check_output([runner, str(program), str(server.port)], text=True, timeout=180)
    print(output, end="")
    if output != program.with_name("expected.txt").read_text():
        sys.exit(f"{example.program} printed something else than its expected.txt")
