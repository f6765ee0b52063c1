"""Usage: rq_jobs.py URL TENANT"""

import sys

from redis import Redis
from rq import Queue, Worker

url, tenant = sys.argv[1:]
connection = Redis.from_url(url)
queue = Queue("work", connection=connection)
jobs = [queue.enqueue("operator.add", tenant, str(number), job_id=f"job-{number}") for number in range(10)]
last = queue.enqueue("operator.add", tenant, "last", depends_on=jobs[-1])
Worker([queue], connection=connection, name="worker").work(burst=True)

assert [job.return_value() for job in [*jobs, last]] == [f"{tenant}{n}" for n in [*range(10), "last"]]
assert queue.finished_job_registry.count == 11
connection.set("done", tenant)
