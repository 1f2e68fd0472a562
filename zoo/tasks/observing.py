"""Tasks in which a participant watches, then rates or chooses, without changing what comes next."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from graphs.agents.observer import Trial, observe
from graphs.agents.world import is_given, sample_trial
from graphs.core.arrays import Array, draw, softmax
from graphs.declare.blueprint import Blueprint
from graphs.declare.network import Network
from graphs.declare.nodes import DISCRETE
from graphs.declare.parameters import Parameter, Values
from graphs.inference.methods import NETWORK_SCHEMES
from zoo.tasks.task import LAPSE, Columns, Role, Task, with_lapse

CHOICE_PRECISION = Parameter(1.0, (0.01, 20), "how reliably the better option is chosen", "β", free=True, log=True)


@dataclass(frozen=True)
class Rating:
    """A rating from 0 to 100, drawn from the belief about a node whose states are ordered.

    It is asked after the last step of each trial or, if `opening`, before a block's first observation.
    """

    node: str
    column: str = "rating"
    opening: bool = False

    def role(self, blueprint: Blueprint) -> Role:
        codes = tuple(np.linspace(0, 100, blueprint.sizes[self.node]).round().astype(int).tolist())
        when = "before the first observation" if self.opening else "after the observation"
        return Role(
            self.column, codes, (0, 100), True, not self.opening, f"rating of {self.node} {when}", not self.opening
        )

    def probabilities(self, run: Trial, values: Values) -> Array:
        beliefs = run.predicted if self.opening else run.filtered
        return beliefs.get(self.node, run.smoothed.marginals[self.node])

    def asked(self, resets: Array, steps: int) -> Array:
        return resets if self.opening else (np.arange(len(resets)) % steps == steps - 1)[:, None]


@dataclass(frozen=True)
class Choice:
    """A decision, made by a softmax of its options' expected utilities with the parameter `choice_precision`."""

    node: str
    column: str = "choice"

    def role(self, blueprint: Blueprint) -> Role:
        return Role(self.column, blueprint[self.node].states, response=True, meaning=blueprint[self.node].meaning)

    def probabilities(self, run: Trial, values: Values) -> Array:
        return softmax(values(lambda p: p.choice_precision) * run.utilities[self.node], axis=2)

    def asked(self, resets: Array, steps: int) -> Array:
        return True


