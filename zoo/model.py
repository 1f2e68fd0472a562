"""A model of the zoo: a declaration with its tasks and, if it comes from a paper, its claims and figures."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from graphs.agents.agent import Agent
from graphs.agents.closed_loop import ClosedLoop
from graphs.core.arrays import Array, float64
from graphs.core.errors import ModelError, check_count, unknown
from graphs.declare.cpds import DiscreteBayesianNetwork
from graphs.declare.network import as_network
from graphs.declare.parameters import Parameter, Parameters, Values
from graphs.declare.programs import StateSpace
from graphs.inference.methods import choose
from zoo.data.intake import Layout, read_data
from zoo.fitting.fit import Fit, fit
from zoo.fitting.likelihood import Likelihood
from zoo.papers import claims as claims_as_data
from zoo.papers.reproduction import Reproduction
from zoo.results.figures import Figure
from zoo.simulation import simulate as simulation
from zoo.tasks.acting import AgentTask
from zoo.tasks.closed_loop import LoopTask, WatchTask
from zoo.tasks.observing import ObserverTask
from zoo.tasks.task import Columns, Design, Task

Edit = Callable[[Any], object]
DEFAULT_TASKS: dict[type, Callable[[Any], Task]] = {
    DiscreteBayesianNetwork: lambda network: ObserverTask.of(as_network(network)),
    Agent: AgentTask.of,
    ClosedLoop: LoopTask.of,
    StateSpace: WatchTask,
}


def is_declaration(value: Any) -> bool:
    return isinstance(value, (Task, *DEFAULT_TASKS))


@dataclass(frozen=True)
class Paper:
    citation: str
    page: Path
    """A Markdown file: the idea in its first paragraph, then equations, assumptions and departures."""
    claims: Callable[[Reproduction], Iterable[claims_as_data.Claim]]
    figures: Callable[[Reproduction], Iterable[Figure]]
    method: str = "exact"
    """The method that the paper used."""
    findings: Callable[[Reproduction], tuple[Figure, list[str]]] | None = None
    """What `zoo compare` adds about the paper's approximation: a figure, and sentences with its numbers."""


@functools.lru_cache(maxsize=128)
def _build(factory: Callable[..., Task], options: tuple[tuple[str, Any], ...], edits: tuple[Edit, ...]) -> Task:
    """Models that differ only in their values share a task, and with it every compilation."""
    if not edits:
        return factory(**dict(options))
    task = _build(factory, options, edits[:-1])
    return replace(task, declaration=task.declaration.variant(edits[-1]))


