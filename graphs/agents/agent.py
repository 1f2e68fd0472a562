"""An agent has a world that makes its outcomes, and a mind that may invert a graph of its own."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from types import MappingProxyType
from typing import Any

from graphs.agents.active_inference.mind import ActiveInference
from graphs.agents.paired import Paired
from graphs.agents.protocol import Mind
from graphs.agents.records import Intervention
from graphs.agents.setup import Measures, Setup
from graphs.agents.world import NetworkWorld
from graphs.core.errors import ModelError, listing, unknown
from graphs.declare.network import Network, as_network


@dataclass(eq=False)
class Agent(Paired):
    """An agent on networks, which share their observed nodes and decisions by name.

    Args:
        world: The network that makes what happens.
        beliefs: The network that the mind inverts, or None for a mind that has none.
        mind: The way of choosing: `ExpectedUtility`, `ActiveInference`, `KLControl`, or a `Mind` of your own.
        interventions: Changes of parameters during a run.
        measures: From a finished trial, an `Episode`, to named numbers that results report and interventions watch.
    """

    world: Network
    beliefs: Network
    mind: Mind
    interventions: Sequence[Intervention] = ()
    measures: Measures | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.mind, Mind):
            raise ModelError(f"An agent's mind is an instance of a subclass of graphs.Mind, not {self.mind!r}.")
        self.world = as_network(self.world)
        self.beliefs = Network("beliefs") if self.beliefs is None else as_network(self.beliefs)
        known = {**self.beliefs.parameters.declared, **self.beliefs.parameters.tied}
        if missing := {name: p for name, p in self.mind.parameters.items() if name not in known}:
            self.beliefs = self.beliefs.variant(lambda beliefs: beliefs.parameter(**missing))
        if self.beliefs.blueprint.nodes:
            self._check_graphs()
        self._check_parameters(self.interventions)
        self.mind.check(self.beliefs.blueprint, self.parameters.batch())

    def _check_graphs(self) -> None:
        world, beliefs = self.world.blueprint, self.beliefs.blueprint
        if world.trial_steps != beliefs.trial_steps:
            raise ModelError(f"The world has {self.world.steps} steps, but the beliefs have {self.beliefs.steps}.")
        for node in beliefs.of_kind("chance", "signal", "decision"):
            if node.kind != "decision" and node.name not in beliefs.watched:
                continue
            if node.name not in world.nodes:
                raise ModelError(f"The beliefs expect the {node.kind} node '{node.name}', which the world lacks.")
            if (twin := world[node.name]).states != node.states or twin.kind != node.kind:
                raise ModelError(
                    f"Node '{node.name}' is a {node.kind} with the states {listing(node.states)} in the beliefs, "
                    f"but a {twin.kind} with {listing(twin.states)} in the world."
                )
            if twin.once != node.once:
                raise ModelError(f"Node '{node.name}' occurs once in one of the graphs, but repeats in the other.")
        for node in world.of_kind("decision"):
            if node.name not in beliefs.nodes:
                raise ModelError(f"The world has the decision '{node.name}', which the beliefs lack.")

    @property
    def setup(self) -> Setup:
        world, beliefs = NetworkWorld(self.world.blueprint, **self.world_parameters), self.beliefs.blueprint
        believed = NetworkWorld(beliefs) if beliefs.nodes else world
        decisions, visible = tuple(believed.decisions), tuple(believed.observed)
        inputs, interventions = {**believed.inputs, **world.inputs}, tuple(self.interventions)
        return Setup(
            world, beliefs, self.mind, self.parameters, decisions, visible, inputs, interventions, self.measures
        )

    @property
    def schemes(self) -> Mapping[str, Any]:
        """Methods of its own for inference on the beliefs."""
        return self.mind.schemes(self.parameters.batch())

    def replace_mind(self, **changes: Any) -> None:
        """Change the arguments that the mind was declared with, such as `habits` or `action_precision`."""
        mind: Any = self.mind
        settings = [setting.name for setting in fields(mind)] if is_dataclass(mind) else []
        for name in changes.keys() - settings:
            raise unknown("setting", name, settings, f"of {type(mind).__name__}")
        self.mind = replace(mind, **changes)

    @property
    def policies(self) -> Mapping[str, dict[str, list[Hashable]]]:
        """By name, each policy of an active-inference agent: for each decision, its option at each move."""
        return MappingProxyType(self._active_inference.listed(self.beliefs.blueprint))

    def remove_policies(self, *names: str) -> None:
        """The other policies keep their prior odds, and their counts of habit."""
        for name in (name for name in names if name not in list(self.policies)):
            raise unknown("policy", name, self.policies)
        kept = {name: policy for name, policy in self.policies.items() if name not in names}
        self.mind = self._active_inference.with_policies(self.beliefs.blueprint, kept)

    def add_policy(self, name: str, policy: Mapping[str, Sequence[Hashable]]) -> None:
        """`policy` gives each decision one option a move. It starts as probable as the others are on average."""
        if name in self.policies:
            raise ModelError(f"The policy '{name}' is declared already.")
        self.mind = self._active_inference.with_policies(self.beliefs.blueprint, {**self.policies, name: policy})

    @property
    def _active_inference(self) -> ActiveInference:
        if not isinstance(self.mind, ActiveInference):
            raise ModelError(
                f"Only active inference has a list of policies, and this mind is {type(self.mind).__name__}."
            )
        return self.mind
