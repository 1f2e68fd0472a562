"""Beliefs about the hidden factors under each policy, from the shared engines.

Each pair of policy and agent is one case. With the controls set by the policy, what remains is an ordinary
temporal network whose outcomes enter as likelihoods.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import jax.numpy as jnp
import networkx as nx
import numpy as np
from jaxtyping import Bool, Float, Int

from graphs.agents.active_inference.observation_model import ObservationModel
from graphs.core.arrays import LOG_OF_ZERO, Array, log
from graphs.core.compiling import stored
from graphs.declare.blueprint import Blueprint, Variable
from graphs.declare.nodes import Node, Rule, as_parents
from graphs.inference.discrete.marginal import Levels, Marginal
from graphs.inference.discrete.message_passing import FLOOR, MessagePassing
from graphs.inference.discrete.sum_product import Factor
from graphs.inference.problem import Problem, Scheme, at


def under_policies(beliefs: Blueprint, observations: ObservationModel) -> Blueprint:
    """The factors without their controls, and one signal for each part of the likelihood."""

    def uncontrolled(rule: Rule) -> Rule:
        return Rule(parents=tuple(parent for parent in rule.parents if parent.name in observations.factors))

    factors = (beliefs[name] for name in observations.factors)
    nodes = [
        replace(node, rule=uncontrolled(node.rule), first=node.first and uncontrolled(node.first)) for node in factors
    ]
    # The last signal never has evidence; it keeps a factor with no outcome among the hidden ones.
    scopes = enumerate([*observations.parts, observations.factors])
    nodes += [Node(f"(likelihood {index})", "signal", Rule(parents=as_parents(scope))) for index, scope in scopes]
    return Blueprint({node.name: node for node in nodes}, beliefs.steps)


def independent_parts(blueprint: Blueprint) -> list[Blueprint]:
    """Groups of factors with no edge or likelihood between them, whose joint need never be formed."""
    nodes = list(blueprint.nodes.values())[:-1]
    graph = nx.empty_graph(node.name for node in nodes)
    graph.add_edges_from((node.name, parent.name) for node in nodes for rule in node.rules for parent in rule.parents)
    return [
        Blueprint({node.name: node for node in nodes if node.name in part}, blueprint.steps)
        for part in nx.connected_components(graph)
    ]


def control_index(
    beliefs: Blueprint, rule: Rule, plans: Mapping[str, Int[Array, "policy move"]], policy: int, step: int
) -> tuple:
    """Where in a table a policy's controls point."""
    return tuple(
        plans[parent.name][policy, step - 1] if parent.name in plans else slice(None)
        for parent in beliefs.discrete_parents(rule)
    )


class Perception:
    def __init__(
        self,
        beliefs: Blueprint,
        observations: ObservationModel,
        plans: Mapping[str, Int[Array, "policy move"]],
        scheme: Scheme,
        numbers: Mapping[str, Array],
        counts: Mapping[str, Array],
        agents: int,
    ) -> None:
        self.observations, self.scheme, self.agents = observations, scheme, agents
        self.policies, steps = len(next(iter(plans.values()))), beliefs.steps or 1

        def by_policy(series: Float[Array, "#step ... #agent"], rule: Rule) -> Float[Array, "#step ... #case"]:
            """A rule's table or counts, with the controls that each policy sets at each step."""
            if not any(parent.name in plans for parent in rule.parents):
                return self.tile(series)
            by_step = []
            for step in range(steps):
                indices = (control_index(beliefs, rule, plans, policy, max(step, 1)) for policy in range(self.policies))
                by_step.append(self.join([at(series, step)[index] for index in indices]))
            return jnp.stack(by_step)

        policy_tables, policy_counts = {}, {}
        for key, node, rule in beliefs.rules("chance"):
            if node.name in observations.factors:
                count_series = counts[key][None] if key in counts else None
                policy_tables[key] = by_policy(numbers[key], rule)
                if count_series is not None:
                    policy_counts[key] = by_policy(count_series, rule)
        self.problem = Problem(under_policies(beliefs, observations), steps, policy_tables, {}, counts=policy_counts)
        self.blocks: list[list[Array]] = []
        if isinstance(scheme, Marginal):
            levels = Levels(self.problem)
            self.sites = levels.sites()
            self.site_beliefs = [
                jnp.broadcast_to(start, (len(start), self.policies * agents)) for start in levels.start()
            ]

    def join(self, by_policy: list[Float[Array, "*rest #agent"]]) -> Float[Array, "*rest case"]:
        full = [jnp.broadcast_to(array, (*array.shape[:-1], self.agents)) for array in by_policy]
        return jnp.concatenate(full, axis=-1)

    def tile(self, array: Float[Array, "*rest #agent"]) -> Float[Array, "*rest #case"]:
        return array if array.shape[-1] == 1 else self.join([array] * self.policies)

    def split(self, array: Float[Array, "*rest #case"]) -> Float[Array, "*rest policy agent"]:
        full = jnp.broadcast_to(array, (*array.shape[:-1], self.policies * self.agents))
        return stored(stored(full).reshape(*array.shape[:-1], self.policies, self.agents))

    def update(
        self, block: list[Array], live: Bool[Array, "policy agent"]
    ) -> tuple[dict[Variable, Float[Array, "_state policy agent"]], Float[Array, "policy agent"]]:
        """Take in the next step's likelihood; gives the beliefs and the negative free energy."""
        self.blocks.append([self.tile(jnp.asarray(array)) for array in block])
        if isinstance(self.scheme, Marginal):
            beliefs, energy = self._pass_messages(self.scheme.passing, stored(live.ravel()))
        else:
            beliefs, energy = self._smooth()
        return {variable: self.split(belief) for variable, belief in beliefs.items()}, self.split(energy)

    def _pass_messages(
        self, passing: MessagePassing, live: Bool[Array, " case"]
    ) -> tuple[dict[Variable, Float[Array, "_state case"]], Float[Array, " case"]]:
        step = len(self.blocks) - 1
        scopes = [tuple((name, step) for name in scope) for scope in self.observations.parts]
        block = list(map(Factor, scopes, self.blocks[step]))
        self.sites = [site._replace(evidence=[block]) if site.variable[1] == step else site for site in self.sites]
        flattened = passing.flatten(self.site_beliefs)
        swept, energy, _ = passing.run(self.sites, flattened)
        self.site_beliefs = [jnp.where(live, new, old) for new, old in zip(swept, flattened, strict=True)]
        return {site.variable: belief for site, belief in zip(self.sites, self.site_beliefs, strict=True)}, energy

    def _smooth(self) -> tuple[dict[Variable, Float[Array, "_state case"]], Float[Array, " case"]]:
        steps = self.problem.steps
        signals: dict[str, Array] = {}
        for index, series in enumerate(zip(*self.blocks, strict=True)):
            future = [np.zeros(1)] * (steps - len(series))
            signals[f"(likelihood {index})"] = jnp.stack(jnp.broadcast_arrays(*map(log, series), *future))
        # The floor that SPM adds to messages, so that a policy which the outcomes contradict still has beliefs.
        floored = {key: table + FLOOR for key, table in self.problem.tables.items()}
        solved = [
            self.scheme.solve(replace(self.problem, blueprint=part, tables=floored, signals=signals))
            for part in independent_parts(self.problem.blueprint)
        ]
        beliefs = {
            (name, step): series[step]
            for solution in solved
            for name, series in solution.marginals.items()
            for step in range(steps)
        }
        return beliefs, jnp.maximum(sum(solution.log_evidence for solution in solved), LOG_OF_ZERO)
