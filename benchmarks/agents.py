"""972 delusion agents of 250 trials beside pymdp, which has no precision updates and learns only the likelihood."""

import os
import pickle
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import graphs
import zoo
from benchmarks.timing import Result, peak_memory, seconds

AGENTS, TRIALS = 972, 250


def delusion() -> Iterator[Result]:
    model, printed = zoo.load("delusion"), []
    with tempfile.TemporaryDirectory() as folder:
        cached = os.environ | {"JAX_COMPILATION_CACHE_DIR": folder, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}

        def twice(*arguments: object) -> list[float]:
            command = [sys.executable, "-m", *map(str, arguments)]
            return [seconds(lambda: printed.append(subprocess.check_output(command, env=cached))) for _ in range(2)]

        first, warm = twice(
            "zoo.cli", "simulate", "delusion", "--agents", AGENTS, "--out", f"{folder}/a.csv", "--force"
        )
        memory, arrays = peak_memory(resource.RUSAGE_CHILDREN), Path(folder, "arrays")
        arrays.write_bytes(pickle.dumps(graphs.to_pymdp(model) | {"pB": None, "learn_B": False}))
        _, theirs = twice("benchmarks.pymdp_agents", arrays, AGENTS, TRIALS)
    yield Result(f"{AGENTS} `delusion` agents, the whole process", "pymdp", first, warm, theirs, memory)
    first, warm = (seconds(lambda: model.run(AGENTS)) for _ in range(2))
    yield Result("The same, the loop alone", "pymdp", first, warm, min(map(float, printed[2:])), peak_memory())
