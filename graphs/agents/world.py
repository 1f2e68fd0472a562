"""Samples a network forward, with some nodes set by a schedule or by the agent."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from graphs.core.arrays import Array, draw, float64, one_hot, to_numpy
from graphs.core.errors import ModelError, check_count
from graphs.core.limits import check_memory
from graphs.declare import tables
from graphs.declare.blueprint import Blueprint, Family, Variable
from graphs.declare.network import as_network
from graphs.declare.nodes import DISCRETE
from graphs.declare.parameters import Values
from graphs.inference.discrete.sum_product import Factor, expect
from graphs.inference.evidence import read_evidence
from graphs.inference.problem import MOST_SAMPLES, MOST_SEED, at


def streams(seed: int, agents: Any) -> list[np.random.Generator]:
    """One generator an agent, which depends on the seed and the agent's number alone."""
    check_count("seed", seed, MOST_SEED, least=0)
    return [np.random.default_rng([seed, agent]) for agent in agents]


def keys_from(uniforms: Array) -> Array:
    """JAX keys that continue an agent's own stream."""
    return jax.vmap(jax.random.key)((uniforms * 2.0**53).astype(jnp.uint64))


def draw_node(
    blueprint: Blueprint,
    family: Family,
    values: Values,
    inputs: Mapping[str, Array],
    states: Mapping[Variable, Array],
    uniform: Array,
) -> Array:
    """One node for each agent, given the (agent) states of its parents and the (step, agent) inputs."""
    node, rule = family.node, family.rule
    if node.kind in DISCRETE:
        table = at(tables.evaluate(blueprint, node, rule, values, inputs), family.step)
        known = {variable: one_hot(states[variable], blueprint.sizes[variable[0]]) for variable in family.scope[:-1]}
        return draw(expect(Factor(family.scope, table), known, family.scope[-1:]), uniform)
    shape = blueprint.shape(family.scope)

    def every_component(p: Any) -> Array:
        return tables.distribution(blueprint, node, rule, p).expand(shape).sample(keys_from(p._uniform[None])[0])

    now = {name: at(inputs[name], family.step) for name in blueprint.inputs(rule)}
    readings = values(every_component, _uniform=uniform, **now)
    known = {variable: one_hot(states[variable], size) for variable, size in zip(family.scope, shape, strict=True)}
    return expect(Factor(family.scope, readings), known)


def is_given(series: Array) -> Array:
    return ~jnp.isnan(series) if jnp.issubdtype(series.dtype, jnp.floating) else series >= 0


def sample_trial(blueprint: Blueprint, values: Values, fixed: Mapping[str, Array], uniforms: Array) -> dict[str, Array]:
    """Every node as (step, agent). `uniforms` is (node, step, agent); `fixed` holds -1 or NaN where it sets nothing."""
    steps = uniforms.shape[1]
    inputs = tables.default_inputs(blueprint, steps) | dict(fixed)
    number = {name: index for index, name in enumerate(blueprint.nodes)}
    states: dict[Variable, Array] = {}
    for family in blueprint.unrolled(steps, *DISCRETE, "signal"):
        name, step = family.node.name, family.step
        drawn = draw_node(blueprint, family, values, inputs, states, uniforms[number[name], step])
        states[name, step] = (
            jnp.where(is_given(given := at(fixed[name], step)), given, drawn) if name in fixed else drawn
        )
    sampled = {
        node.name: jnp.stack([states[blueprint.variable(node.name, step)] for step in range(steps)])
        for node in blueprint.of_kind(*DISCRETE, "signal")
    }
    return sampled | {
        node.name: jnp.broadcast_to(inputs[node.name], uniforms.shape[1:]) for node in blueprint.of_kind("input")
    }


@float64
def sample(
    model: Any, cases: int = 1, do: Mapping | None = None, *, seed: int = 0, steps: int | None = None
) -> pd.DataFrame:
    """Independent cases, one a row, in the form that `infer` reads. `do` sets nodes; it does not condition on them."""
    network = as_network(model)
    blueprint, fixed = network.blueprint, read_evidence(network, do, steps)
    if fixed.index is not None:
        raise ModelError("`do` is one mapping from node to state.")
    check_count("cases", cases, MOST_SAMPLES // fixed.steps)
    widest = max((math.prod(table.shape) for table in network.tables.values()), default=0)
    check_memory(cases * (4 * len(blueprint.nodes) * fixed.steps + widest), f"{cases:,} cases of this network")
    uniforms = streams(seed, [0])[0].random((cases, len(blueprint.nodes), fixed.steps)).transpose(1, 2, 0)
    drawn = to_numpy(sample_trial(blueprint, network.parameters.batch(), fixed.series, uniforms))
    columns = {}
    for node in (node for node in blueprint.nodes.values() if node.name in drawn):
        for step in range(fixed.steps if blueprint.repeats(node.name) else 1):
            values = drawn[node.name][step]
            columns[blueprint.label((node.name, step))] = pd.Index(node.states).take(values) if node.states else values
    return pd.DataFrame(columns)
