"""Optimal policies for decision networks, in which a decision knows only what it `sees`.

Decisions are solved in the order of their strategic relevance (Koller and Milch 2003). Where several depend on
each other, the policies of all but one are enumerated, so that the optimum is global.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from graphs.core.arrays import Array, float64, one_hot
from graphs.core.errors import ModelError, listing
from graphs.declare.blueprint import Family
from graphs.declare.network import Network, as_network
from graphs.inference.discrete.binning import bin_seen_signals, merge_bins
from graphs.inference.discrete.networks import CELLS_A_CHUNK, impossible, pose, refuse_impossible
from graphs.inference.discrete.sum_product import Factor, Logarithms, plan_for, sum_product
from graphs.inference.evidence import read_evidence
from graphs.inference.problem import Problem, at

MOST_POLICIES = 1_000_000
TIE = 1e-12


@dataclass(frozen=True)
class Decision:
    """By decision: the best option, and each option's expected utility when all other decisions are optimal.

    A decision that sees something unobserved has a Series of options and a DataFrame of utilities, with one row
    for each thing that it may see. Utilities are NaN in a row that cannot occur.
    """

    policy: dict[str, Any]
    expected_utility: float
    utilities: dict[str, Any]


class Solver:
    def __init__(self, problem: Problem) -> None:
        self.problem, blueprint = problem, problem.blueprint
        self.factors = {(f.node.name, f.step): problem.factor(f) for f in problem.families()}
        self.payoffs = [
            Factor(f.scope, at(problem.tables[f.key], f.step)) for f in blueprint.unrolled(problem.steps, "utility")
        ]

    def weigh(self, policies: dict[Any, Factor], keep: tuple) -> tuple[Array, Array]:
        """The probability of each state of `keep`, and that times the expected utility there."""
        factors = [Factor(f.scope, Logarithms.lift(f.values)) for f in (self.factors | policies).values()]
        shape, worth = self.problem.blueprint.shape, 0.0
        for payoff in self.payoffs:
            scope = tuple(dict.fromkeys(keep + payoff.scope))
            flat = Factor(scope, np.zeros((*shape(scope), 1)))
            mass, joints = sum_product([*factors, flat], [scope], scale=Logarithms)
            (joint,) = Logarithms.conditioned(joints, mass)
            named: list[Any] = [[*map(scope.index, own), ...] for own in (scope, payoff.scope, keep)]
            worth = worth + np.einsum(joint, named[0], payoff.values, named[1], named[2])
        return np.einsum(joint, named[0], named[2]), worth

    def respond(self, decision: Family, policies: dict[Any, Factor]) -> tuple[Array, Array, Array]:
        """The best options given the other policies, all options' utilities, and the total expected utility."""
        own = decision.scope[-1]
        chance, worth = self.weigh({key: f for key, f in policies.items() if key != own}, decision.scope)
        with np.errstate(invalid="ignore", divide="ignore"):
            utilities = worth / chance
        known = np.nan_to_num(utilities)
        best = known >= known.max(-2, keepdims=True) - TIE * abs(known).max(-2, keepdims=True).clip(1)
        preferred = 0 if decision.node.ties is None else decision.node.states.index(decision.node.ties)
        choice = np.where(best[..., preferred, :], preferred, best.argmax(-2))
        value = known.max(-2) * chance.sum(-2)
        return choice, utilities, value.reshape(-1, value.shape[-1]).sum(0)

    def policy(self, decision: Family, choice: Array) -> Factor:
        return Factor(decision.scope, np.moveaxis(one_hot(choice, len(decision.node.states)), 0, -2))

    def solve_together(self, group: list[Family], settled: dict[Any, Factor]) -> dict[Any, Array]:
        shape = self.problem.blueprint.shape
        *listed, last = sorted(group, key=lambda d: math.prod(shape(d.scope[:-1])) * math.log(len(d.node.states)))
        options = [len(d.node.states) for d in listed for _ in range(math.prod(shape(d.scope[:-1])))]
        if (count := math.prod(options)) > MOST_POLICIES:
            raise ModelError(
                f"The decisions {listing(d.node.name for d in group)} depend on each other and have over "
                f"{MOST_POLICIES:,} joint policies. Let each later decision see the earlier ones and what they saw."
            )
        size = max(1, CELLS_A_CHUNK // (8 * plan_for(list(self.factors.values())).cells))
        best, found = -np.inf, {}
        for start in range(0, count, size):
            numbers, choices = np.arange(start, min(count, start + size)), {}
            for decision in listed:
                digits = []
                for _ in range(math.prod(shape(decision.scope[:-1]))):
                    numbers, digit = np.divmod(numbers, len(decision.node.states))
                    digits.append(digit)
                choices[decision.scope[-1]] = np.reshape(digits, (*shape(decision.scope[:-1]), -1))
            tried = {d.scope[-1]: self.policy(d, choices[d.scope[-1]]) for d in listed}
            choices[last.scope[-1]], _, values = self.respond(last, settled | tried)
            if values.max() > best:
                best, found = values.max(), {key: c[..., [values.argmax()]] for key, c in choices.items()}
        return found


def solving_order(graph: nx.DiGraph, decisions: list[str], observed: set[str]) -> list[set[str]]:
    """Groups of decisions, each after those whose policies it needs to know."""
    relies = nx.DiGraph()
    relies.add_nodes_from(decisions)
    probed = graph.copy()
    probed.add_edges_from((("policy", name), name) for name in decisions)
    for name in decisions:
        payoffs = {other for other in nx.descendants(graph, name) if graph.nodes[other]["node"].kind == "utility"}
        known = {name, *graph.predecessors(name), *observed}
        for other in decisions:
            if other != name and payoffs and not nx.is_d_separator(probed, {("policy", other)}, payoffs, known):
                relies.add_edge(other, name)
    groups = nx.condensation(relies)
    return [groups.nodes[group]["members"] for group in nx.topological_sort(groups)]


@float64
def decide(model: Any, evidence: Any = None, *, steps: int | None = None) -> Decision:
    """Maximise the expected sum of the utility nodes. Every decision knows the evidence."""
    network: Network = as_network(model)
    for kind in ("decision", "utility"):
        if not network.blueprint.of_kind(kind):
            raise ModelError(f"The network has no {kind} node, so there is nothing to decide.")
    given = read_evidence(network, evidence, steps)
    if given.index is not None:
        raise ModelError("`decide` takes one case: a mapping from node to state.")
    network, given, binned = bin_seen_signals(network, given)
    blueprint, problem, graph = network.blueprint, pose(network, given), network.structure(given.steps)
    refuse_impossible(impossible(problem), network, given)
    observed = {
        blueprint.label((name, step)): value
        for name, series in given.series.items()
        for step, value in enumerate(series[:, 0])
        if (value >= 0 if name in blueprint.sizes else not np.isnan(value))
    }
    decisions = {blueprint.label(f.scope[-1]): f for f in blueprint.unrolled(given.steps, "decision")}
    open_ones = [name for name in decisions if name not in observed]
    for name in open_ones:
        if later := nx.descendants(graph, name) & set(observed):
            raise ModelError(
                f"The evidence on {listing(sorted(later))} follows the decision '{name}', so give that too."
            )
    solver = Solver(problem)
    choices: dict[Any, Array] = {}
    settled: dict[Any, Factor] = {}
    for group in solving_order(graph, open_ones, set(observed)):
        choices |= solver.solve_together([decisions[name] for name in open_ones if name in group], settled)
        settled = {own: solver.policy(decisions[blueprint.label(own)], choice) for own, choice in choices.items()}
    policy, utilities = {}, {}
    for name, decision in decisions.items():
        if name in observed:
            policy[name] = decision.node.states[observed[name]]
            continue
        seen = [blueprint.label(variable) for variable in decision.scope[:-1]]
        row = tuple(observed.get(label, slice(None)) for label in seen)
        chosen = np.array(decision.node.states, dtype=object)[choices[decision.scope[-1]][(*row, 0)]]
        worth = solver.respond(decision, settled)[1][(*row, ..., 0)]
        free = {
            label: blueprint[v[0]].states
            for label, v in zip(seen, decision.scope, strict=False)
            if label not in observed
        }
        if not free:
            policy[name], utilities[name] = chosen, pd.Series(worth, decision.node.states, name=name)
            continue
        index = pd.MultiIndex.from_product(list(free.values()), names=list(free))
        index = index.get_level_values(0) if len(free) == 1 else index
        policy[name] = pd.Series(chosen.ravel(), index, name=name)
        utilities[name] = pd.DataFrame(worth.reshape(len(index), -1), index, decision.node.states)
        if index.name in binned:
            policy[name] = merge_bins(policy[name])
    return Decision(policy, solver.weigh(settled, ())[1].item(), utilities)
