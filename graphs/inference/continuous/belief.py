"""A belief about a continuous state as weighted points: particles, or the cells of a grid."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp

from graphs.core.arrays import Array
from graphs.core.errors import unknown
from graphs.declare.programs import Dynamics
from graphs.declare.sites import log_density

MOST_NAN = 1e-4
"""Of a grid's or a quadrature's mass. Less is left out, as lying where the model never goes."""


class PointBelief(NamedTuple):
    """A `Belief` as weighted points."""

    points: dict[str, Array]
    weights: Array
    widths: dict[str, Array]
    """For a grid, the width of each cell along each continuous site."""

    def _site(self, name: str) -> Array:
        if name not in self.points:
            raise unknown("site", name, self.points)
        return self.points[name]

    def probability(self, name: str, state: Any) -> Array:
        return jnp.tensordot(self.weights, 1.0 * (self._site(name) == state), 1)

    def mean(self, name: str) -> Array:
        return jnp.tensordot(self.weights, self._site(name), 1)

    def variance(self, name: str) -> Array:
        return jnp.tensordot(self.weights, (self._site(name) - self.mean(name)) ** 2, 1)

    def above(self, name: str, value: Array | float) -> Array:
        excess = self._site(name) - value
        share = jnp.clip(excess / self.widths[name] + 0.5, 0, 1) if name in self.widths else excess > 0
        return jnp.clip(jnp.tensordot(self.weights, share * 1.0, 1), 0, 1)

    def below(self, name: str, value: Array | float) -> Array:
        return 1 - self.above(name, value)


class Update(NamedTuple):
    """What a filter reports for one step."""

    predicted: Any
    filtered: Any
    log_predictive: Array
    health: dict[str, Array]
    backward: Any = None
    """What smoothing needs."""


def log_likelihood(dynamics: Dynamics, trace: Mapping[str, Any], readings: Mapping[str, Array]) -> Array:
    """Of the readings that are present, and of any factor or `obs` in the program itself."""
    total = jnp.zeros(())
    for name, site in dynamics.sites[1].items():
        if site.observed or name in readings:
            gaps = jnp.broadcast_to(jnp.isnan(readings[name]), site.shape) if name in readings else None
            total = total + log_density(trace[name], gaps)
    return total
