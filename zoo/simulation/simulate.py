"""Runs a task for many agents."""

import math
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from graphs.agents.filter_policy import refuse_unsettled
from graphs.agents.noise import Noise, uniforms
from graphs.agents.records import Given
from graphs.agents.run import Run, run_given
from graphs.core.arrays import float64, namespace, to_numpy
from graphs.core.compiling import compiled
from graphs.core.errors import ModelError, check_count
from graphs.core.threads import on_all_cores
from graphs.declare.parameters import Values
from graphs.inference.problem import MOST_SEED
from zoo.data.designs import Timetable, from_function, read_design
from zoo.data.order import whole_trials
from zoo.data.unscored import forced
from zoo.tasks.roles import Columns
from zoo.tasks.schedule import Design, DesignFunction, Schedule
from zoo.tasks.spec import ModelSpec
from zoo.tasks.task import Task

MOST_TRIALS = 1_000_000
MOST_ROWS = 20_000_000
MOST_DRAWS_A_CHUNK = 2**24
MOST_SETTINGS_CHECKED = 10_000
MOST_UNCOMPILED, MOST_SAMPLING = 4096, 8
"""Agents that run together on NumPy, and those that do under a sampler."""


def padded_chunks(count: int, largest: int) -> list[np.ndarray]:
    """Equal chunks of indices, the last filled up by repeating, so that all share one compilation."""
    size = min(largest, 2 ** math.ceil(math.log2(count)))
    return [np.arange(start, start + size).clip(max=count - 1) for start in range(0, count, size)]


def selected(columns: Mapping[str, Any], wanted: Iterable[str]) -> Columns:
    """The wanted columns, in order. `measures` stands for all of the model's own, which can also be named singly."""
    measures, chosen = columns.get("measures", {}), OrderedDict[str, Any]()
    for name in wanted:
        if name == "measures":
            chosen |= measures
        elif name in columns or name in measures:
            chosen[name] = {**columns, **measures}[name]
    return chosen


def simulated(task: Task, scheme: Any, wanted: tuple[str, ...], values: Values, given: Given, noise: Noise) -> Any:
    columns = task.run(values, scheme, given, noise, wanted)
    chosen = selected(columns, (*wanted, "present"))
    checked = [name for name in chosen if name.startswith(("p_", "mean_"))]
    checked += [f"p_{role.name}" for role in task.roles if role.response]
    return chosen, {name: namespace(columns[name]).isnan(columns[name]).any() for name in checked if name in columns}


_compiled = compiled(0, 1, 2, on_one_thread=lambda task, *_: task.setup.mind.on_one_thread)(simulated)


def check_tables(task: Task, values: Values, schedule: Schedule) -> None:
    """At the parameters and inputs that a design sets, which cannot be done once they are traced."""
    inputs = {name: column for (name, _), column in schedule.states.items() if name in task.setup.inputs}
    if not (columns := {**schedule.parameters, **inputs}):
        return
    settings = pd.DataFrame({name: column.ravel() for name, column in columns.items()}).dropna().drop_duplicates()
    cases = {name: column.to_numpy()[:MOST_SETTINGS_CHECKED] for name, column in settings.items()}
    first = replace(values, varying={name: value[..., :1] for name, value in values.varying.items()})
    varied = task.all_values(first).vary(**{name: cases[name] for name in schedule.parameters})
    if len(settings):
        task.check_values(varied, {name: cases[name][None] for name in inputs})


