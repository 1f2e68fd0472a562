"""Free parameters on an unbounded scale, with their priors."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from graphs.core.arrays import Array, namespace
from graphs.core.errors import ModelError, unknown
from graphs.declare.parameters import Parameters

if TYPE_CHECKING:
    from numpyro.distributions import Distribution

EDGE = 7.0
"""A bounded parameter is searched to within a thousandth of its range."""
PRIOR_SD = 1.5
"""On the unbounded scale; this is close to uniform between the bounds."""
LOG_RANGE = 1e4
"""A parameter on a log scale whose lower bound is not positive is searched down to its upper bound over this."""
GRID_POINTS = 5601
PRIOR_FAMILIES = ("Normal", "LogNormal", "Beta", "Gamma", "HalfNormal", "Exponential", "Uniform", "StudentT", "Cauchy")


class Axis(NamedTuple):
    """Two bounds give a logistic map, one an exponential, and none a line through the declared value."""

    name: str
    low: float
    high: float
    log: bool
    centre: float

    @property
    def bounded(self) -> bool:
        return math.isfinite(self.high - self.low)

    def share(self, free: Array) -> Array:
        """The place in the range from 0 to 1; without a range, the unbounded value itself."""
        return 1 / (1 + namespace(free).exp(-free)) if self.bounded else free

    def from_share(self, share: Array) -> Array:
        xp = namespace(share)
        if self.bounded:
            return self.low * (self.high / self.low) ** share if self.log else self.low + (self.high - self.low) * share
        end = self.low if math.isfinite(self.low) else self.high
        if math.isfinite(end):
            return end + (self.centre - end) * xp.exp(share if end == self.low else -share)
        return self.centre + max(1.0, abs(self.centre)) * share

    def value(self, free: Array) -> Array:
        return self.from_share(self.share(free))


def axes(parameters: Parameters, names: list[str], priors: Mapping[str, Distribution]) -> tuple[Axis, ...]:
    made = []
    for name in names:
        declared, value = parameters[name], parameters.values[name]
        if declared.is_option or np.ndim(value):
            raise ModelError(f"'{name}' is an option or an array. Only single numbers can be fitted.")
        support = getattr(priors.get(name), "support", None)
        low = max(declared.bounds[0], float(getattr(support, "lower_bound", -math.inf)))
        high = min(declared.bounds[1], float(getattr(support, "upper_bound", math.inf)))
        if not low < high:
            raise ModelError(
                f"The prior of '{name}' lies outside its bounds, {declared.bounds[0]:g} to {declared.bounds[1]:g}."
            )
        if declared.log and low <= 0 and math.isfinite(high):
            low = high / LOG_RANGE
        if math.isfinite(high - low):
            centre = 0.0
        elif low < value < high:
            centre = value
        else:
            centre = low + 1 if math.isfinite(low) else high - 1
        made.append(Axis(name, low, high, declared.log, centre))
    return tuple(made)


def parse_prior(name: str, prior: Distribution | str) -> Distribution:
    """A NumPyro distribution, or text such as `Beta(2, 5)`."""
    if hasattr(prior, "log_prob"):
        return prior
    import numpyro.distributions as dist

    families = {family.lower(): family for family in PRIOR_FAMILIES}
    match = re.fullmatch(r"\s*(\w+)\s*\((.*)\)\s*", str(prior))
    if not match or match[1].lower() not in families:
        raise unknown("prior", prior, [f"{family}(...)" for family in PRIOR_FAMILIES], f"for '{name}'")
    family = getattr(dist, families[match[1].lower()])
    try:
        return family(*map(float, match[2].split(",")), validate_args=True)
    except (TypeError, ValueError) as error:
        raise ModelError(f"The prior '{prior}' for '{name}' is not valid: {error}") from None


class ParameterSpace:
    def __init__(
        self, parameters: Parameters, names: list[str], priors: Mapping[str, Distribution | str] | None = None
    ) -> None:
        for name in (priors or {}).keys() - set(names):
            raise unknown("free parameter", name, names, "in the priors")
        declared = {name: parameters[name].prior for name in names if parameters[name].prior is not None}
        self.given = declared | dict(priors or {})
        self.priors = {name: parse_prior(name, prior) for name, prior in self.given.items()}
        self.names, self.axes = names, axes(parameters, names, self.priors)

    def __len__(self) -> int:
        return len(self.names)

    def values(self, free: Float[Array, " parameter *batch"]) -> dict[str, Float[Array, " *batch"]]:
        return {axis.name: axis.value(row) for axis, row in zip(self.axes, free, strict=True)}

    def log_prior(self, axis: Axis, free: Array) -> Array:
        """For one parameter, on the unbounded scale and up to a constant."""
        if axis.name not in self.priors:
            return -((free / PRIOR_SD) ** 2) / 2
        value, slope = jax.jvp(axis.value, (jnp.asarray(free),), (jnp.ones_like(free),))
        prior = self.priors[axis.name]
        return prior.log_prob(value) + jnp.log(abs(slope))

    def tabulated(self, axis: Axis) -> tuple[Float[np.ndarray, " point"], Float[np.ndarray, " point"]]:
        """The log prior on a fine grid, from which its slope, curvature and quantiles are read."""
        grid = np.linspace(-2 * EDGE, 2 * EDGE, GRID_POINTS)
        return grid, np.asarray(self.log_prior(axis, grid))

    def quantiles(self, axis: Axis, probabilities: Float[Array, " quantile"]) -> Float[np.ndarray, " quantile"]:
        grid, logs = self.tabulated(axis)
        mass = np.exp(logs - logs.max())
        cumulative = (np.cumsum(mass) - mass / 2) / mass.sum()
        return np.interp(np.asarray(probabilities), cumulative, grid)

    def sample(self, rng: np.random.Generator, count: int) -> Float[np.ndarray, "parameter draw"]:
        uniforms = rng.random((count, len(self))).T
        draws = [self.quantiles(axis, row) for axis, row in zip(self.axes, uniforms, strict=True)]
        return np.array(draws).reshape(-1, count)

    def describe(self) -> dict[str, str]:
        """Each prior in words, with its central 95%."""
        described = {}
        for axis in self.axes:
            low, high = axis.value(self.quantiles(axis, np.array([0.025, 0.975])))
            scale = "unbounded"
            if axis.bounded:
                scale = "logit of log" if axis.log else "logit"
            given = self.given.get(axis.name, f"Normal(0, {PRIOR_SD}) on the {scale} scale")
            label = given if isinstance(given, str) else type(given).__name__
            described[axis.name] = f"{label}; 95% from {low:.3g} to {high:.3g}"
        return described
