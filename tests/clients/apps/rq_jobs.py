"""Usage: rq_jobs.py URL TENANT. The worker is the rq command."""

import subprocess
import sys

from redis import Redis
from rq import Queue
from rq.command import send_stop_job_command
from together import meet

from harness import wait_until

SLOW_JOB = "import rq, time; rq.get_current_job().connection.set('running', 1); time.sleep(60)"

url, tenant = sys.argv[1:]
connection = Redis.from_url(url)
queue = Queue("work", connection=connection)
jobs = [queue.enqueue("operator.add", tenant, str(number), job_id=f"job-{number}") for number in range(10)]
last = queue.enqueue("operator.add", tenant, "last", depends_on=jobs[-1])

worker = subprocess.Popen(
    [sys.executable, "-m", "rq.cli", "worker", "--url", url, "--name", "worker", "work"]
)
try:
    wait_until(lambda: queue.finished_job_registry.count == 11, 60)
    assert [job.return_value() for job in [*jobs, last]] == [f"{tenant}{n}" for n in [*range(10), "last"]]

    slow = queue.enqueue("builtins.exec", SLOW_JOB, job_id="slow")
    wait_until(lambda: connection.get("running"))
    meet()
    # The two workers and their jobs have the same names. One tenant stops its job while the other looks on.
    for turn in "ab":
        if turn == tenant:
            assert slow.get_status() == "started"
            send_stop_job_command(connection, "slow")
            wait_until(lambda: slow.get_status() == "stopped")
        meet()
finally:
    worker.kill()
connection.set("done", tenant)
