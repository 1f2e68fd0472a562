"""A simulation in brief: the traces that show a model's behaviour, and one row of measures an agent."""

import numpy as np
import pandas as pd

from graphs.core.errors import ModelError
from zoo.simulation.tables import flat_columns
from zoo.tasks.roles import Columns
from zoo.tasks.task import Task

MOST_TRACES = 3
MOST_OPTIONS = 6


def numeric(task: Task, run: Columns) -> dict[str, np.ndarray]:
    """Each column that holds numbers, as (trial, agent) with NaN for missing."""
    agents = next(iter(run.values())).shape[-1]
    present = run.get("present", True)
    columns = ((name, pd.Series(column)) for name, column in flat_columns(task.labels, run) if name != "present")
    return {
        name: np.where(present, column.to_numpy(float, na_value=np.nan).reshape(agents, -1).T, np.nan)
        for name, column in columns
        if column.dtype.kind in "biuf"
    }


def traces(task: Task, run: Columns) -> dict[str, np.ndarray]:
    """The task's own, or else its first beliefs."""
    columns = numeric(task, run)
    named = [name for name in task.traces if name in columns] or sorted(
        columns, key=lambda name: not name.startswith(("p_", "mean_"))
    )
    return {name: columns[name] for name in named[:MOST_TRACES]}


def measures(task: Task, run: Columns) -> pd.DataFrame:
    """The paper's measures where the task has them, the mean of each trace, and whether inference could be trusted."""
    if task.summarise and "present" in run and not task.setup.ends:
        raise ModelError("This task's measures need every agent to have the same rows, but the design's differ.")
    means = {name: pd.DataFrame(column).mean() for name, column in traces(task, run).items()}
    trusted = {"settled": run["settled"].all(0)} if "settled" in run else {}
    return pd.DataFrame((dict(task.summarise(run)) if task.summarise else {}) | means | trusted).astype(float)


def responses(task: Task, run: Columns) -> pd.DataFrame:
    """For each agent, the mean of each rating, and the share of each option of a choice that has few."""
    found = {}
    for role in (role for role in task.roles if role.response):
        codes = pd.DataFrame(run[role.name]).where((run[role.name] >= 0) & run.get("present", True))
        if role.scale:
            found[f"mean {role.name}"] = codes.map(lambda code, role=role: role.codes[int(code)], "ignore").mean()
        elif len(role.codes) <= MOST_OPTIONS:
            shown = role.codes[:1] if len(role.codes) == 2 else role.codes
            found |= {f"{role.name} = {code}": (codes == n).sum() / codes.count() for n, code in enumerate(shown)}
    return pd.DataFrame(found, dtype=float)
