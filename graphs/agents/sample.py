"""Independent cases from a network: one trial each, by a mind that decides at random."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import pandas as pd

from graphs.agents.loop import run_trial, trial_inputs
from graphs.agents.noise import Noise, uniforms
from graphs.agents.protocol import Context, Mind, Seen
from graphs.agents.records import Given
from graphs.agents.setup import Setup
from graphs.agents.world import NetworkWorld
from graphs.core.arrays import Array, float64, to_numpy
from graphs.core.errors import ModelError, check_count
from graphs.core.limits import check_memory
from graphs.declare.network import as_network
from graphs.inference.evidence import read_evidence
from graphs.inference.problem import MOST_SAMPLES


class AtRandom(Mind):
    batched: ClassVar[bool] = True

    def start(self, context: Context) -> None:
        return None

    def observe(self, context: Context, state: None, seen: Seen) -> None:
        return None

    def respond(self, context: Context, state: None, decision: str) -> Array:
        options = len(context.states[decision])
        return np.full((options, 1), 1 / options)

    def scans(self, context: Context) -> bool:
        return True


@float64
def sample(
    model: Any, cases: int = 1, do: Mapping | None = None, *, seed: int = 0, steps: int | None = None
) -> pd.DataFrame:
    """Independent cases, one a row, in the form that `infer` reads. `do` sets nodes; it does not condition on them."""
    network = as_network(model)
    blueprint, fixed = network.blueprint, read_evidence(network, do, steps)
    if fixed.index is not None:
        raise ModelError("`do` is one mapping from node to state.")
    if fixed.soft:
        raise ModelError("`do` sets each node to one state, so it takes no soft evidence.")
    steps = fixed.steps
    check_count("cases", cases, MOST_SAMPLES // steps)
    widest = max((math.prod(table.shape) for table in network.tables.values()), default=0)
    check_memory(cases * (4 * len(blueprint.nodes) * steps + widest), f"{cases:,} cases of this network")

    world = NetworkWorld(blueprint)
    setup = Setup(world, blueprint, AtRandom(), network.parameters, tuple(world.decisions), (), world.inputs)
    by_case = uniforms(seed, [0], setup.random(None), cases, steps)
    noise: Noise = {name: jnp.asarray(numbers[..., 0].T) for name, numbers in by_case.items()}
    given = Given(np.ones((steps, cases), bool), {name: jnp.asarray(series) for name, series in fixed.series.items()})
    inputs = trial_inputs(setup, steps, given)
    context = Context(
        blueprint, None, network.parameters, network.parameters.batch(), world.states, steps, cases, inputs
    )
    drawn = to_numpy(run_trial(setup, context, None, {}, given, noise)[2].states)

    columns = {}
    for node in (node for node in blueprint.nodes.values() if node.name in drawn):
        for step in range(steps if blueprint.repeats(node.name) else 1):
            values = drawn[node.name][step]
            columns[blueprint.label((node.name, step))] = pd.Index(node.states).take(values) if node.states else values
    return pd.DataFrame(columns)
