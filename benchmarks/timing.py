"""What the benchmarks share."""

import os
import resource
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

DATA = Path(os.environ.get("ZOO_DATA") or Path(__file__).parents[2] / "shared" / "data")


class Result(NamedTuple):
    """Seconds for the same work. The peer's may be scaled up from a part of it."""

    work: str
    peer: str
    first: float
    warm: float
    theirs: float
    mebibytes: float


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_memory(who: int = resource.RUSAGE_SELF) -> float:
    """Of this process so far, imports included; take it before the peer runs."""
    return resource.getrusage(who).ru_maxrss / 1024
