"""What a method of inference does to an agent: to its beliefs, to its behaviour, and where in parameter space."""

import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from graphs.agents.closed_loop import ClosedLoop
from graphs.comparison.compare import SMALLEST_PROBABILITY, labelled, state_errors
from graphs.comparison.compare import compare as compare_on_graph
from graphs.core.errors import ModelError, UnsettledError, check_count
from graphs.inference.discrete.sampling import Particles
from graphs.inference.methods import is_users
from zoo.simulation import behaviour, simulate
from zoo.simulation.comparison import BELIEF_ERROR, MethodComparison
from zoo.tasks.roles import Columns
from zoo.tasks.schedule import Design
from zoo.tasks.spec import ModelSpec
from zoo.tasks.task import Task

LONG_FILTER = Particles(20_000, seed=1)
"""The reference where no method is exact."""
USUAL_APPROXIMATIONS = ("loopy", "mean-field", "marginal", "gaussian", "particles")
DECILES = ndtri(np.arange(1, 10) / 10)
MOST_CELLS = 400


class Runs(NamedTuple):
    """One method's. The agents of each cell of the parameters' grid follow those of the last."""

    free: Columns
    replayed: Columns
    """With the choices that the model made under its own method, and so with the same outcomes."""
    seconds: float


def belief_columns(task: Task) -> dict[str, list[str]]:
    """For each hidden node or site, the columns that hold the belief about it."""
    if isinstance(task.agent, ClosedLoop):
        return {name: [f"mean_{name}", f"sd_{name}"] for name in task.agent.beliefs.dynamics.state}
    held = task.setup.mind.reported(task.setup.beliefs) or ()
    names = [name for name in getattr(task.setup.beliefs, "nodes", ()) if f"p_{name}" in held]
    return {name: [f"{'belief' if task.implied else 'p'}_{name}"] for name in names}