@dataclass(frozen=True, eq=False)
class Model:
    """Immutable: `with_values`, `with_task` and `variant` give new models.

    `tasks` holds functions that build each task, the default first. Their keyword arguments are the options that
    change the graph's shape, and are set like parameters.
    """

    name: str
    tasks: Mapping[str, Callable[..., Task]]
    title: str = ""
    paper: Paper | None = None
    source: Path | None = None
    sliders: Mapping[str, Sequence[float]] = field(default_factory=dict)
    showcase: Mapping[str, Any] = field(default_factory=dict)
    """The `task` and the values at which the gallery shows the model."""
    task_name: str = ""
    options: Mapping[str, Any] = field(default_factory=dict)
    values: Mapping[str, Any] = field(default_factory=dict)
    edits: tuple[Edit, ...] = ()
    base: Model | None = None
    fitted: Mapping[str, bool] = field(default_factory=dict)
    """Parameters that were freed or fixed, against their declaration."""

    @staticmethod
    def of(declared: Any, name: str = "model", source: Path | None = None) -> Model:
        """A model from another, from a task, or from a bare declaration."""
        if isinstance(declared, Model):
            return replace(declared, name=name, source=source) if source else declared
        if not is_declaration(declared):
            raise ModelError(f"Expected a model, a task or a declared graph, not {type(declared).__name__}.")
        makers = [make for kind, make in DEFAULT_TASKS.items() if isinstance(declared, kind)]
        task = makers[0](declared) if makers else declared
        return Model(name, {"default": lambda: task}, source=source)

    @property
    def _factory(self) -> Callable[..., Task]:
        return self.tasks[self.task_name or next(iter(self.tasks))]

    @property
    def shape_options(self) -> dict[str, Any]:
        return {
            name: self.options.get(name, p.default) for name, p in inspect.signature(self._factory).parameters.items()
        }

    @cached_property
    def task(self) -> Task:
        return _build(self._factory, tuple(self.shape_options.items()), self.edits)

    @cached_property
    def declaration(self) -> Any:
        """The graph at the model's values, which `graphs.infer`, `compare` and `draw` work on."""
        return self.task.declaration.with_values(**self.values)

    @property
    def parameters(self) -> Parameters:
        return self.declaration.parameters

    @property
    def example(self) -> Any:
        example = self.task.example
        return example(self.declaration) if callable(example) else example

    @property
    def schemes(self) -> Mapping[str, Any]:
        return {**getattr(self.declaration, "schemes", {}), **self.task.settings}

    def scheme(self, method: Any = None) -> Any:
        return choose(self.task.methods, method or self.task.method)

    def named(self, name: str) -> Model:
        return self if name == self.name else replace(self, name=name)

    def with_task(self, name: str | None) -> Model:
        """The same model in another task. Values that the new task does not have are left behind."""
        if name is None or name == (self.task_name or next(iter(self.tasks))):
            return self
        if name not in self.tasks:
            raise unknown("task", name, self.tasks, f"of the model '{self.name}'")
        moved = replace(self, task_name=name, options={}, values={})
        known = {*moved.shape_options, *moved.task.declaration.parameters.declared}
        return moved.with_values(
            **{key: value for key, value in {**self.options, **self.values}.items() if key in known}
        )

    def with_values(self, **values: Any) -> Model:
        if not values:
            return self
        shapes = self.shape_options
        options = {
            name: Parameter(shapes[name], whole=True, choices=(value,)).check(name, value)
            for name, value in values.items()
            if name in shapes
        }
        reshaped = replace(self, options={**self.options, **options})
        for name in values.keys() - shapes:
            if name not in {*(own := reshaped.task.declaration.parameters).declared, *own.tied}:
                raise unknown("parameter", name, [*own.declared, *shapes], f"of the model '{self.name}'")
        changed = replace(reshaped, values={**self.values, **{k: v for k, v in values.items() if k not in shapes}})
        changed.declaration  # noqa: B018  (checks the values now)
        return changed

    def fix(self, **values: Any) -> Model:
        """Set parameters and leave them out of fits."""
        return replace(self.with_values(**values), fitted={**self.fitted, **dict.fromkeys(values, False)})

    def free(self, *names: str) -> Model:
        """Have fits estimate these parameters too."""
        for name in names:
            if self.parameters[name].is_option or np.ndim(self.parameters[name].default):
                raise ModelError(f"'{name}' is an option or an array. Only single numbers can be fitted.")
        return replace(self, fitted={**self.fitted, **dict.fromkeys(names, True)})

    @property
    def free_parameters(self) -> list[str]:
        return [name for name, p in self.parameters.declared.items() if self.fitted.get(name, p.free)]

    def variant(
        self,
        edit: Edit | None = None,
        *,
        name: str | None = None,
        title: str = "",
        showcase: Mapping[str, Any] | None = None,
        **values: Any,
    ) -> Model:
        """A model whose declaration `edit` has changed, on a copy. It serves as a decorator too.

        `values` become its defaults, and `showcase` holds those that only its page in the gallery uses.
        """
        if not (edit is None or callable(edit)):
            raise ModelError(f"A variant takes a function that edits the graph, not {edit!r}.")
        named = edit.__name__ if inspect.isfunction(edit) and edit.__name__.isidentifier() else self.name
        code = getattr(edit, "__code__", None)
        changed = replace(
            self,
            name=name or named,
            title=title or (inspect.getdoc(edit) if inspect.isfunction(edit) else None) or f"A variant of {self.name}",
            source=Path(code.co_filename) if code else self.source,
            edits=(*self.edits, edit) if edit else self.edits,
            base=self,
            showcase=showcase or {},
        )
        kept = changed.task.declaration.parameters.declared
        return replace(changed, values={k: v for k, v in self.values.items() if k in kept}).with_values(**values)

    @property
    def base_at_same_values(self) -> Model | None:
        """What a variant is set beside, so that only its edit differs."""
        if self.base is None:
            return None
        base = self.base.with_task(self.task_name or None)
        shared = self.values.keys() & base.parameters.declared
        return base.with_values(**{name: self.values[name] for name in shared})

    @float64
    def batch(self, agents: int | None, values: Mapping[str, Any]) -> tuple[Model, Values, int]:
        """Split values into those that all agents share and those that are listed with one entry an agent."""
        declared = self.parameters.declared
        listed = {
            name for name in values if name in declared and np.ndim(values[name]) > np.ndim(declared[name].default)
        }
        model = self.with_values(**{name: value for name, value in values.items() if name not in listed})
        varying = {
            name: np.moveaxis(declared[name].check_numbers(name, values[name]), 0, -1)
            for name in values
            if name in listed
        }
        counts = {value.shape[-1] for value in varying.values()} | ({agents} if agents is not None else set())
        if len(counts) > 1:
            raise ModelError(
                f"Each list of values needs one entry an agent, but the numbers given are {sorted(counts)}."
            )
        batch = model.parameters.batch(varying)
        if varying:
            model.declaration.check_batch(batch)
        return model, batch, check_count("The number of agents", counts.pop() if counts else 1, simulation.MOST_AGENTS)

    def run(
        self,
        agents: int | None = None,
        *,
        seed: int = 0,
        trials: int | None = None,
        method: Any = None,
        columns: Sequence[str] | None = None,
        design: Design | None = None,
        given: Columns | None = None,
        numbers: Array = None,
        **values: Any,
    ) -> Columns:
        """`simulate` as arrays with the agents last. `numbers` says whose random stream each agent takes."""
        model, batch, agents = self.batch(agents, values)
        task = model.task
        trials = check_count("The number of trials", task.trials if trials is None else trials, simulation.MOST_TRIALS)
        if agents * trials > simulation.MOST_ROWS:
            raise ModelError(
                f"{agents:,} agents of {trials:,} trials make over {simulation.MOST_ROWS:,} rows. Use `zoo sweep`."
            )
        wanted = [*(role.name for role in task.roles), *task.reported, "settled"] if columns is None else columns
        numbers = np.arange(agents) if numbers is None else np.broadcast_to(numbers, agents)
        return simulation.run(task, model.scheme(method), batch, numbers, seed, trials, wanted, design, given)

    def simulate(
        self,
        agents: int | None = None,
        *,
        seed: int = 0,
        trials: int | None = None,
        method: Any = None,
        design: Design | None = None,
        **values: Any,
    ) -> pd.DataFrame:
        """One row a trial. A parameter may be given one value, or a list with one for each agent."""
        columns = self.run(agents, seed=seed, trials=trials, method=method, design=design, **values)
        model, batch, agents = self.batch(agents, values)
        listed = {name: batch.varying[name] for name in batch.varying if batch.varying[name].ndim == 1}
        return simulation.tidy(model.task, columns, np.arange(1, agents + 1), listed)

    def fit(self, data: Any, layout: Layout | None = None, **settings: Any) -> Fit:
        """Fit each person. `data` is a file or a DataFrame with one row a trial; see `zoo.fitting.fit.fit`."""
        return fit(self, read_data(data, self.task, layout), **settings)

    def fit_group(self, data: Any, layout: Layout | None = None, **settings: Any) -> Fit:
        """Fit everyone together in a hierarchical model; see `zoo.fitting.hierarchy.fit_group`."""
        from zoo.fitting.hierarchy import fit_group

        return fit_group(self, read_data(data, self.task, layout), **settings)

    def log_likelihood(self, data: Any, layout: Layout | None = None, method: Any = None) -> pd.Series:
        """Of each person's responses, at the model's present values."""
        people = read_data(data, self.task, layout)
        likelihood = Likelihood(self, people, method, free=[])
        return pd.Series(likelihood.totals(np.zeros((0, len(people))), np.arange(len(people))), people.subjects)

    def reproduction(self, method: str | None = None, seed: int = 0, full: bool = True) -> Reproduction:
        if self.paper is None:
            raise ModelError(f"The model '{self.name}' comes from no paper, so it has no claims to reproduce.")
        return Reproduction(self, self.scheme(method).name, seed, full)

    def reproduce(self, method: str | None = None, *, seed: int = 0, full: bool = True) -> pd.DataFrame:
        """The paper's claims, computed now, each with its verdict."""
        attempt = self.reproduction(method, seed, full)
        assert self.paper
        return claims_as_data.table(self.name, attempt.method, self.paper.claims(attempt))

    def parameter_table(self) -> pd.DataFrame:
        rows = {
            name: {
                "symbol": p.symbol,
                "value": np.asarray(self.parameters.values[name]).tolist(),
                "allowed": ", ".join(p.choices)
                or ("true, false" if isinstance(p.default, bool) else "{:g} to {:g}".format(*p.bounds)),
                "fitted": name in self.free_parameters,
                "meaning": p.meaning,
            }
            for name, p in self.parameters.declared.items()
        }
        shape = {"symbol": "", "allowed": "", "fitted": False, "meaning": "an option of the task"}
        rows |= {name: shape | {"value": value} for name, value in self.shape_options.items()}
        columns = ["symbol", "value", "allowed", "fitted", "meaning"]
        return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="parameter"), columns, dtype=object)

    def __getstate__(self) -> dict[str, Any]:
        """Workers build the task again, and keep it for all their jobs."""
        return {own.name: getattr(self, own.name) for own in fields(self)}

    def __repr__(self) -> str:
        return f"<Model '{self.name}'{f': {self.title}' if self.title else ''}>"

    def _repr_svg_(self) -> str:
        from graphs.drawing import to_svg

        return to_svg(self)
