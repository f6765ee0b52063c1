"""Real servers for tests, examples and benchmarks, and a client that reads like redis-cli."""

from .client import Client, Error, encode
from .cluster import Cluster
from .features import HAS
from .server import LIBRARY, SERVER, VERSION, Server, StartError, free_port, wait_until

__all__ = [
    "HAS",
    "LIBRARY",
    "SERVER",
    "VERSION",
    "Client",
    "Cluster",
    "Error",
    "Server",
    "StartError",
    "encode",
    "free_port",
    "wait_until",
]