def belief_errors(exact: list[np.ndarray], other: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """For each (row, agent), the largest error in a probability, and the mean divergence from the exact belief."""
    if len(exact) == 1:
        error, divergence = state_errors(*(np.moveaxis(own[0], -2, -1) for own in (exact, other)))
    else:
        (mean, sd), (other_mean, other_sd) = exact, other
        floor = (SMALLEST_PROBABILITY * (sd**2 + other_sd**2 + (mean - other_mean) ** 2) + 1e-24) ** 0.5
        ratio, shift = (sd + floor) / (other_sd + floor), (mean - other_mean) / (other_sd + floor)
        error = abs(ndtr(shift[..., None] + ratio[..., None] * DECILES) - ndtr(DECILES)).max(-1)
        divergence = (ratio**2 - 1 + shift**2) / 2 - np.log(ratio)
    within = tuple(range(1, error.ndim - 1))
    return np.asarray(error).max(within), np.asarray(divergence).mean(within)


def usual_methods(model: ModelSpec) -> list[str]:
    """The model's own and the user's; or if those are only `exact`, the approximations that suit it."""
    own = dict.fromkeys([model.scheme().name, *(name for name, scheme in model.methods.items() if is_users(scheme))])
    is_filtered = isinstance(model.task.agent, ClosedLoop)
    usual = [name for name in USUAL_APPROXIMATIONS if name in model.methods and (is_filtered or name != "particles")]
    return ["exact"] * ("exact" in model.methods) + ([name for name in own if name != "exact"] or usual)


def cells_of(
    model: ModelSpec, ranges: Mapping[str, tuple[float, float]], points: int, schemes: Sequence[Any]
) -> pd.DataFrame:
    """The model's own values, and then each point of the grid."""
    models = [model.with_method(scheme).separating(ranges) for scheme in (None, *schemes)]
    usual, levels = [], []
    for name, ends in ranges.items():
        parameters = next((own for own in models if name in own.settable), models[0]).parameters
        declared, (low, high) = parameters[name], np.resize(parameters[name].check_numbers(name, ends), 2)
        if declared.is_option or np.ndim(declared.default) or np.shape(ends) != (2,) or not low < high:
            raise ModelError(f"A range is a low and a higher value of a parameter that is one number; '{name}' is not.")
        usual.append(parameters.values[name])
        levels.append(np.geomspace(low, high, points) if declared.log and low > 0 else np.linspace(low, high, points))
    if points ** len(levels) > MOST_CELLS:
        raise ModelError(f"These ranges make {points ** len(levels):,} settings, and the limit is {MOST_CELLS}.")
    return pd.DataFrame([usual, *(itertools.product(*levels) if levels else ())], columns=list(ranges), dtype=float)


class Experiment:
    """The same agents, stimuli and random numbers, under any method."""

    def __init__(self, model: ModelSpec, cells: pd.DataFrame, agents: int, **settings: Any) -> None:
        self.model, self.cells, self.agents, self.settings = model, cells, agents, settings
        self.beliefs = belief_columns(model.task)
        self.own = self.simulated(model.scheme(), None)

    def simulated(self, scheme: Any, moves: Columns | None) -> Columns:
        model = self.model.with_method(scheme)
        values = {
            name: own.to_numpy().repeat(self.agents) for name, own in self.cells.items() if name in model.settable
        }
        numbers = np.tile(np.arange(self.agents), len(self.cells))
        simulation = simulate.prepare(model, len(numbers), values, numbers=numbers, **self.settings)
        wanted = [
            *simulate.usual_columns(model.task),
            *itertools.chain(*self.beliefs.values()),
            *simulate.move_columns(model.task),
        ]
        # Open moves have the shapes of given ones, so that both runs share a compilation.
        return replace(simulation, moves=moves or {}, is_strict=moves is None).run(list(dict.fromkeys(wanted)))

    def under(self, scheme: Any) -> Runs:
        free = self.own if scheme == self.model.scheme() else self.simulated(scheme, None)
        start = time.perf_counter()
        replayed = self.simulated(scheme, self.own)
        return Runs(free, replayed, time.perf_counter() - start)

    def reference(self) -> tuple[str, Runs, list[str]]:
        """Its name and runs, and why it is not `exact` if that was refused."""
        refusals = []
        try:
            if "exact" in self.model.methods:
                return "exact", self.under(self.model.scheme("exact")), []
        except UnsettledError as error:
            refusals.append(str(error))
        return f"particles with {LONG_FILTER.particles:,} particles", self.under(LONG_FILTER), refusals

    def of_cell(self, columns: Columns, cell: int) -> Columns:
        return {name: own[..., cell * self.agents : (cell + 1) * self.agents] for name, own in columns.items()}

    def errors(self, exact: Columns, other: Columns) -> dict[str, np.ndarray]:
        """By node: (error or divergence, row, agent), with NaN in the rows that a trial did not reach."""
        found = {}
        for name, columns in self.beliefs.items():
            both = np.array(belief_errors(*([own[column] for column in columns] for own in (exact, other))))
            found[name] = np.where(exact.get("present", True), both, np.nan)
        return found

    def measures(self, run: Columns) -> pd.DataFrame:
        task = self.model.task
        usual = {*simulate.usual_columns(task), "present"}
        extra = {*itertools.chain(*self.beliefs.values()), *simulate.move_columns(task)} - usual
        shown = {name: own for name, own in run.items() if name not in extra}
        measures = behaviour.measures(task, shown).drop(columns="settled", errors="ignore")
        return pd.concat([measures, behaviour.responses(task, shown)], axis=1).loc[
            :, lambda own: ~own.columns.duplicated()
        ]

    def rows(self, exact: Runs, other: Runs) -> Iterator[dict[str, Any]]:
        """For each cell and measure."""
        for cell, setting in enumerate(self.cells.to_dict("records") or [{}]):
            first, second = (self.measures(self.of_cell(own.free, cell)) for own in (exact, other))
            errors = self.errors(*(self.of_cell(own.replayed, cell) for own in (exact, other)))
            first[BELIEF_ERROR], second[BELIEF_ERROR] = 0.0, pd.DataFrame(largest(errors)).mean()
            for name in first:
                change = second[name] - first[name]
                found = {"value": second[name].mean(), "exact": first[name].mean()}
                yield {
                    "cell": cell,
                    **setting,
                    "measure": name,
                    **found,
                    "difference": change.mean(),
                    "se": change.sem(),
                }


def largest(errors: Mapping[str, np.ndarray]) -> np.ndarray:
    """(row, agent), over the nodes."""
    return np.fmax.reduce([own[0] for own in errors.values()])


def in_brief(errors: np.ndarray, divergences: np.ndarray) -> dict[str, float]:
    errors, divergences = pd.Series(errors.ravel()), pd.Series(divergences.ravel())
    return {"max_error": errors.max(), "mean_error": errors.mean(), "mean_kl": divergences.mean()}


def compare(
    model: ModelSpec,
    methods: Sequence[Any] | None = None,
    *,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    points: int = 7,
    agents: int = 32,
    trials: int | None = None,
    design: Design = None,
    seed: int = 0,
) -> MethodComparison:
    """Set an agent's beliefs and behaviour under each method beside those under exact inference.

    Args:
        model: A model, or its name or path.
        methods: Schemes or their names. By default the model's own and any of yours, or else the usual approximations.
        ranges: For some parameters, the lowest and highest value between which to look too.
        points: Along each range.
        agents: For each method and each setting, on the same stimuli and random numbers.
        trials: For each agent; by default the design's or the task's.
        design: In place of the task's own.
        seed: Of all simulations.
    """
    if len(model.methods) < 2:
        raise ModelError(f"'{model.name}' has no graph to invert, so there are no methods to compare.")
    if not belief_columns(model.task):
        if ranges or design is not None:
            raise ModelError(f"The agent of '{model.name}' observes nothing hidden. Mark a node `observed=True`.")
        table = compare_on_graph(model, methods=methods, seed=seed)
        return MethodComparison(model.name, table.reference, table, table.by_node, notes=table.notes)
    schemes = labelled(usual_methods(model) if methods is None else methods, model.scheme)
    cells = cells_of(model, ranges or {}, check_count("points", points, MOST_CELLS, least=2), list(schemes.values()))
    experiment = Experiment(
        model, cells, check_count("agents", agents, 10_000, least=2), seed=seed, trials=trials, design=design
    )
    reference, exact, notes = experiment.reference()
    if notes and methods is None:
        del schemes["exact"]
    usual = experiment.of_cell(exact.replayed, 0)

    summaries: dict[str, dict[str, Any]] = {}
    by_node: dict[tuple[str, str], dict[str, float]] = {}
    by_trial, rows = {}, []
    if "settled" in usual and not usual["settled"].all():
        notes.append(f"The reference itself is in doubt on {1 - usual['settled'].mean():.1%} of trials.")
    for label, scheme in schemes.items():
        try:
            runs = exact if label == reference else experiment.under(scheme)
        except ModelError as error:
            if methods is not None:
                raise
            notes.append(f"'{label}' was left out. {error}")
            continue
        replayed = experiment.of_cell(runs.replayed, 0)
        errors = experiment.errors(usual, replayed)
        worst = largest(errors)
        present = np.broadcast_to(usual.get("present", True), worst.shape)
        if lost := np.isnan(worst[present]).mean():
            notes.append(
                f"On {lost:.1%} of trials there is no belief to compare under '{label}': they were impossible."
            )
        converged = replayed["settled"][present].all() if "settled" in replayed else None
        summaries[label] = in_brief(worst, np.array([own[1] for own in errors.values()]))
        summaries[label] |= {"seconds": runs.seconds, "converged": converged}
        by_node |= {(label, name): in_brief(*own) for name, own in errors.items()}
        by_trial[label] = pd.DataFrame(worst).mean(axis=1)
        if label != reference or len(schemes) == 1:
            rows += [{"method": label} | row for row in experiment.rows(exact, runs)]
    if not rows:
        raise ModelError(" ".join(["No method could be compared.", *notes]))

    table = pd.DataFrame(rows)
    is_usual = table.pop("cell") == 0
    measured = table[is_usual & (table["measure"] != BELIEF_ERROR)].drop(columns=list(cells))
    return MethodComparison(
        model.name,
        reference,
        pd.DataFrame.from_dict(summaries, "index").rename_axis("method"),
        pd.DataFrame.from_dict(by_node, "index").rename_axis(["method", "node"]),
        pd.DataFrame(by_trial).rename(lambda row: row + 1).rename_axis("trial"),
        measured.set_index(["method", "measure"]),
        table[~is_usual].set_index(["method", "measure", *cells]) if ranges else None,
        notes,
    )
