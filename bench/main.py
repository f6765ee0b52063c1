"""Compares the module with a stock server and its peers. docs/performance.md has the method."""

import argparse
from pathlib import Path

import commands
import scenarios
from harness import SERVER, VERSION


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--full", action="store_true", help="all peers, workloads and sizes: about four minutes"
    )
    parser.add_argument("--only", nargs="+", default=[], metavar="WORKLOAD", help="these workloads alone")
    parser.add_argument("--repeat", type=int, default=1, metavar="N", help="the mean of N sets of servers")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the core commands as a chart")
    parser.add_argument("--part", choices=["commands", "scenarios"], help="this part alone")
    options = parser.parse_args()

    server = "{} {}.{}".format("Valkey" if "valkey" in Path(SERVER).name else "Redis", *VERSION)
    print(f"{server}. Speed as a share of a stock server, by server CPU time for each operation.")
    shares = (
        {} if options.part == "scenarios" else commands.compare(options.full, options.only, options.repeat)
    )
    if not options.only and options.part != "commands":
        scenarios.run_all(options.full)
    if options.chart and shares:
        import chart

        chart.draw(shares, server, options.chart)


if __name__ == "__main__":
    main()
