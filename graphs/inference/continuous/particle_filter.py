"""The bootstrap particle filter on a state-space program, for one agent under JAX."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float, UInt32

from graphs.core.arrays import Array, peak
from graphs.declare.parameters import Values
from graphs.declare.programs import Dynamics
from graphs.inference.continuous.belief import PointBelief, Update, log_likelihood
from graphs.inference.discrete.sampling import Particles
from graphs.inference.resampling import ancestors, uniforms_needed


class ParticleState(NamedTuple):
    belief: PointBelief
    log_weights: Float[Array, " particle"]
    """Normalised; kept beside the weights, which may have underflowed."""


@dataclass(frozen=True)
class ParticleFilter:
    dynamics: Dynamics
    scheme: Particles
    values: Values

    def keys(self, key: Array) -> UInt32[Array, "particle 2"]:
        """Threefry gives independent streams for any two different keys, so counting up is as good as splitting."""
        count = jnp.arange(self.scheme.particles, dtype=jnp.uint32)
        return jax.random.bits(key, (2,), jnp.uint32) + jnp.stack([jnp.zeros_like(count), count], axis=1)

    def start(self, key: Array) -> ParticleState:
        count, p = self.scheme.particles, self.dynamics.reader(self.values)

        def sample(particle_key: Array) -> dict[str, Array]:
            trace = self.dynamics.run(p, None, particle_key, {})
            return {name: jnp.asarray(entry["value"]) for name, entry in trace.items()}

        points = jax.vmap(sample)(self.keys(key))
        belief = PointBelief(points, jnp.full(count, 1 / count), {})
        return ParticleState(belief, jnp.full(count, -math.log(count)))

    def advance(
        self,
        current: ParticleState,
        controls: Mapping[str, Array],
        mix: Float[Array, " setting"],
        readings: Mapping[str, Array],
        key: Array,
    ) -> tuple[ParticleState, Update]:
        dynamics, scheme, count = self.dynamics, self.scheme, self.scheme.particles
        resampling_key, transition_key = jax.random.split(key)
        uniforms = jax.random.uniform(resampling_key, (uniforms_needed(scheme.resampling, count),))
        due = (scheme.threshold == 1) | ((current.belief.weights**2).sum() * scheme.threshold * count > 1)
        chosen = jax.lax.cond(
            due,
            lambda: ancestors(scheme.resampling, current.belief.weights, uniforms).astype(jnp.int32),
            lambda: jnp.arange(count, dtype=jnp.int32),
        )
        before = jnp.where(due, -math.log(count), current.log_weights)
        p = dynamics.reader(self.values, controls)

        def move(previous: dict[str, Array], particle_key: Array) -> tuple[dict[str, Array], Array]:
            trace = dynamics.run(p, previous, particle_key, readings)
            hidden: dict[str, Array] = {name: jnp.asarray(trace[name]["value"]) for name in dynamics.hidden}
            return hidden, log_likelihood(dynamics, trace, readings)

        resampled = {name: particles[chosen] for name, particles in current.belief.points.items()}
        points, logs = jax.vmap(move)(resampled, self.keys(transition_key))
        is_faulty = jnp.isnan(logs) | jnp.stack(
            [jnp.isnan(own).reshape(count, -1).any(1) for own in points.values()]
        ).any(0)
        shift = peak(before + logs, 0)
        scaled = jnp.exp(before + logs - shift)
        log_predictive = jnp.log(scaled.sum()) + shift[0]
        weights = scaled / scaled.sum()
        state = {name: points[name].astype(current.belief.points[name].dtype) for name in dynamics.state}
        # Copies of a particle lie together, so each change between neighbours starts a distinct one.
        changes = [
            (particles[1:] != particles[:-1]).reshape(count - 1, -1).any(1)
            for name, particles in state.items()
            if not dynamics.state[name].discrete and count > 1
        ]
        health: dict[str, Array] = {
            "nan": is_faulty.mean(dtype=float),
            "ess": 1 / (weights**2).sum(),
            "distinct": 1 + jnp.stack(changes).any(0).sum() if changes else jnp.array(count),
        }
        predicted = PointBelief(points, jnp.where(due, 1 / count, current.belief.weights), {})
        update = Update(predicted, PointBelief(points, weights, {}), log_predictive, health, chosen)
        return ParticleState(PointBelief(state, weights, {}), before + logs - log_predictive), update

    def retreat(
        self,
        later: Float[Array, " particle"],
        update: Update,
        earlier: Update,
        controls: Mapping[str, Array],
        mix: Float[Array, " setting"],
    ) -> Float[Array, " particle"]:
        """Smoothed weights one step back: each particle gets the weight of its descendants."""
        return jnp.zeros_like(later).at[update.backward].add(later)
