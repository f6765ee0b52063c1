"""Usage: celery_jobs.py URL TENANT. The worker is this file too, in a process of its own."""

import subprocess
import sys

from celery import Celery, chord
from redis import Redis
from together import meet

url, tenant, *role = sys.argv[1:]
app = Celery("jobs", broker=url, backend=url)


@app.task(name="work")
def work(owner, number):
    return f"{tenant} did {owner}'s {number}"


@app.task(name="count")
def count(results):
    return len(results)


if role:
    app.worker_main(["worker", "--pool=solo", f"--hostname=worker@{tenant}", "--without-mingle"])
    sys.exit()

worker = subprocess.Popen([sys.executable, *sys.argv, "worker"])
try:
    results = [work.delay(tenant, number) for number in range(10)]
    assert [result.get(timeout=30) for result in results] == [
        f"{tenant} did {tenant}'s {n}" for n in range(10)
    ]
    assert chord(work.s(tenant, number) for number in range(5))(count.s()).get(timeout=30) == 5
    meet()
    # The first waits for a slow machine, and the second for an answer that must not come.
    pong = {f"worker@{tenant}": {"ok": "pong"}}
    assert app.control.ping(timeout=30, limit=1) == [pong]
    assert app.control.ping(timeout=1) in ([pong], [])
    meet()
finally:
    worker.kill()
Redis.from_url(url).set("done", tenant)
