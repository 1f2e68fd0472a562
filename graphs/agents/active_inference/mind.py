"""Active inference as a declaration: policies, precisions and habits. `planning` runs it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphs.agents.active_inference.planning import HABITS, Planner
from graphs.agents.memory import Memory, memories, widened
from graphs.core.arrays import Array, normalise
from graphs.core.errors import ModelError, listing, unknown
from graphs.declare.blueprint import Blueprint
from graphs.declare.learning import Counts
from graphs.declare.parameters import Setting, Values
from graphs.inference.discrete.exact import Exact
from graphs.inference.discrete.marginal import Marginal

MOST_POLICIES = 10_000
MOST_STEPS = 32


@dataclass(frozen=True, eq=False)
class ActiveInference:
    """Choice by expected free energy, with the numbers of SPM12's `spm_MDP_VB_X`.

    Hidden nodes are the factors, and observed nodes the outcomes. Decisions are controls, and act on the next
    step. A utility on an outcome is its log preference. `policies` gives each named policy one option a move for
    each decision; by default every sequence is a policy. `policy_precision` is SPM's 1/β, `action_precision` its α
    and `occam_window` its ζ. `habits` learns the `policy_prior`.
    """

    policies: Mapping[str, Mapping[str, Sequence[Hashable]]] | None = None
    action_precision: Setting = 512.0
    policy_precision: Setting = 1.0
    occam_window: Setting = 3.0
    policy_prior: Setting = None
    habits: Counts | None = None
    scheme: Marginal = Marginal()  # noqa: RUF009  (immutable)

    @property
    def methods(self) -> Mapping[str, Any]:
        return {"marginal": self.scheme, "exact": Exact}

    def schemes(self, values: Values) -> Mapping[str, Any]:
        return {"marginal": self.scheme}

    def plans(self, beliefs: Blueprint) -> dict[str, Array]:
        decisions, moves = beliefs.of_kind("decision"), (beliefs.steps or 1) - 1
        count = len(self.policies or ()) or math.prod(len(node.states) for node in decisions) ** moves
        if count > MOST_POLICIES:
            raise ModelError(
                f"There are {count:,} policies, and the limit is {MOST_POLICIES:,}. List those that matter."
            )
        if not self.policies:
            every = np.array(list(itertools.product(*[range(len(node.states)) for node in decisions] * moves)))
            return {node.name: every[:, index :: len(decisions)] for index, node in enumerate(decisions)}
        plans: dict[str, list[list[int]]] = {node.name: [] for node in decisions}
        for name, policy in self.policies.items():
            if set(policy) != set(plans):
                raise ModelError(f"Policy '{name}' must give the decisions {listing(plans)}, not {listing(policy)}.")
            for node in decisions:
                if isinstance(policy[node.name], str) or len(policy[node.name]) != moves:
                    raise ModelError(f"Policy '{name}' needs a list of {moves} options for '{node.name}', one a move.")
                for option in set(policy[node.name]) - set(node.states):
                    raise unknown("option", option, node.states, f"of '{node.name}' in the policy '{name}'")
                plans[node.name].append([node.states.index(option) for option in policy[node.name]])
        return {name: np.array(plan) for name, plan in plans.items()}

    def policy_names(self, beliefs: Blueprint) -> list[str]:
        plans = self.plans(beliefs)
        courses = zip(
            *([[str(beliefs[d].states[o]) for o in row] for row in plan] for d, plan in plans.items()), strict=True
        )
        return list(self.policies or ("_".join(itertools.chain(*course)) for course in courses))

    def prior(self, beliefs: Blueprint, values: Values) -> Array:
        """(policy, agent)."""
        count = len(self.policy_names(beliefs))
        weights = np.ones((count, 1)) if self.policy_prior is None else values(self.policy_prior)
        if weights.shape[:-1] != (count,):
            raise ModelError(f"`policy_prior` needs one number for each of the {count} policies.")
        return normalise(weights)

    def check(self, beliefs: Blueprint, values: Values) -> None:
        if not 2 <= (beliefs.steps or 0) <= MOST_STEPS:
            raise ModelError(f"Active inference needs a network with `steps` from 2 to {MOST_STEPS}.")
        chance = beliefs.of_kind("chance")
        outcomes = {node.name for node in chance if node.observed}
        if not (beliefs.of_kind("decision") and 0 < len(outcomes) < len(chance)):
            raise ModelError("Active inference needs a decision, a hidden node and a node with observed=True.")
        for key, node, rule in beliefs.rules("chance", "utility"):
            parents = beliefs.discrete_parents(rule)
            controls = [parent for parent in parents if beliefs[parent.name].kind == "decision"]
            if node.once:
                fault = "cannot occur once; give it a transition that keeps its state"
            elif node.kind == "utility":
                fault = (
                    ""
                    if len(parents) == 1 and parents[0].name in outcomes and not node.first
                    else "is a preference, so its one parent must be an outcome"
                )
            elif any(parent.name in outcomes for parent in parents):
                fault = "cannot depend on an outcome"
            elif node.observed:
                plain = not (controls or node.first or beliefs.inputs(rule))
                fault = "" if plain else "is an outcome, so it can depend only on hidden nodes of its own step"
            else:
                fault = (
                    ""
                    if all(parent.lag for parent in controls)
                    else "can depend on a decision only at the previous step"
                )
            if fault:
                raise ModelError(f"In active inference, node '{key}' {fault}.")
        if not (np.asarray(values(self.policy_precision)) > 0).all():
            raise ModelError("`policy_precision` must be positive.")
        if not (self.prior(beliefs, values) >= 0).all():
            raise ModelError("`policy_prior` must not be negative or NaN.")

    def memories(self, beliefs: Blueprint, values: Values) -> dict[str, Memory]:
        learners = memories(widened(beliefs), values)
        if self.habits and values.option(self.habits.when):
            learners[HABITS] = Memory(HABITS, self.habits, values, self.prior(beliefs, values))
        return learners

    def begin(
        self,
        beliefs: Blueprint,
        scheme: Any,
        values: Values,
        memory: dict[str, Array],
        agents: int,
        gaps: frozenset[str],
    ) -> Planner:
        return Planner(self, beliefs, scheme, values, memory, agents, gaps)
