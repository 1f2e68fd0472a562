"""`python -m benchmarks [NAME ...]` times each job beside its peer, in a process of its own, and prints a table."""

import importlib
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

NETWORKS = ("alarm", "hepar2", "insurance", "andes", "water", "pigs")
JOBS = {name: ("networks", "marginals", name) for name in NETWORKS} | {
    "first": ("agents", "beside_pymdp", "edited delusion", 4, 250),
    "agents": ("agents", "beside_pymdp", "delusion", 972, 250),
    "maze": ("agents", "beside_pymdp", "T-maze", 256, 100),
    "grid": ("agents", "beside_pymdp", "grid", 2, 10),
    "steps": ("agents", "longer_trials"),
    "replay": ("agents", "replay"),
    "filters": ("filters", "volatility"),
    "kalman": ("kalman", "linear_filters"),
    "fits": ("fits", "one_by_one"),
    "hierarchy": ("hierarchy", "rescorla_wagner"),
    "splitting": ("fits", "hierarchical"),
    "calibration": ("calibration", "calibration"),
    "folder": ("files", "folder"),
    "table": ("files", "table"),
    "growth": ("growth", "growth"),
    "commands": ("commands", "commands"),
}


def run(module: str, function: str, *arguments: object) -> list:
    return list(getattr(importlib.import_module(f"benchmarks.{module}"), function)(*arguments))


if __name__ == "__main__":
    print(
        "| Work | Peer | Ours, first (s) | Ours, warm (s) | Peer (s) | Ratio | Peak MiB "
        "|\n|---|---|---|---|---|---|---|"
    )
    worker = importlib.import_module("benchmarks.__main__").run
    for name in sys.argv[1:] or JOBS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            for work, peer, first, warm, theirs, memory in pool.submit(worker, *JOBS[name]).result():
                print(
                    f"| {work} | {peer} | {first:.3g} | {warm:.3g} | {theirs:.3g} | {theirs / warm:.1f} | "
                    f"{memory:.0f} |",
                    flush=True,
                )
