"""What the server under test has, found by asking it."""

from functools import cached_property

from .server import VERSION, Server


class Features:
    """`HAS["hexpire"]` for a command, `HAS["cluster|migration"]` for a subcommand, or a property."""

    @cached_property
    def stock(self) -> tuple[set[str], dict[str, str]]:
        with Server(module=False) as server:
            return {name.lower() for name in server.root("COMMAND LIST")}, server.root.map(
                "CONFIG GET * prefetch-batch-max-size"
            )

    def __getitem__(self, name: str) -> bool:
        return bool(getattr(self, name)) if name in vars(Features) else name in self.stock[0]

    def setting(self, name: str) -> bool:
        return name in self.stock[1]

    @cached_property
    def callers(self) -> bool:
        """A command filter can tell who is calling."""
        with Server() as server:
            return server.root.info("ns")["ns_path"] == "filter"

    @cached_property
    def lookahead(self) -> bool:
        """The module knows where this release keeps its queued commands."""
        with Server() as server:
            return server.root.info("ns")["ns_lookahead"] != "unsupported"

    @cached_property
    def group_claims(self) -> bool:
        """`XREADGROUP` takes `CLAIM`."""
        with Server(module=False) as server:
            return server.root.error("XREADGROUP GROUP g c CLAIM 1 STREAMS s >").startswith("NOGROUP")

    @property
    def sound_threads(self) -> bool:
        """Valkey 9 with I/O threads loses parts of its replies to pipelines, with no module loaded too."""
        return VERSION not in ((9, 0), (9, 1))

    @property
    def io_threads(self) -> bool:
        """Working I/O threads that parse commands, which came with prefetching."""
        return self.sound_threads and self.setting("prefetch-batch-max-size")

    @property
    def atomic_migration(self) -> bool:
        return self["cluster|migration"] or self["cluster|migrateslots"]


HAS = Features()
