"""A belief as Gaussians: one for each joint state of the discrete sites, over the unbounded values of the rest."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from jaxtyping import Float

from graphs.core.arrays import Array, namespace
from graphs.core.errors import unknown
from graphs.declare.sites import UNBOUNDED, Site
from graphs.inference.continuous.axes import by_site, discrete_states, discrete_values

NODES, NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(32)
TINY = 1e-300

Bounds = tuple[float, float]


class Moments(NamedTuple):
    """A Gaussian over the numbers of some sites, in their order."""

    mean: Float[Array, "... number"]
    covariance: Float[Array, "... number number"]


def bounded(free: Array, bounds: Bounds) -> Array:
    (low, high), xp = bounds, namespace(free)
    if np.isfinite(bounds).all():
        return low + (high - low) * (1 + xp.tanh(free / 2)) / 2
    return free if bounds == UNBOUNDED else low + xp.exp(free) if np.isfinite(low) else high - xp.exp(-free)


def unbounded(value: Array, bounds: Bounds) -> Array:
    if bounds == UNBOUNDED:
        return value
    (low, high), xp = bounds, namespace(value)
    above_low = xp.log(xp.maximum(value - low, TINY)) if np.isfinite(low) else 0.0
    return above_low - (xp.log(xp.maximum(high - value, TINY)) if np.isfinite(high) else 0.0)  # type: ignore[return-value]


def natural_moments(weights: Array, means: Array, variances: Array, bounds: Bounds) -> tuple[Array, Array]:
    """The mean and variance, on the site's own scale, of a mixture whose components are on the first axis."""
    xp = namespace(means)
    if bounds != UNBOUNDED:
        values = bounded(means[..., None] + xp.sqrt(variances + TINY)[..., None] * NODES, bounds)
        means = values @ NODE_WEIGHTS / NODE_WEIGHTS.sum()
        variances = (values - means[..., None]) ** 2 @ NODE_WEIGHTS / NODE_WEIGHTS.sum()
    if len(means) == 1:
        return means[0], variances[0]
    mean = (weights * means).sum(0)
    return mean, (weights * (variances + (means - mean) ** 2)).sum(0)


@dataclass(frozen=True)
class Layout:
    """Where each site stands in a belief. A discrete site that is only computed counts as a number."""

    sites: tuple[tuple[str, Site], ...]

    @staticmethod
    def of(sites: Mapping[str, Site]) -> Layout:
        return Layout(tuple((name, site._replace(discrete=bool(site.states))) for name, site in sites.items()))

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: site.shape for name, site in self.sites if not site.discrete}

    @cached_property
    def bounds(self) -> dict[str, Bounds]:
        return {name: site.bounds for name, site in self.sites}

    @cached_property
    def discrete(self) -> dict[str, np.ndarray]:
        return discrete_values(dict(self.sites))

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    @property
    def components(self) -> int:
        return discrete_states(dict(self.sites))

    def places(self, names: Any) -> np.ndarray:
        every = by_site(self.shapes, np.arange(self.size))
        return np.concatenate([np.zeros(0, int), *(every[name].ravel() for name in names)])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GaussianBelief:
    """A `Belief`."""

    weights: Float[Array, " component"]
    moments: Moments
    layout: Layout = field(metadata={"static": True})

    def _parts(self, name: str) -> tuple[Array, Array, Array]:
        """Each component's weight, mean and variance."""
        layout = self.layout
        if name not in layout.bounds:
            raise unknown("site", name, layout.bounds)
        means: Array
        variances: Array
        if name in layout.discrete:
            means = 1.0 * jnp.asarray(layout.discrete[name])
            variances = 0 * means
        else:
            diagonal = jnp.diagonal(self.moments.covariance, axis1=-2, axis2=-1).clip(0)
            means, variances = (by_site(layout.shapes, own)[name] for own in (self.moments.mean, diagonal))
        return self.weights.reshape(-1, *[1] * (means.ndim - 1)), means, variances

    def _bounds(self, name: str) -> Bounds:
        return UNBOUNDED if name in self.layout.discrete else self.layout.bounds[name]

    def probability(self, name: str, state: Any) -> Array:
        weights, means, variances = self._parts(name)
        return (weights * ((means == state) & (variances == 0))).sum(0)

    def mean(self, name: str) -> Array:
        return natural_moments(*self._parts(name), self._bounds(name))[0]

    def variance(self, name: str) -> Array:
        return natural_moments(*self._parts(name), self._bounds(name))[1]

    def above(self, name: str, value: Array | float) -> Array:
        weights, means, variances = self._parts(name)
        excess = means - unbounded(jnp.asarray(value, float), self._bounds(name))
        is_spread = variances > 0
        shares = jnp.where(is_spread, ndtr(excess / jnp.sqrt(jnp.where(is_spread, variances, 1.0))), excess > 0)
        return jnp.clip((weights * shares).sum(0), 0, 1)

    def below(self, name: str, value: Array | float) -> Array:
        return 1 - self.above(name, value)


def merged(weights: Float[Array, " part"], parts: Moments) -> Moments:
    """The Gaussian with a mixture's moments. Its parts are on the first axis, and may have no covariance."""
    if len(weights) == 1 and parts.covariance is not None:
        return Moments(parts.mean[0], parts.covariance[0])
    shares = weights / jnp.maximum(weights.sum(), TINY)
    is_used = shares[:, None] > 0
    means = jnp.where(is_used, parts.mean, 0.0)
    mean = shares @ means
    covariance = ((means - mean).T * shares) @ (means - mean)
    if parts.covariance is not None:
        covariance += jnp.tensordot(shares, jnp.where(is_used[..., None], parts.covariance, 0.0), 1)
    return Moments(mean, covariance)


def taken(moments: Moments, places: np.ndarray | slice) -> Moments:
    if isinstance(places, np.ndarray) and len(places) and (np.diff(places) == 1).all():
        places = slice(places[0], places[-1] + 1)  # far quicker than a gather
    return Moments(moments.mean[..., places], moments.covariance[..., places, :][..., places])
