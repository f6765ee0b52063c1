"""Usage: celery_jobs.py URL TENANT PREFIX. The worker is this file too, in a process of its own."""

import subprocess
import sys

from celery import Celery, chord
from redis import Redis

url, tenant, prefix, *role = sys.argv[1:]
app = Celery("jobs", broker=url, backend=url)
# Celery hears of results and of its workers on channels, so it has to know their stored names.
app.conf.broker_transport_options = app.conf.result_backend_transport_options = {"global_keyprefix": prefix}


@app.task(name="work")
def work(owner, number):
    return f"{tenant} did {owner}'s {number}"


@app.task(name="count")
def count(results):
    return len(results)


if role:
    app.worker_main(["worker", "--pool=solo", "--hostname=worker", "--without-mingle"])
    sys.exit()

worker = subprocess.Popen([sys.executable, *sys.argv, "worker"])
try:
    results = [work.delay(tenant, number) for number in range(10)]
    assert [result.get(timeout=30) for result in results] == [
        f"{tenant} did {tenant}'s {n}" for n in range(10)
    ]
    assert chord(work.s(tenant, number) for number in range(5))(count.s()).get(timeout=30) == 5
    assert len(app.control.ping(timeout=2)) == 1
finally:
    worker.kill()
Redis.from_url(url).set("done", tenant)
