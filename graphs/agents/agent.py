"""An agent has two graphs: the world that makes its outcomes, and the beliefs that it inverts."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from graphs.agents.loop import Episode, Intervention, Mind, Setup, act, draws
from graphs.agents.paired import Paired
from graphs.agents.world import streams
from graphs.core.arrays import Array, float64, to_numpy
from graphs.core.compiling import compiled
from graphs.core.errors import ModelError, check_count, listing, unknown
from graphs.core.limits import check_memory
from graphs.declare.network import Network
from graphs.inference.methods import choose

_act = compiled(0, 1)(act)


@dataclass(eq=False)
class Agent(Paired):
    """The graphs share their observed nodes and decisions by name.

    `mind` is the way of choosing: `ActiveInference` or `KLControl`. `measures` takes a finished trial and gives
    named (agent) numbers, which results report and interventions can watch.
    """

    world: Network
    beliefs: Network
    mind: Mind
    interventions: Sequence[Intervention] = ()
    measures: Callable[[Episode], dict[str, Array]] | None = None

    def __post_init__(self) -> None:
        world, beliefs = self.world.blueprint, self.beliefs.blueprint
        if self.world.count_steps() != self.beliefs.count_steps():
            raise ModelError(f"The world has {self.world.steps} steps, but the beliefs have {self.beliefs.steps}.")
        for node in beliefs.nodes.values():
            if node.kind == "signal":
                raise ModelError(f"Node '{node.name}' is continuous, but this agent's outcomes must be discrete.")
            if node.kind == "decision" or (node.kind == "chance" and node.observed):
                if node.name not in world.nodes:
                    raise ModelError(f"The beliefs expect the {node.kind} node '{node.name}', which the world lacks.")
                if (twin := world[node.name]).states != node.states or twin.kind != node.kind:
                    raise ModelError(
                        f"Node '{node.name}' is a {node.kind} with the states {listing(node.states)} in the beliefs, "
                        f"but a {twin.kind} with {listing(twin.states)} in the world."
                    )
        for node in world.of_kind("decision"):
            if node.name not in beliefs.nodes:
                raise ModelError(f"The world has the decision '{node.name}', which the beliefs lack.")
        self.mind.check(beliefs, self.parameters.batch())
        for intervention in self.interventions:
            for name in intervention.changes:
                self.parameters[name]

    @property
    def setup(self) -> Setup:
        return Setup(self.world.blueprint, self.beliefs.blueprint, self.mind, tuple(self.interventions), self.measures)

    @property
    def schemes(self) -> Mapping[str, Any]:
        """Methods of its own for inference on the beliefs."""
        return self.mind.schemes(self.parameters.batch())

    @float64
    def run(self, trials: int, given: Mapping[str, Any] | None = None, *, method: Any = None, seed: int = 0) -> Episode:
        """One agent, with all that it computes; each array's first axis is the trial.

        `given` sets nodes of the world, as (trial, step) state numbers with -1 where they are to be sampled or
        chosen, and parameters, with one value a trial.
        """
        check_count("The number of trials", trials, 1_000_000)
        scheme, steps = choose(self.mind.methods, method or next(iter(self.mind.methods))), self.world.count_steps()
        sizes, series = self.world.blueprint.sizes, {}
        shape: tuple[int, ...]
        for name, value in (given or {}).items():
            if name in sizes:
                numbers, shape = np.asarray(value), (trials, steps)
                if numbers.dtype.kind not in "iu" or ((numbers < -1) | (numbers >= sizes[name])).any():
                    raise ModelError(f"'{name}' takes whole state numbers from 0 to {sizes[name] - 1}, or -1.")
            elif name in self.parameters.declared:
                numbers = self.parameters[name].check_numbers(name, value)
                shape = (trials, *np.shape(self.parameters[name].default))
            else:
                raise unknown("node or parameter", name, [*sizes, *self.parameters.declared])
            if numbers.shape != shape:
                raise ModelError(f"'{name}' must be given with shape {shape}, not {numbers.shape}.")
            series[name] = numbers[..., None]
        noise = jax.ShapeDtypeStruct((trials, draws(self.world.blueprint), 1), float)
        arguments = self.setup, scheme, self.parameters.batch(), series, np.zeros((trials, 1), bool)
        results = jax.tree.leaves(_act.eval_shape(*arguments, noise))
        check_memory(sum(own.size for own in results), f"All that this agent computes in {trials:,} trials")
        episodes = _act(*arguments, streams(seed, [0])[0].random(noise.shape))
        return jax.tree.map(lambda array: array[..., 0], to_numpy(episodes))
