"""Runs a task for many agents, and turns the result into a table."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from graphs.agents.world import streams
from graphs.core.arrays import Array, to_numpy
from graphs.core.compiling import compiled
from graphs.core.errors import ModelError
from graphs.core.threads import on_all_cores
from graphs.declare.parameters import Values
from zoo.tasks.task import Columns, Design, Task

MOST_AGENTS = 10_000_000
MOST_TRIALS = 1_000_000
MOST_ROWS = 20_000_000
MOST_DRAWS_A_CHUNK = 2**24


def padded_chunks(count: int, largest: int) -> list[Array]:
    """Equal chunks of indices, the last filled up by repeating, so that all share one compilation."""
    size = min(largest, 2 ** int(np.ceil(np.log2(count))))
    return [np.arange(start, start + size).clip(max=count - 1) for start in range(0, count, size)]


def some_agents(values: Values, chosen: Array) -> Values:
    return replace(values, varying={name: value[..., chosen] for name, value in values.varying.items()})


def block_starts(blocks: Array) -> Array:
    return np.concatenate([np.ones_like(blocks[:1], bool), blocks[1:] != blocks[:-1]])


def selected(columns: Columns, wanted: Iterable[str]) -> Columns:
    """The wanted columns, in order. `measures` stands for all of the model's own, which can also be named singly."""
    measures, chosen = columns.get("measures", {}), OrderedDict[str, Array]()
    for name in wanted:
        if name == "measures":
            chosen |= measures
        elif name in columns or name in measures:
            chosen[name] = (columns | measures)[name]
    return chosen


@compiled(0, 1, 2)
def _play(
    task: Task, scheme: Any, wanted: tuple[str, ...], values: Values, scheduled: Columns, uniforms: Array
) -> Columns:
    return selected(task.play(values, scheme, scheduled, uniforms), wanted)


def play(
    task: Task, scheme: Any, wanted: Iterable[str], values: Values, scheduled: Columns, uniforms: Array
) -> Columns:
    """One batch, given what is scheduled and the random numbers."""
    rows, _, agents = uniforms.shape
    scheduled = {"reset": block_starts(scheduled.get("block", np.zeros((rows, agents))))} | scheduled
    columns = to_numpy(_play(task, scheme, tuple(wanted), values, scheduled, uniforms))
    for name in (
        name for name, column in columns.items() if name.startswith(("p_", "mean_")) and np.isnan(column).any()
    ):
        raise ModelError(
            f"The simulation gave NaN in '{name}'. At these parameter values a table or a distribution is not valid."
        )
    columns = ({"block": scheduled["block"]} if "block" in scheduled else {}) | dict(columns)
    return {name: np.broadcast_to(column, (*column.shape[:-1], agents)) for name, column in columns.items()}


def run(
    task: Task,
    scheme: Any,
    values: Values,
    numbers: Array,
    seed: int,
    trials: int,
    wanted: Sequence[str],
    design: Design | None = None,
    given: Columns | None = None,
) -> Columns:
    """Simulate the agents with these numbers. An agent's result depends on the seed and its number alone.

    `given` holds (trial, agent) columns that take the place of the design's.
    """
    rows = -(-trials // task.rows_a_trial) * task.rows_a_trial

    def run_chunk(chosen: Array) -> Columns:
        own, plans, noise = some_agents(values, chosen), [], []
        for index, rng in enumerate(streams(seed, numbers[chosen])):
            p = own.reader(**{name: value[..., index] for name, value in own.varying.items()})
            plans.append((design or task.design)(rng, p, rows))
            noise.append(rng.random((rows, task.draws)))
        scheduled = {name: np.stack([np.resize(plan[name], rows) for plan in plans], axis=-1) for name in plans[0]}
        scheduled |= {name: np.resize(column[:, chosen], (rows, len(chosen))) for name, column in (given or {}).items()}
        return play(task, scheme, wanted, own, scheduled, np.stack(noise, axis=-1))

    largest = max(1, min(task.chunk, MOST_DRAWS_A_CHUNK // (rows * task.draws)))
    chunks = list(on_all_cores(run_chunk, padded_chunks(len(numbers), largest), "simulating"))
    return {
        name: np.concatenate([chunk[name] for chunk in chunks], -1)[:trials, ..., : len(numbers)] for name in chunks[0]
    }


def flat_columns(task: Task, columns: Columns) -> Iterator[tuple[str, Any]]:
    """Each column with one entry a row of the table, agent by agent. Numbered states get their labels back."""
    codes = {prefix + role.name: role.codes for role in task.roles if role.codes for prefix in ("", "p_")}
    labels: Mapping[str, Sequence] = {**codes, **task.labels}
    for name, column in columns.items():
        if column.ndim == 3:
            for state, own in zip(labels[name], column.swapaxes(0, 1), strict=True):
                yield f"{name}_{state}", own.T.ravel()
        elif name in labels:
            yield name, pd.array(list(labels[name])).take(column.T.ravel(), allow_fill=True)
        else:
            yield name, column.T.ravel()


def tidy(task: Task, columns: Columns, subjects: Array, parameters: Mapping[str, Array]) -> pd.DataFrame:
    """One row a trial, in the form that a fit reads."""
    trials = len(next(iter(columns.values())))
    table = {"subject": np.repeat(subjects, trials), "trial": np.tile(np.arange(1, trials + 1), len(subjects))}
    table |= dict(flat_columns(task, columns))
    return pd.DataFrame(table | {name: np.repeat(value, trials) for name, value in parameters.items()}, copy=False)