@dataclass(frozen=True, eq=False)
class ObserverTask(Task):
    """A row of data is one step. What the design leaves open is sampled from the observer's own network."""

    responses: Sequence[Rating | Choice] = ()

    @staticmethod
    def of(network: Network) -> ObserverTask:
        """The task that a bare network implies: watch the observed nodes, and make the decisions."""
        decisions = [node.name for node in network.blueprint.of_kind("decision")]
        if decisions:
            wanted = {"choice_precision": CHOICE_PRECISION, "lapse": LAPSE}
            missing = {name: p for name, p in wanted.items() if name not in network.parameters.declared}
            network = network.variant(lambda twin: twin.parameter(**missing))
        choices = [Choice(name, name) for name in decisions]
        return ObserverTask(network, choices, trials=100 if network.steps is None else 50 * network.steps)

    @cached_property
    def blueprint(self) -> Blueprint:
        return self.declaration.blueprint

    @property
    def passive(self) -> bool:
        return True

    @property
    def rows_a_trial(self) -> int:
        return self.blueprint.steps or (self.trials if self.blueprint.temporal else 1)

    @cached_property
    def watched(self) -> list[str]:
        seen = {parent.name for _, _, rule in self.blueprint.rules("decision") for parent in rule.parents}
        nodes = self.blueprint.of_kind("chance", "signal", "input")
        return [node.name for node in nodes if node.observed or node.name in seen]

    @property
    def hidden(self) -> list[str]:
        return [node.name for node in self.blueprint.of_kind("chance") if node.name not in self.watched]

    @cached_property
    def roles(self) -> tuple[Role, ...]:
        stimuli = [
            Role(name, self.blueprint[name].states, meaning=self.blueprint[name].meaning) for name in self.watched
        ]
        return (*stimuli, *(response.role(self.blueprint) for response in self.responses))

    @property
    def methods(self) -> Mapping[str, Any]:
        return {name: scheme for name, scheme in NETWORK_SCHEMES.items() if scheme.traceable} | dict(self.settings)

    @cached_property
    def labels(self) -> Mapping[str, Sequence[Hashable]]:
        kinds = ("true", "p", "predicted", "anticipated", "utility")
        return {f"{kind}_{node.name}": node.states for kind in kinds for node in self.blueprint.of_kind(*DISCRETE)}

    @property
    def reported(self) -> Sequence[str]:
        beliefs = [f"p_{name}" for name in self.hidden if self.watched]
        utilities = [f"utility_{node.name}" for node in self.blueprint.of_kind("decision")]
        return [
            *(f"true_{name}" for name in self.hidden),
            *beliefs,
            *utilities,
            *(f"p_{own.column}" for own in self.responses if isinstance(own, Choice)),
        ]

    @property
    def draws(self) -> int:
        return len(self.blueprint.nodes) + len(self.responses)

    def by_trial(self, column: Array) -> Array:
        return column.reshape(-1, self.rows_a_trial, *column.shape[1:])

    def by_row(self, series: Array) -> Array:
        """(trial, step, ...) as (row, ...); what occurs once a trial stands in each of its rows."""
        full = jnp.broadcast_to(series, (len(series), self.rows_a_trial, *series.shape[2:]))
        return full.reshape(-1, *series.shape[2:])

    def play(self, values: Values, scheme: Any, scheduled: Columns, uniforms: Array) -> Columns:
        nodes = len(self.blueprint.nodes)
        fixed = {name: self.by_trial(column) for name, column in scheduled.items() if name in self.blueprint.nodes}
        noise = self.by_trial(uniforms[:, :nodes]).swapaxes(1, 2)
        world = jax.vmap(lambda given, own: sample_trial(self.blueprint, values, given, own))(fixed, noise)
        shown = {name: self.by_row(world[name]) for name in self.watched}
        for name in (name for name in shown if f"missing_{name}" in scheduled):
            shown[name] = jnp.where(
                scheduled[f"missing_{name}"], -1 if self.blueprint[name].states else np.nan, shown[name]
            )
        probabilities, beliefs = self.follow(values, scheme, shown | {"reset": scheduled["reset"]})
        offered = {f"p_{name}": own for name, own in probabilities.items()}
        for index, response in enumerate(self.responses):
            chosen = draw(probabilities[response.column].swapaxes(0, 1), uniforms[:, nodes + index])
            shown[response.column] = jnp.where(response.asked(scheduled["reset"], self.rows_a_trial), chosen, -1)
        return {f"true_{name}": self.by_row(world[name]) for name in self.hidden} | beliefs | offered | shown

    def prepare(self, data: Columns) -> Columns:
        """An observation cannot be weighed without the inputs that it depends on."""
        data = dict(data)
        for _, node, rule in self.blueprint.rules("chance", "signal"):
            for name in self.blueprint.inputs(rule) if node.name in data else ():
                data[node.name] = np.where(np.isnan(data[name]), -1 if node.states else np.nan, data[node.name])
        return data

    def follow(self, values: Values, scheme: Any, data: Columns) -> tuple[Columns, Columns]:
        resets = self.by_trial(data["reset"])
        evidence = {name: self.by_trial(data[name]) for name in self.watched}
        for node in self.blueprint.of_kind("input"):
            # Padding and missed trials have no input; any usable value serves, since nothing is observed there.
            evidence[node.name] = jnp.where(is_given(evidence[node.name]), evidence[node.name], node.rule.table.flat[0])
        if not (self.watched or self.responses):
            return {}, {}
        run = observe(self.blueprint, scheme, values, evidence, resets.shape, resets[:, 0])
        groups = {
            "p": run.smoothed.marginals | run.filtered,
            "predicted": run.predicted,
            "anticipated": run.anticipated,
            "utility": run.utilities,
            "memory": {key: counts[:, None] for key, counts in run.memory.items()},
        }
        beliefs = {
            f"{kind}_{name}": self.by_row(series) for kind, group in groups.items() for name, series in group.items()
        }
        if "converged" in run.smoothed.diagnostics:
            beliefs["settled"] = self.by_row(run.smoothed.diagnostics["converged"][:, None])
        probabilities = {
            response.column: with_lapse(self.by_row(response.probabilities(run, values)), values(lambda p: p.lapse))
            for response in self.responses
        }
        return probabilities, beliefs
