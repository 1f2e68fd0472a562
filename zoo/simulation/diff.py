"""How two models differ: in their graphs, their parameters, and their behaviour on the same task and seeds."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from graphs.drawing.difference import changes, difference
from graphs.drawing.render import render
from graphs.drawing.sketch import Sketch
from graphs.drawing.style import image_bytes, save
from zoo.catalogue import as_models
from zoo.model import Model
from zoo.results.figures import Figure, Panel, mean_line, points, range_of
from zoo.simulation import behaviour
from zoo.tasks.task import Columns


@dataclass
class Difference:
    """`behaviour` has the mean of each measure under each model; `figure` has the traces."""

    sketches: list[Sketch]
    changes: list[str]
    behaviour: pd.DataFrame
    figure: Figure

    def draw(self, path: str | os.PathLike[str] | None = None) -> Any:
        return save(render(self.sketches), path)

    def __repr__(self) -> str:
        return "\n".join(
            [*(self.changes or ["The graphs and the parameters are the same."]), self.behaviour.to_string()]
        )

    def _repr_svg_(self) -> str:
        return image_bytes(self.draw(), "svg").decode()


def parameter_changes(old: Model, new: Model) -> list[str]:
    before, after = (dict(model.parameters.values) | model.shape_options for model in (old, new))
    notes = [f"added the parameter {name}" for name in after if name not in before]
    notes += [f"removed the parameter {name}" for name in before if name not in after]
    differing = (name for name in before if name in after and not np.array_equal(before[name], after[name]))
    return notes + [
        f"changed {name} from {np.asarray(before[name]).tolist()} to {np.asarray(after[name]).tolist()}"
        for name in differing
    ]


def compare_runs(old: Model, new: Model, runs: list[Columns]) -> Difference:
    names = [old.name, new.name if new.name != old.name else f"{new.name} (second)"]
    tasks, panels = (old.task, new.task), difference(old, new)
    means = [behaviour.measures(task, run).mean() for task, run in zip(tasks, runs, strict=True)]
    table = pd.DataFrame(dict(zip(names, means, strict=True))).rename_axis("measure")
    columns = [behaviour.numeric(task, run) for task, run in zip(tasks, runs, strict=True)]
    across, plots = new.task.across, []
    for trace in behaviour.traces(new.task, runs[1]):
        shown = [(name, own) for name, own in zip(names, columns, strict=True) if trace in own]
        layers = [
            points(own[across][:, :4].ravel(), own[trace][:, :4].ravel(), name)
            if across in own
            else mean_line(own[trace], name)
            for name, own in shown
        ]
        plots.append(Panel("", across, trace, layers, range_of(*(own[trace] for _, own in shown))))
    agents = next(iter(runs[0].values())).shape[-1]
    drawn = (
        f"the trials of {min(agents, 4)} agents each"
        if across in columns[1]
        else f"means of {agents} agents each, with one standard deviation"
    )
    figure = Figure("Behaviour", f"Both models on the same task and seeds: {drawn}.", plots)
    return Difference(
        panels,
        changes(panels) + parameter_changes(old, new),
        table.assign(change=table[names[1]] - table[names[0]]),
        figure,
    )


def diff(old: Model | str, new: Model | str, *, agents: int = 32, seed: int = 0) -> Difference:
    """If only one of the two has a task chosen, the other takes it too."""
    old, new = as_models([old, new])
    if new.task_name in old.tasks and not old.task_name:
        old = old.with_task(new.task_name)
    elif old.task_name in new.tasks and not new.task_name:
        new = new.with_task(old.task_name)
    difference(old, new)  # refuses unlike models before any simulation
    return compare_runs(old, new, [model.run(agents, seed=seed) for model in (old, new)])
