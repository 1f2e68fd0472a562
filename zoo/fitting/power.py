"""The chance that a study finds a stated effect, from simulated studies that are analysed as a real one would be."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from graphs.core.arrays import float64
from graphs.core.errors import ModelError, check_count, unknown
from graphs.inference.problem import MOST_SEED
from zoo.data.intake import read_data
from zoo.data.layout import as_list
from zoo.fitting.hierarchy import ENOUGH_FOR_QUICK, sampled, tables
from zoo.fitting.recovery import experiment_of, synthetic_data
from zoo.fitting.study_design import units_of
from zoo.simulation.cluster import distributed
from zoo.simulation.replication import Experiment
from zoo.tasks.priors import ParameterSpace
from zoo.tasks.schedule import Design
from zoo.tasks.spec import ModelSpec

USUAL_SPREAD, USUAL_RELIABILITY = 0.5, 0.7
ARM = "arm"


@dataclass(frozen=True)
class Plan:
    """Two groups or, with a `reliability`, two sessions of everyone. All arrays are on the unbounded scale."""

    mean: np.ndarray
    shift: np.ndarray
    spread: np.ndarray
    """Of one session's parameters over people."""
    reliability: float | None = None
    trials: int | None = None
    design: Any = None

    def data(self, model: ModelSpec, people: int, seed: int) -> pd.DataFrame:
        """One study, with `people` in each arm, and the column `arm`."""
        rng, size = np.random.default_rng([seed, people]), (people, len(self.mean))
        share = self.reliability or 0.0
        deviations = np.sqrt(share) * rng.normal(size=size) + np.sqrt(1 - share) * rng.normal(size=(2, *size))
        points = self.mean + np.arange(2)[:, None, None] * self.shift + self.spread * deviations
        truth = ParameterSpace(model.parameters, model.free_parameters).values(np.concatenate(points).T)
        table = synthetic_data(model, truth, 2 * people, seed, self.trials, self.design)
        arm, person = np.divmod(table["subject"] - 1, people)
        return table.assign(subject=table["subject"] if self.reliability is None else person + 1, **{ARM: arm})


def one_study(model: ModelSpec, plan: Plan, people: int, seed: int) -> pd.DataFrame:
    """For each parameter, whether the interval of the difference excludes 0, and the difference on its own scale."""
    condition = None if plan.reliability is None else ARM
    data = read_data(plan.data(model, people, seed), model.task, by=[ARM], condition=condition)
    units = units_of(data, groups=[] if condition else [ARM], condition=condition)
    hierarchy = sampled(model, units, ENOUGH_FOR_QUICK, 8, seed, None, None, None)
    group, results = (table.xs(f"{ARM}: 1 - 0", level="term") for table in tables(hierarchy, units.design))
    return pd.DataFrame({"above": group["low"] > 0, "below": group["high"] < 0, "estimate": results["estimate"]})


def by_parameter(what: str, given: Any, names: Sequence[str], usual: float) -> np.ndarray:
    given = given if isinstance(given, Mapping) else dict.fromkeys(names, usual if given is None else given)
    for name in given.keys() - set(names):
        raise unknown("free parameter", name, names, f"in the {what}")
    values = pd.to_numeric(pd.Series([given.get(name, usual) for name in names]), errors="coerce").to_numpy(float)
    if not np.isfinite(values).all():
        raise ModelError(f"The {what} must be a number for each parameter, not {dict(given)}.")
    return values


@float64
def power(
    model: ModelSpec,
    effect: Mapping[str, float],
    *,
    people: int | Sequence[int] = 30,
    within: bool = False,
    reliability: float | None = None,
    spread: float | Mapping[str, float] | None = None,
    studies: int = 100,
    trials: int | None = None,
    design: Design = None,
    layout: Any = None,
    condition: str | None = None,
    seed: int = 0,
    cluster: Any = None,
) -> pd.DataFrame:
    """The share of simulated studies in which a quick hierarchical fit finds each effect, with the right sign.

    Args:
        model: Its values are the typical ones of the first group or session.
        effect: By free parameter, how much higher the typical value of the second is, on its own scale.
        people: In each group, or in all if `within`; a list gives a row for each.
        within: Whether everyone has both sessions.
        reliability: The retest reliability of the parameters, if `within`; by default 0.7.
        spread: The SD over people on the unbounded scale, as a fit's `group` table gives it; by default 0.5.
        studies: How many to simulate for each number of people.
        trials: For each person and session; by default the task's.
        design: A design, or participants' data whose experiment is to be repeated.
        layout: Of such data.
        condition: Their column of sessions, so that a simulated session is one of theirs.
        seed: Of the random numbers.
        cluster: `local`, a Dask scheduler's address, or a Dask client.

    Returns:
        A row for each number of people and free parameter. Where the effect is 0, `power` is the rate of false alarms.
    """
    if reliability is not None and not (within and 0 <= reliability <= 1):
        raise ModelError("A retest reliability is from 0 to 1, and is for a design within people.")
    (model,), design = experiment_of([model], design, layout, condition)
    space = ParameterSpace(model.parameters, model.free_parameters)
    if not len(space):
        raise ModelError(f"'{model.name}' has no free parameter that could show an effect.")
    effects, spreads = (
        by_parameter("effect", effect, space.names, 0.0),
        by_parameter("spread", spread, space.names, USUAL_SPREAD),
    )
    if (spreads < 0).any():
        raise ModelError("A spread is a standard deviation, so it cannot be negative.")
    values = [float(model.parameters.values[name]) for name in space.names]
    for axis, ends in zip(space.axes, zip(values, values + effects, strict=True), strict=True):
        for value in (value for value in ends if not axis.low < value < axis.high):
            raise ModelError(
                f"'{axis.name}' must lie strictly between {axis.low:g} and {axis.high:g}, not at {value:g}. "
                f"It is {ends[0]:g} without the effect, and {ends[1]:g} with it."
            )
    mean, second = np.array(
        [axis.free(v + np.array([0, e])) for axis, v, e in zip(space.axes, values, effects, strict=True)]
    ).T
    retest = (USUAL_RELIABILITY if reliability is None else reliability) if within else None
    plan = Plan(mean, second - mean, spreads, retest, trials, design)

    counts = [check_count("people", count, 10_000, least=2) for count in dict.fromkeys(as_list(people))]
    rng = np.random.default_rng(check_count("seed", seed, MOST_SEED, least=0))
    seeds = rng.integers(MOST_SEED, size=check_count("studies", studies, 100_000)).tolist()
    jobs = [(plan, count, own) for count in counts for own in seeds]
    found = dict(distributed(one_study, model, jobs, cluster, "simulating studies"))

    rows = []
    for place, count in enumerate(counts):
        outcomes = pd.concat(found[job] for job in range(place * studies, (place + 1) * studies))
        for name, size in zip(space.names, effects, strict=True):
            own = outcomes.loc[[name]]
            hits = int(((own["above"] & (size >= 0)) | (own["below"] & (size <= 0))).sum())
            low, high = stats.binomtest(hits, studies).proportion_ci(method="wilson")
            rows.append((count, name, size, hits / studies, low, high, own["estimate"].mean()))
    columns = ["people", "parameter", "effect", "power", "power_low", "power_high", "mean_estimate"]
    table = pd.DataFrame(rows, columns=columns).set_index(["people", "parameter"])
    rows_a_session = plan.data(model, 2, seed).groupby(["subject", ARM]).size().max()
    table.attrs["notes"] = [f"A session has up to {rows_a_session:,} rows."]
    table.attrs["notes"] += [*design.data.understood[:2], design.note] if isinstance(design, Experiment) else []
    return table