@dataclass(frozen=True)
class Simulation:
    """Agent i's result depends on the seed and i alone."""

    task: Task
    scheme: Any
    values: Values
    numbers: np.ndarray
    """Whose random numbers and design each agent takes."""
    seed: int
    trials: int
    timetable: Timetable | None
    function: DesignFunction | None
    is_strict: bool = True
    """Whether invalid probabilities are an error. Otherwise they stay in the `p_` columns, as NaN."""
    moves: Columns | None = None
    """An earlier run, whose `move_columns` hold the choices to take. If it has none, they stay open."""

    @property
    def rows(self) -> int:
        return int(
            whole_trials(self.trials, (self.timetable and self.timetable.rows_a_trial) or self.task.rows_a_trial or 1)
        )

    def generated(self, function: DesignFunction, values: Values, numbers: np.ndarray) -> Schedule:
        world, plans = self.task.setup.world.view(self.task.all_values(values)), []
        for place, number in enumerate(numbers):
            p = world.reader(**{name: value[..., place] for name, value in world.varying.items()})
            plans.append(function(np.random.default_rng([self.seed, number]), p, self.rows))
        schedule = from_function(plans, self.task, self.rows)
        if schedule.parameters:
            check_tables(self.task, values, schedule)
        return schedule

    def schedule(self, values: Values, numbers: np.ndarray) -> tuple[Schedule, int]:
        """With the rows that a trial takes."""
        schedule = Schedule(np.zeros((self.rows, len(numbers)), bool))
        if self.function:
            schedule = self.generated(self.function, values, numbers)
        if self.timetable:
            listed = self.timetable.schedule
            return listed.taken(self.rows, numbers % listed.resets.shape[1]).over(schedule), self.timetable.rows_a_trial
        first_block = self.rows if schedule.blocks is None else (schedule.blocks[:, 0] == schedule.blocks[0, 0]).sum()
        if self.task.steps is None and self.rows % first_block:
            raise ModelError(
                "This network does not say its `steps`, so a design function's blocks must be equally long."
            )
        return schedule, self.task.rows_a_trial or int(first_block)

    def values_of(self, chosen: np.ndarray) -> Values:
        return replace(self.values, varying={name: value[..., chosen] for name, value in self.values.varying.items()})

    def noise(self, chosen: np.ndarray, given: Given) -> Noise:
        return uniforms(self.seed, self.numbers[chosen], self.task.setup.random(self.scheme), *given.resets.shape[:2])

    def with_moves(self, schedule: Schedule, chosen: np.ndarray) -> Schedule:
        assert self.moves is not None
        task, states = self.task, dict(schedule.states)
        for name, column in zip(task.setup.decisions, move_columns(task), strict=True):
            for step in range(task.steps or 1) if task.implied else [None]:
                taken = np.full(schedule.resets.shape, -1)
                if column in self.moves:
                    earlier = self.moves[column] if step is None else self.moves[column][:, step]
                    taken[: len(earlier)] = earlier[:, chosen]
                states[name, step] = np.where(taken >= 0, taken, states.get((name, step), -1))
        return replace(schedule, states=states)

    def chunk(self, chosen: np.ndarray, wanted: tuple[str, ...], is_short: bool) -> dict[str, np.ndarray]:
        task, values = self.task, self.values_of(chosen)
        schedule, rows_a_trial = self.schedule(values, self.numbers[chosen])
        schedule, places = (schedule if self.moves is None else self.with_moves(schedule, chosen)).by_block()
        given = task.given(schedule, rows_a_trial)
        noise = self.noise(chosen, given)
        simulate = simulated if is_short else _compiled
        columns, faulty = to_numpy(simulate(task, self.scheme, wanted, values, given, noise))
        for name in (name for name, is_faulty in faulty.items() if is_faulty and self.is_strict):
            raise ModelError(
                f"The simulation gave no valid probabilities in '{name}'. Either a table, a distribution or a policy "
                "is not valid at these values (probabilities must sum to 1), or what the agent saw is impossible "
                "under its beliefs."
            )

        found = ({} if schedule.blocks is None else {"block": schedule.blocks}) | dict(columns)
        for column in task.bound:
            if column.response and (column.node, column.step) in schedule.states:
                found[forced(column.role.name)] = schedule.states[column.node, column.step] >= 0
        for name in (name for name in task.settable if name in schedule.parameters):
            found[name] = schedule.parameters[name]
            found[forced(name)] = ~np.isnan(found[name])
        if schedule.present is not None:
            found["present"] = schedule.present & found.get("present", True)
        found = {name: np.broadcast_to(column, (*column.shape[:-1], len(chosen))) for name, column in found.items()}
        if places is None:
            return found
        return {name: np.moveaxis(column[places, ..., np.arange(len(chosen))], 1, -1) for name, column in found.items()}

    @float64
    def first_agent(self, trials: int) -> Run:
        """All that the first agent computes in its first trials. Blocks that interleave come one after the other."""
        first = np.arange(1)
        values = self.values_of(first)
        schedule, rows_a_trial = self.schedule(values, self.numbers[first])
        given = self.task.given(schedule.by_block()[0], rows_a_trial)
        noise = self.noise(first, given)
        trials = check_count("The trial", trials, len(given.resets))
        given, noise = jax.tree.map(lambda series: series[:trials], (given, noise))
        return run_given(self.task.setup, self.scheme, self.task.all_values(values), given, noise)

    def run(self, wanted: Sequence[str]) -> Columns:
        task, count = self.task, len(self.numbers)
        draws = self.rows * ((task.steps or 1) if task.implied else 1) * max(1, len(task.setup.random(self.scheme)))
        largest = max(1, min(task.batch_sizes[0], MOST_DRAWS_A_CHUNK // draws))
        is_short = task.setup.is_short(self.scheme, self.rows, count)
        at_once = MOST_UNCOMPILED if self.scheme.traceable else MOST_SAMPLING
        parts = (
            np.array_split(np.arange(count), math.ceil(count / at_once)) if is_short else padded_chunks(count, largest)
        )
        chunks = list(on_all_cores(lambda chosen: self.chunk(chosen, tuple(wanted), is_short), parts, "simulating"))
        columns = {
            name: np.concatenate([chunk[name] for chunk in chunks], -1)[: self.trials, ..., :count]
            for name in chunks[0]
        }
        if "settled" in columns and self.is_strict:
            refuse_unsettled(self.scheme, columns["settled"])
        if "present" in columns and not task.setup.ends and columns["present"].all():
            del columns["present"]
        return dict(columns)


@float64
def prepare(
    model: ModelSpec,
    agents: int | None,
    values: Mapping[str, Any],
    *,
    seed: int = 0,
    trials: int | None = None,
    method: Any = None,
    design: Design = None,
    numbers: np.ndarray | None = None,
) -> Simulation:
    """A table sets the number of rows, and of agents if it has subjects, unless these are given."""
    model, batch, agents = model.with_method(method).batch(agents, values)
    task = model.task
    design = task.design if design is None else design
    timetable, function = None, design if callable(design) else None
    if design is not None and function is None:
        timetable = read_design(design, task)
        function = task.design if timetable.extends and callable(task.design) else None
        assert timetable.schedule.present is not None
        length = int(np.flatnonzero(timetable.schedule.present.any(1))[-1]) + 1
        if trials is not None and check_count("The number of trials", trials, MOST_TRIALS) > length:
            raise ModelError(f"The design has {length:,} rows for each agent, so it cannot give {trials:,}.")
        trials = length if trials is None else trials
        agents = agents or timetable.schedule.resets.shape[1]
        if both := timetable.schedule.parameters.keys() & values.keys():
            raise ModelError(f"The design sets '{min(both)}' trial by trial, so it cannot be given a value as well.")
        check_tables(task, batch, timetable.schedule)

    agents = agents or 1
    trials = check_count("The number of trials", task.usual_trials if trials is None else trials, MOST_TRIALS)
    if agents * trials > MOST_ROWS:
        raise ModelError(f"{agents:,} agents of {trials:,} trials make over {MOST_ROWS:,} rows. Use `zoo sweep`.")
    numbers = np.arange(agents) if numbers is None else np.broadcast_to(numbers, agents)
    seed = check_count("seed", seed, MOST_SEED, least=0)
    return Simulation(task, model.scheme(), batch, numbers, seed, trials, timetable, function)


def usual_columns(task: Task) -> list[str]:
    return [*(role.name for role in task.roles), *task.reported, "settled"]


def move_columns(task: Task) -> list[str]:
    """For each decision, the column that holds all its moves."""
    return [f"{'moves' if task.implied else 'true'}_{name}" for name in task.setup.decisions]
