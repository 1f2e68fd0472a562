"""An observer: it infers within each trial, learns between trials, and does not act on the world."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from graphs.agents.memory import for_each_agent, memories, present_tables, widened
from graphs.core.arrays import Array, float64, stack, to_numpy
from graphs.core.compiling import compiled
from graphs.core.errors import ModelError
from graphs.declare import tables
from graphs.declare.blueprint import Blueprint
from graphs.declare.network import as_network
from graphs.declare.nodes import Node
from graphs.declare.parameters import Values
from graphs.inference.discrete.exact import Slices
from graphs.inference.discrete.networks import refuse_impossible
from graphs.inference.discrete.sum_product import outer
from graphs.inference.evidence import read_evidence
from graphs.inference.infer import schemes
from graphs.inference.methods import choose
from graphs.inference.posterior import NetworkPosterior
from graphs.inference.problem import Beliefs, Problem, Scheme, at


class Trial(NamedTuple):
    """Beliefs by node as (step, state, agent). Under `jit`, those that go unused are never computed."""

    predicted: dict[str, Array]
    """Before the step's evidence."""
    anticipated: dict[str, Array]
    """For each observed node, after all of the step's evidence but its own."""
    filtered: dict[str, Array]
    smoothed: Beliefs
    utilities: dict[str, Array]
    """For each decision, the expected utility of each option given the evidence so far."""
    memory: dict[str, Array]
    """The counts after the trial."""


def predictions(problem: Problem, filtered: Beliefs, hidden: set[str]) -> dict[str, Array]:
    """One exact step onward from the scheme's own beliefs, with some of the new evidence withheld."""
    blueprint, slices = problem.blueprint, Slices(problem)
    found = [slices.solve(0, 0, hidden=hidden)[1]["marginals"]]
    for step in range(1, problem.steps):
        if filtered.messages is None:
            before = outer([at(filtered.marginals[name], step - 1) for name, _ in blueprint.interface(0)])
        else:
            before = filtered.messages[step - 1]
        found.append(slices.solve(1, step, before, hidden=hidden)[1]["marginals"])
    return {name: stack([now[name] for now in found if name in now]) for name in found[0]}


def expected_utilities(problem: Problem, filtered: Beliefs, decision: Node) -> Array:
    """(step, option, agent), from the utility nodes that have the decision as a parent."""
    worth = [jnp.zeros((len(decision.states), 1))] * problem.steps
    uses = dict.fromkeys(filtered.families, 0)
    for family in problem.blueprint.unrolled(problem.steps, "utility"):
        joint, own = filtered.families[family.key][uses[family.key]], (decision.name, family.step)
        uses[family.key] += 1
        if own in family.scope:
            others = tuple(axis for axis, variable in enumerate(family.scope) if variable != own)
            gain = (joint * at(problem.tables[family.key], family.step)).sum(others) / joint.sum(others)
            worth[family.step] = worth[family.step] + gain
    return stack(worth)


def observe(
    blueprint: Blueprint,
    scheme: Scheme,
    values: Values,
    evidence: Mapping[str, Array],
    shape: tuple[int, ...],
    resets: Array = None,
) -> Trial:
    """Run successive trials for a batch of agents; every array of the result gains a first axis for the trial.

    Evidence has the `shape` (trial, step, agent). Where `resets` (trial, agent) is true, learning starts afresh.
    """
    if not scheme.traceable:
        raise ModelError(
            f"The method '{scheme.name}' cannot run across trials. Use exact, loopy, mean-field or marginal."
        )
    blueprint = widened(blueprint)
    trials, steps, agents = shape
    learners = memories(blueprint, values)
    initial = {key: for_each_agent(learner.initial, agents) for key, learner in learners.items()}
    payoffs = tuple(key for key, _, _ in blueprint.rules("utility"))
    continuous = tuple(key for key, _, _ in blueprint.rules("signal"))

    def trial(state: dict[str, Array], given: tuple[dict[str, Array], Array]) -> tuple[dict[str, Array], Trial]:
        series, reset = given
        series = tables.default_inputs(blueprint, steps) | series
        if reset is not None:
            state = {key: jnp.where(reset, initial[key], state[key]) for key in state}
        problem = Problem.pose(blueprint, steps, present_tables(blueprint, values, series, state), values, series)
        problem = replace(problem, counts={key: counts[None] for key, counts in state.items()})
        filtered = scheme.filter(problem, payoffs, lasting=False)
        smoothed = scheme.solve(problem, (*learners, *payoffs, *continuous))
        state = {
            key: learner.updated(state[key], smoothed.families[key].sum(0), smoothed.marginals[learner.node][-1])
            if key in smoothed.families
            else state[key]
            for key, learner in learners.items()
        }
        return state, Trial(
            predictions(problem, filtered, set(evidence)),
            {name: predictions(problem, filtered, {name})[name] for name in problem.seen},
            {name: belief for name, belief in filtered.marginals.items() if blueprint.repeats(name) or steps == 1},
            replace(smoothed, log_evidence=smoothed.log_evidence + problem.offset),
            {node.name: expected_utilities(problem, filtered, node) for node in blueprint.of_kind("decision")},
            state,
        )

    return jax.lax.scan(trial, initial, (dict(evidence), resets), length=trials)[1]


@compiled(0, 1)
def _history(blueprint: Blueprint, scheme: Scheme, values: Values, evidence: dict[str, Array]) -> Any:
    run = observe(blueprint, scheme, values, evidence, next(iter(evidence.values())).shape)
    return run.smoothed, {key: counts[-1, ..., 0] for key, counts in run.memory.items()}


class History(NetworkPosterior):
    """A posterior with one row a trial, and in `counts` what each learned table holds after the last."""

    counts: dict[str, pd.DataFrame]


@float64
def learn(
    model: Any, trials: pd.DataFrame, method: Any = "exact", *, steps: int | None = None, **settings: Any
) -> History:
    """Infer on successive trials, one a row, while the tables that are declared to learn do so."""
    scheme, network = choose(schemes(model), method, **settings), as_network(model)
    if not isinstance(trials, pd.DataFrame) or trials.empty:
        raise ModelError("Give the trials as a DataFrame with one row a trial and one column an observation.")
    evidence = read_evidence(network, trials, steps)
    by_trial = {
        name: np.broadcast_to(s, (evidence.steps, len(trials))).T[..., None] for name, s in evidence.series.items()
    }
    smoothed, counts = to_numpy(_history(network.blueprint, scheme, network.parameters.batch(), by_trial))
    beliefs = jax.tree.map(lambda array: np.moveaxis(array[..., 0], 0, -1), smoothed)
    refuse_impossible(beliefs.log_evidence == -np.inf, network, evidence)
    blueprint = widened(network.blueprint)
    history = History(scheme.name, blueprint, network.parameters, evidence, beliefs, filtered=False)
    rules = {key: tables.axes(blueprint, node, rule) for key, node, rule in blueprint.rules("chance")}
    history.counts = {key: tables.labelled(table, rules[key]) for key, table in counts.items()}
    return history
