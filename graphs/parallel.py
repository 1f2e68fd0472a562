"""Spreads independent jobs over the cores. NumPy and XLA compute outside the interpreter's lock."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tqdm import tqdm

from graphs.arrays import float64

Job = TypeVar("Job")
Result = TypeVar("Result")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_all_cores(
    work: Callable[[Job], Result], jobs: Sequence[Job], label: str = "", workers: int = 0
) -> Iterator[Result]:
    """Results in order, in double precision. A bar appears on a terminal if the work lasts."""
    if len(jobs) == 1:
        yield float64(work)(jobs[0])
        return
    pool = ThreadPoolExecutor(workers or cores())
    try:
        yield from tqdm(pool.map(float64(work), jobs), label, len(jobs), leave=False, delay=2, disable=None)
    finally:
        pool.shutdown(cancel_futures=True)
