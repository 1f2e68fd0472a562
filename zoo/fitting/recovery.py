"""Simulates people with known parameters, fits them, and reports what came back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from graphs.core.arrays import Array, float64
from graphs.core.errors import ModelError, check_count
from graphs.inference.problem import MOST_SEED
from zoo.catalogue import as_models
from zoo.data.intake import Data, Layout, read_data
from zoo.fitting.fit import Fit
from zoo.fitting.priors import ParameterSpace
from zoo.model import Model
from zoo.results.figures import Figure, Panel, line, points
from zoo.simulation.cluster import connected
from zoo.simulation.simulate import MOST_AGENTS, tidy

IDENTIFIED_CORRELATION = 0.5
TRADE_OFF = 0.5


@dataclass
class Recovery:
    """`table` has one row a parameter. `trade_offs` correlates their errors. `confusion` counts, for each generating
    model (rows), the people for whom each model has the best BIC, and `mean_bic` gives the means."""

    truth: pd.DataFrame
    fit: Fit
    table: pd.DataFrame
    trade_offs: pd.DataFrame
    confusion: pd.DataFrame | None = None
    mean_bic: pd.DataFrame | None = None

    @property
    def notes(self) -> list[str]:
        notes = [
            f"This design cannot identify {name} (r = {r:.2f})."
            for name, r in self.table["correlation"][~self.table["identified"]].items()
        ]
        pairs = self.trade_offs.where(np.tri(len(self.trade_offs), k=-1, dtype=bool)).stack().dropna()
        notes += [
            f"{a} trades off against {b} (errors correlate at {r:.2f})."
            for (a, b), r in pairs[abs(pairs) > TRADE_OFF].items()
        ]
        failed = int((~self.fit.estimates["converged"]).sum())
        return notes + [f"{failed} of {len(self.truth)} fits did not converge."] * bool(failed)

    @property
    def figure(self) -> Figure:
        panels = []
        for axis in self.fit.likelihood.space.axes:
            true, found = self.truth[axis.name].to_numpy(), self.fit.estimates[axis.name].to_numpy()
            ends, title = [true.min(), true.max()], f"{axis.name}: r = {self.table['correlation'][axis.name]:.2f}"
            panels.append(
                Panel(title, "true", "estimated", [points(true, found), line(ends, ends)], log="xy" if axis.log else "")
            )
        return Figure("Recovery", f"Estimates against the true values of {len(self.truth)} synthetic people.", panels)

    def __repr__(self) -> str:
        return "\n".join(
            [self.table.to_string(), *([] if self.confusion is None else [self.confusion.to_string()]), *self.notes]
        )


@float64
def synthetic_people(model: Model, people: int, seed: int) -> dict[str, Array]:
    """Free parameters from the task's cohort where it has one, and otherwise from their priors."""
    rng = np.random.default_rng([check_count("seed", seed, MOST_SEED, least=0), MOST_AGENTS, 1])
    space = ParameterSpace(model.parameters, model.free_parameters)
    cohort = model.task.cohort(rng, people) if model.task.cohort else {}
    drawn = space.values(space.sample(rng, people))
    return {name: cohort.get(name, own) for name, own in drawn.items()}


def synthetic_data(
    model: Model, truth: Mapping[str, Array], people: int, seed: int, trials: int | None, design: Data | None
) -> pd.DataFrame:
    """With a `design`, each synthetic person has a real one's trials, blocks and missed responses, and their stimuli
    too unless these depend on the choices."""
    task = model.task
    roles = [role.name for role in task.roles]
    if design is None:
        return tidy(
            task, model.run(people, seed=seed, trials=trials, columns=roles, **truth), np.arange(people) + 1, {}
        )
    real = {
        name: own[:, np.arange(people) % len(design)]
        for name, own in design.padded(np.arange(len(design)), task.rows_a_trial).items()
    }
    given = {
        name: real[name]
        for name in ("block", "reset", *(role.name for role in task.roles if task.passive and not role.response))
    }
    given |= {
        f"missing_{role.name}": real[role.name] < 0 if role.codes else np.isnan(real[role.name])
        for role in task.roles
        if role.name in given
    }
    run = model.run(people, seed=seed, trials=len(real["reset"]), columns=roles, given=given, **truth)
    run |= {role.name: np.where(real[role.name] >= 0, run[role.name], -1) for role in task.roles if role.response}
    return tidy(task, run, np.arange(people) + 1, {})[real["present"].T.ravel()]


def recover(
    model: Model | str,
    rivals: Sequence[Model | str] = (),
    *,
    people: int | None = None,
    seed: int = 0,
    trials: int | None = None,
    design: Any = None,
    layout: Layout | None = None,
    **settings: Any,
) -> Recovery:
    """Parameter recovery for `model` and, with `rivals`, model recovery among them all. `settings` go to each fit.

    `design` is a table of real trials to simulate on, in place of the paper's design.
    """
    model, *others = as_models([model, *rivals] if isinstance(rivals, list | tuple) else [model, rivals])
    models = {own.name: own for own in (model, *others)}
    if len(models) <= len(others):
        raise ModelError("The models need different names.")
    real = None if design is None else read_data(design, model.task, layout)
    count = check_count(
        "people", people if people is not None else 145 if real is None else max(len(real), 3), MOST_AGENTS, least=3
    )
    truths, fits = {}, {}
    with connected(settings.pop("cluster", None)) as cluster:
        for name, generator in models.items():
            truths[name] = synthetic_people(generator, count, seed)
            data = synthetic_data(generator, truths[name], count, seed, trials, real)
            blocks = Layout({"block": "block"} if "block" in data else {})
            fits[name] = {
                other: own.fit(data, blocks, seed=seed, cluster=cluster, **settings) for other, own in models.items()
            }
    own_fit, truth = fits[model.name][model.name], pd.DataFrame(truths[model.name], range(count))
    found, axes = own_fit.estimates, own_fit.likelihood.space.axes

    def scaled(table: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame(
            {
                axis.name: np.log(table[axis.name].clip(lower=axis.low)) if axis.log else table[axis.name]
                for axis in axes
            }
        )

    errors = scaled(found) - scaled(truth)
    with np.errstate(all="ignore"):  # estimates that are all alike have no correlation
        correlation = scaled(found).corrwith(scaled(truth))
    table = pd.DataFrame(
        {
            "scale": {axis.name: "log" if axis.log else "linear" for axis in axes},
            "correlation": correlation,
            "bias": errors.mean(),
            "rmse": (errors**2).mean() ** 0.5,
            "coverage": {
                name: truth[name].between(found[f"{name}_low"], found[f"{name}_high"]).mean() for name in truth
            },
            "at_bound": {
                name: found["at_bound"].str.split().map(lambda names, own=name: own in names).mean() for name in truth
            },
            "identified": correlation >= IDENTIFIED_CORRELATION,
        }
    ).rename_axis("parameter")
    recovery = Recovery(truth, own_fit, table, errors.corr())
    if rivals:
        bic = {
            name: pd.DataFrame({other: own.estimates["bic"] for other, own in row.items()}).dropna()
            for name, row in fits.items()
        }
        counts = {
            name: own.idxmin(axis=1).value_counts().reindex(list(models), fill_value=0) for name, own in bic.items()
        }
        recovery.confusion = pd.DataFrame(counts).T.rename_axis("generated by")
        recovery.mean_bic = pd.DataFrame({name: own.mean() for name, own in bic.items()}).T.rename_axis("generated by")
    return recovery
