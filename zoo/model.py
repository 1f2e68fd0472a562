"""A model of the zoo: a declaration with its tasks and, if it comes from a paper, its claims and figures."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from graphs.agents.active_inference.mind import ActiveInference
from graphs.agents.agent import Agent
from graphs.core.display import Drawable
from graphs.core.errors import ModelError, unknown
from zoo.data.intake import read_for
from zoo.data.layout import as_list
from zoo.fitting.fit import Fit, fit
from zoo.fitting.likelihood import Likelihood
from zoo.fitting.recovery import synthetic_people
from zoo.papers import claims
from zoo.papers.paper import Paper
from zoo.papers.reproduction import Reproduction
from zoo.simulation import simulate
from zoo.simulation.tables import tidy
from zoo.tasks.fingerprint import fingerprint
from zoo.tasks.roles import Columns
from zoo.tasks.rules import Baseline, LearningRule
from zoo.tasks.schedule import Design
from zoo.tasks.spec import Hosted, ModelSpec, constant
from zoo.tasks.task import DECLARATIONS, Task

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def is_declaration(value: Any) -> bool:
    return isinstance(value, (Task, *DECLARATIONS))


@dataclass(frozen=True, eq=False, repr=False)
class Model(ModelSpec, Drawable):
    """Immutable: `with_values`, `with_task` and `variant` give new models.

    Args:
        name: What results call it.
        tasks: By name, each `Task` or a function that builds one; the first is the default. A function's keyword
            arguments are options that change the graph's shape, and are set like parameters.
        title: What it explains, in a few words.
        paper: Its source, with claims and figures.
        source: The file that its page in the gallery shows.
        sliders: For that page, the values of up to three parameters.
        showcase: The `task` and the values at which that page shows it.
    """

    paper: Paper | None = None

    @staticmethod
    def of(declared: Any, name: str = "model", source: Path | None = None) -> Model:
        """The model that a task, an agent or a bare graph implies. A model stays as it is."""
        if isinstance(declared, Model):
            return replace(declared, name=name, source=source) if source else declared
        if not is_declaration(declared):
            raise ModelError(f"Expected a model, a task or a declared graph, not {type(declared).__name__}.")
        task = declared if isinstance(declared, Task) else Task(declared)
        return Model(name, {"default": constant(task)}, source=source)

    def rival(self, rule: LearningRule | Baseline, name: str = "rule") -> Model:
        """A learning rule in this model's task: on the same world and design, and with the same columns."""
        stated = {option: value for option, value in self.options.items() if option == self.task.sized_by}
        rival = Model(name, {"default": Hosted(name, rule, self)}, f"A baseline for {self.name}", options=stated)
        rival = replace(rival, origin=rule.origin) if isinstance(rule, Baseline) else rival
        rival.task  # noqa: B018  (checks now that it suits)
        return rival

    @property
    def fingerprint(self) -> str:
        """A digest of its structure, tables, mind, design and values; not of its name or its file."""
        return fingerprint(self)

    def run(
        self,
        agents: int | None = None,
        *,
        seed: int = 0,
        trials: int | None = None,
        method: Any = None,
        design: Design = None,
        columns: Sequence[str] | None = None,
        numbers: np.ndarray | None = None,
        **values: Any,
    ) -> Columns:
        """`simulate` as (row, agent) or (row, state, agent) arrays, with states by their numbers.

        `columns` may also ask for the regressors of a fit, and a network's `anticipated_`, `smoothed_` and `memory_`.
        `numbers` says whose random numbers each agent takes.
        """
        settings: dict[str, Any] = {"seed": seed, "trials": trials, "method": method, "design": design}
        simulation = simulate.prepare(self, agents, values, numbers=numbers, **settings)
        usual = simulate.usual_columns(simulation.task)
        found = simulation.run(usual if columns is None else columns)
        for name in (name for name in columns or () if name not in found and name != "measures"):
            raise unknown("column", name, usual)
        return found

    def plot_trial(
        self,
        trial: int = 1,
        path: str | os.PathLike[str] | None = None,
        *,
        seed: int = 0,
        method: Any = None,
        design: Design = None,
    ) -> Figure:
        """One trial of an active-inference agent, counted from 1: that of the first agent that `simulate` gives."""
        from graphs.drawing.trial import plot_trial

        if not isinstance(getattr(self.declaration, "mind", None), ActiveInference):
            raise ModelError(f"Only active inference has such trials to plot, and '{self.name}' does not use it.")

        def record_traces(agent: Agent) -> None:
            for level in filter(None, (agent, agent.lower)):
                level.replace_mind(neural=True)

        traced = self.variant(record_traces)
        simulation = simulate.prepare(traced, 1, {}, seed=seed, method=method, design=design)
        return plot_trial(simulation.first_agent(trial), trial, path)

    def simulate(
        self,
        agents: int | None = None,
        *,
        seed: int = 0,
        trials: int | None = None,
        method: Any = None,
        design: Design = None,
        **values: Any,
    ) -> pd.DataFrame:
        """One row a trial, in the form that `fit` reads.

        Args:
            agents: How many; by default one, or as many as the design has subjects.
            seed: An agent's result depends on this and on its number alone.
            trials: Rows for each agent; by default the design's or the task's.
            method: A scheme or its name.
            design: In place of the task's own: a DataFrame, a file, or a function `design(rng, p, trials)`.
            values: Parameters, each with one value or a list with one for each agent.
        """
        simulation = simulate.prepare(self, agents, values, seed=seed, trials=trials, method=method, design=design)
        count, subjects = len(simulation.numbers), simulation.timetable and simulation.timetable.subjects
        subjects = np.arange(1, count + 1) if subjects is None or len(subjects) < count else subjects[:count].to_numpy()
        listed: Mapping[str, Any] = {name: own for name, own in simulation.values.varying.items() if own.ndim == 1}
        return tidy(simulation.task, simulation.run(simulate.usual_columns(simulation.task)), subjects, listed)

    def cohort(self, people: int, *, seed: int = 0) -> dict[str, np.ndarray]:
        """The free parameters of synthetic people: from the task's own cohort where it has one, or else the priors."""
        return synthetic_people(self, people, seed)

    def fit(self, data: Any, layout: Any = None, **settings: Any) -> Fit:
        """Fit each person on their own; by default their posterior under the priors.

        Args:
            data: A DataFrame with one row a trial; or a file, a folder, a pattern, or a list of these.
            layout: A `zoo.Layout`, or the path of its file.
            settings: Those of `zoo.fitting.fit.fit`.
        """
        ((model, people),) = read_for([self], data, layout)
        return fit(model, people, **settings)

    def fit_group(
        self,
        data: Any,
        layout: Any = None,
        *,
        groups: str | Sequence[str] = (),
        covariates: str | Sequence[str] = (),
        condition: str | None = None,
        **settings: Any,
    ) -> Any:
        """Fit everyone together in a hierarchical model; see `zoo.fitting.hierarchy.fit_group`."""
        from zoo.fitting.hierarchy import fit_group

        groups, covariates = as_list(groups), as_list(covariates)
        ((model, people),) = read_for([self], data, layout, by=[*groups, *covariates], condition=condition)
        return fit_group(model, people, groups=groups, covariates=covariates, condition=condition, **settings)

    def log_likelihood(self, data: Any, layout: Any = None, method: Any = None) -> pd.Series:
        """Of each person's responses, at the model's present values."""
        ((model, people),) = read_for([self.with_method(method)], data, layout)
        likelihood = Likelihood(model, people, free=[])
        totals = likelihood.totals(np.zeros((0, len(people))), np.arange(len(people)))
        if np.isnan(np.asarray(totals)).all():
            raise ModelError(
                "The model gives no valid probabilities for anyone. Either those of a policy, a rule or a mind are "
                "negative or do not sum to 1, or the data are impossible under its beliefs."
            )
        return pd.Series(totals, people.subjects)

    def reproduction(self, method: Any = None, seed: int = 0, full: bool = True) -> Reproduction:
        if self.paper is None:
            raise ModelError(f"The model '{self.name}' comes from no paper, so it has no claims to reproduce.")
        model = self.with_values(
            **{name: value for name, value in self.paper.values.items() if name not in self.values}
        )
        scheme = self.scheme(method)
        return Reproduction(model, scheme.name if method is None or isinstance(method, str) else scheme, seed, full)

    def reproduce(self, method: Any = None, *, seed: int = 0, full: bool = True) -> pd.DataFrame:
        """The paper's claims, computed now, each with its verdict."""
        attempt = self.reproduction(method, seed, full)
        assert self.paper
        return claims.table(self.name, self.scheme(method).name, self.paper.claims(attempt))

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

    def __repr__(self) -> str:
        return f"<Model '{self.name}'{f': {self.title}' if self.title else ''}>"
