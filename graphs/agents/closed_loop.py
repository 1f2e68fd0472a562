"""An agent whose filtered belief about a continuous state chooses its next action."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp

from graphs.agents.paired import Paired
from graphs.core.arrays import Array, draw
from graphs.core.errors import ModelError, unknown
from graphs.declare.parameters import Values
from graphs.declare.programs import StateSpace
from graphs.inference.continuous.belief import PointBelief
from graphs.inference.continuous.state_space import make_filter
from graphs.inference.resampling import FEW_PARTICLES

MOST_AT_EDGE = 1e-4


@dataclass(eq=False)
class ClosedLoop(Paired):
    """Before each step, `policy(p, belief)` gives the probability of each of the `options` for the `control`.

    `span(p)` gives the range of each continuous site for the grid, which cannot be chosen ahead of the actions.
    """

    world: StateSpace
    beliefs: StateSpace
    control: str
    options: Sequence[float]
    policy: Callable[[Any, PointBelief], Any]
    span: Callable[[Any], Mapping[str, tuple[Any, Any]]] | None = None

    def __post_init__(self) -> None:
        for model in (self.world, self.beliefs):
            if self.control not in model.dynamics.controls:
                raise unknown("control", self.control, model.dynamics.controls)
        for name in self.beliefs.dynamics.observed:
            if name not in self.world.dynamics.observed:
                raise ModelError(f"The beliefs expect the observed site '{name}', which the world lacks.")

    def act(
        self, scheme: Any, values: Values, resets: Array, key: Array, record: Mapping[str, Array] | None = None
    ) -> dict[str, Any]:
        """One agent's steps, under JAX. With a `record` of options (-1 if missed) and readings, nothing is sampled."""
        world, beliefs, p = self.world.dynamics, self.beliefs.dynamics, values.reader()
        options = jnp.asarray(self.options, float)
        engine = make_filter(
            beliefs, scheme, values, self.span and self.span(p), [{self.control: own} for own in options]
        )
        keys = jax.random.split(key, (len(resets) + 1, 3))

        def sampled(previous: Any, controls: Mapping[str, Array], own: Array) -> dict[str, Array]:
            trace = world.run(world.reader(values, controls), previous, jax.random.bits(own, (2,), jnp.uint32), {})
            return {name: jnp.asarray(entry["value"]) for name, entry in trace.items()}

        start = engine.start(keys[0, 0]), sampled(None, {}, keys[0, 1])

        def step(carried: Any, now: Any) -> tuple[Any, dict[str, Any]]:
            reset, own, recorded = now
            belief, truth = jax.tree.map(lambda fresh, kept: jnp.where(reset, fresh, kept), start, carried)
            probabilities = jnp.asarray(self.policy(p, belief.belief))
            option = draw(probabilities, jax.random.uniform(own[2])) if recorded is None else recorded[self.control]
            controls = {self.control: options[option]}
            shown = sampled(truth, controls, own[1]) if recorded is None else {**truth, **recorded}
            mix = jnp.where(option >= 0, jnp.arange(len(options)) == option, probabilities)
            belief, update = engine.advance(
                belief, controls, mix, {name: shown[name] * 1.0 for name in beliefs.observed}, own[0]
            )
            health = update.health
            sound = (
                jnp.minimum(health["ess"], health["distinct"]) >= FEW_PARTICLES
                if "ess" in health
                else (health["edge_mass"] < MOST_AT_EDGE) & ~health["coarse"]
            )
            outputs = {
                "option": option,
                "probabilities": probabilities,
                "before": truth,
                "shown": shown,
                "mean": {name: update.filtered.mean(name) for name in beliefs.state},
                "sd": {name: jnp.sqrt(update.filtered.variance(name)) for name in beliefs.state},
                "predicted": {name: update.predicted.mean(name) for name in beliefs.state},
                "settled": sound,
            }
            return (belief, {name: shown[name].astype(truth[name].dtype) for name in truth}), outputs

        return jax.lax.scan(step, start, (resets, keys[1:], record))[1]

    def act_all(self, scheme: Any, values: Values, resets: Array, keys: Array, record: Any = None) -> dict[str, Any]:
        """A batch, with the agents on the last axis of everything but `keys`."""

        def one(varying: dict[str, Array], own_resets: Array, key: Array, own_record: Any) -> dict[str, Any]:
            return self.act(
                scheme, replace(values, shared=values.shared | varying, varying={}), own_resets, key, own_record
            )

        return jax.vmap(one, (-1, -1, 0, -1), -1)(values.varying, resets, keys, record)
