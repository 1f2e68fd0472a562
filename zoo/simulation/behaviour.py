"""A simulation in brief: the traces that show a model's behaviour, and one row of measures an agent."""

from __future__ import annotations

import numpy as np
import pandas as pd

from graphs.core.arrays import Array
from zoo.simulation.simulate import flat_columns
from zoo.tasks.task import Columns, Task

MOST_TRACES = 3


def numeric(task: Task, run: Columns) -> dict[str, Array]:
    """Each column that holds numbers, as (trial, agent) with NaN for missing."""
    agents = next(iter(run.values())).shape[-1]
    columns = ((name, pd.Series(column)) for name, column in flat_columns(task, run))
    return {
        name: own.to_numpy(float, na_value=np.nan).reshape(agents, -1).T
        for name, own in columns
        if own.dtype.kind in "biuf"
    }


def traces(task: Task, run: Columns) -> dict[str, Array]:
    """The task's own, or else its first beliefs."""
    columns = numeric(task, run)
    named = [name for name in task.traces if name in columns] or sorted(
        columns, key=lambda name: not name.startswith(("p_", "mean_"))
    )
    return {name: columns[name] for name in named[:MOST_TRACES]}


def measures(task: Task, run: Columns) -> pd.DataFrame:
    """The paper's measures where the task has them, the mean of each trace, and whether inference could be trusted."""
    means = {name: pd.DataFrame(column).mean() for name, column in traces(task, run).items()}
    trusted = {"settled": run["settled"].all(0)} if "settled" in run else {}
    return pd.DataFrame((task.summarise(run) if task.summarise else {}) | means | trusted).astype(float)
