"""Runs three primaries and three replicas with the module, on loopback, until Ctrl-C."""

import contextlib
import signal
import sys

from harness import Cluster
from harness.cluster import CLI

signal.signal(signal.SIGTERM, lambda *_: sys.exit())
with Cluster("cluster-node-timeout 5000", replicas=True) as cluster, contextlib.suppress(KeyboardInterrupt):
    print(
        f"""
Primaries are on ports {[node.port for node in cluster.primaries]}.
Replicas are on ports {[node.port for node in cluster.replicas]}.
Ctrl-C stops them all. In another terminal:

  {CLI} -c -p {cluster.nodes[0].port} NS.TENANT CREATE acme
  {CLI} -c -p {cluster.nodes[0].port} --user acme --askpass

  SET foo bar
  NS.WHOAMI
""",
        flush=True,
    )
    signal.pause()
