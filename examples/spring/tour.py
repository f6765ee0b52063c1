"""Starts the shop, and sends it the requests of two tenants and of a load test.

Usage: tour.py PORT, after `mvn package`.
"""

import contextlib
import http.client
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from harness import Client, free_port, wait_until

JAR = Path(__file__).parent / "target/shop.jar"
ACME, GLOBEX = {"X-Tenant": "acme"}, {"X-Tenant": "globex"}
TEST = {**ACME, "X-Load-Test": "rehearsal"}


class Shop:
    def __init__(self) -> None:
        self.port = free_port()

    def __call__(self, request: str, headers: dict[str, str]) -> str:
        method, path = request.split()
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, headers=headers)
            response = connection.getresponse()
            return response.read().decode() if response.status == 200 else f"HTTP {response.status}"

    @contextlib.contextmanager
    def running(self, url: str) -> Iterator[None]:
        options = [f"--server.port={self.port}", f"--spring.data.redis.url={url}"]
        process = subprocess.Popen(
            ["java", "-XX:TieredStopAtLevel=1", "-jar", JAR, *options], stdout=sys.stderr
        )

        def listens() -> bool:
            assert process.poll() is None, "the shop did not start"
            with contextlib.suppress(ConnectionError):
                return bool(self("GET /", {}))
            return False

        try:
            wait_until(listens, 90)
            yield
        finally:
            process.kill()
            process.wait()


def tenants(shop: Shop) -> None:
    for tenant, user in (ACME, 1), (ACME, 7), (ACME, 7), (GLOBEX, 1):
        shop(f"POST /days/2027-01-02/users/{user}", tenant)
    for tenant, stock in (ACME, 10), (GLOBEX, 1):
        shop(f"PUT /stock/phone/{stock}", tenant)
        print(
            f"{tenant['X-Tenant']}: {shop('GET /days/2027-01-02/users', tenant)} active,",
            f"quotes {[shop('GET /quotes/phone', tenant) for _ in range(2)]},",
            f"left after each order {[shop('POST /orders/phone', tenant) for _ in range(2)]}",
        )
    wait_until(lambda: [shop("GET /shipments", tenant) for tenant in (ACME, GLOBEX)] == ["2", "1"])
    print("without a tenant:", shop("GET /shipments", {}))


def load_test(shop: Shop, operator: Client) -> None:
    operator("NS.LOADTEST START rehearsal READTHROUGH stock:*")
    print("load test: left after each order", [shop("POST /orders/phone", TEST) for _ in range(3)])
    wait_until(lambda: shop("GET /shipments", TEST) == "3")
    print(
        "shipped by @Async:",
        shop("GET /shipments", TEST),
        "in the run,",
        shop("GET /shipments", ACME),
        "for acme",
    )
    operator("NS.LOADTEST STOP rehearsal")
    print("acme's next real order leaves", shop("POST /orders/phone", ACME))


def main(port: int) -> None:
    shop, operator = Shop(), Client(port)
    with shop.running(f"redis://web:password@127.0.0.1:{port}"):
        tenants(shop)
        load_test(shop, operator)
    print("stored:", *sorted(operator("KEYS *")), sep="\n  ")


if __name__ == "__main__":
    main(int(sys.argv[1]))
