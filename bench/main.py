"""Compares the module with a stock server and its peers. docs/performance.md has the method."""

import argparse
from pathlib import Path

import cache
import channels
import commands
import cpu
import listing
import processes
import runs
import scenarios
import transfers
from harness import SERVER, VERSION

PARTS = {
    part.__name__: part.run_all
    for part in (scenarios, listing, channels, cache, runs, cpu, transfers, processes)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--full", action="store_true", help="all peers, workloads and sizes: about ten minutes"
    )
    parser.add_argument("--only", nargs="+", default=[], metavar="WORKLOAD", help="these workloads alone")
    parser.add_argument("--repeat", type=int, default=1, metavar="N", help="the mean of N sets of servers")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the core commands as a chart")
    parser.add_argument("--part", nargs="+", choices=["commands", *PARTS], help="these parts alone")
    options = parser.parse_args()

    server = "{} {}.{}".format("Valkey" if "valkey" in Path(SERVER).name else "Redis", *VERSION)
    print(f"{server}. Speed as a share of a stock server, by server CPU time for each operation.")
    parts = options.part or ["commands", *([] if options.only else PARTS)]
    shares = commands.compare(options.full, options.only, options.repeat) if "commands" in parts else {}
    for name, run_all in PARTS.items():
        if name in parts:
            run_all(options.full)
    if options.chart and shares:
        import chart

        chart.draw(shares, server, options.chart)


if __name__ == "__main__":
    main()
