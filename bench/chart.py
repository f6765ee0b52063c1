"""The chart of docs/performance.md."""

from pathlib import Path

import matplotlib.pyplot as plt

LABELS = {
    "stock": "Stock server, prefix in the client",
    "ordinary": "redis-ns: ordinary user",
    "plain": "redis-ns: tenant, plain commands",
    "NS.X": "redis-ns: tenant, NS.SET and so on",
    "NS.AS": "redis-ns: NS.AS",
    "NS.SHADOW": "redis-ns: NS.SHADOW",
    "twemproxy": "twemproxy hop",
    "Lua": "Lua wrapper",
    "Kvrocks": "Kvrocks namespace (on disk)",
}


def draw(shares: dict[str, float], server: str, path: Path) -> None:
    names = [name for name in LABELS if name in shares]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "redis-ns"})
    figure, axes = plt.subplots(figsize=(8, 3.6), layout="constrained")
    colours = ["#c6302b" if LABELS[name].startswith("redis-ns") else "#8a8f98" for name in names]
    bars = axes.barh([LABELS[name] for name in names], [shares[name] for name in names], color=colours)
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.invert_yaxis()
    axes.set_xlabel(f"Commands for each second of server CPU, as a share of stock ({server})")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})
