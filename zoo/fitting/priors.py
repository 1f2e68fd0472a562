"""Free parameters on an unbounded scale, with their priors. Arrays are (parameter, ...)."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from graphs.core.arrays import Array, namespace
from graphs.core.errors import ModelError, unknown
from graphs.declare.parameters import Parameters

EDGE = 7.0
"""A bounded parameter is searched to within a thousandth of its range."""
PRIOR_SD = 1.5
"""On the unbounded scale; this is close to uniform between the bounds."""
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
        if math.isfinite(end := self.low if math.isfinite(self.low) else self.high):
            return end + (self.centre - end) * xp.exp(share if end == self.low else -share)
        return self.centre + max(1.0, abs(self.centre)) * share

    def value(self, free: Array) -> Array:
        return self.from_share(self.share(free))


def axes(parameters: Parameters, names: list[str], priors: Mapping[str, Any]) -> tuple[Axis, ...]:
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
        low = high / 1e4 if declared.log and low <= 0 and math.isfinite(high) else low
        centre = value if low < value < high else low + 1 if math.isfinite(low) else high - 1
        made.append(Axis(name, low, high, declared.log, 0.0 if math.isfinite(high - low) else centre))
    return tuple(made)


def parse_prior(name: str, prior: Any) -> Any:
    """A NumPyro distribution, or text such as `Beta(2, 5)`."""
    if hasattr(prior, "log_prob"):
        return prior
    import numpyro.distributions as dist

    families = {family.lower(): family for family in PRIOR_FAMILIES}
    match = re.fullmatch(r"\s*(\w+)\s*\((.*)\)\s*", str(prior))
    if not match or match[1].lower() not in families:
        raise unknown("prior", prior, [f"{family}(...)" for family in PRIOR_FAMILIES], f"for '{name}'")
    try:
        return getattr(dist, families[match[1].lower()])(*map(float, match[2].split(",")), validate_args=True)
    except (TypeError, ValueError) as error:
        raise ModelError(f"The prior '{prior}' for '{name}' is not valid: {error}") from None


class ParameterSpace:
    def __init__(self, parameters: Parameters, names: list[str], priors: Mapping[str, Any] | None = None) -> None:
        for name in (priors or {}).keys() - set(names):
            raise unknown("free parameter", name, names, "in the priors")
        self.given = {name: parameters[name].prior for name in names if parameters[name].prior is not None} | dict(
            priors or {}
        )
        self.priors = {name: parse_prior(name, prior) for name, prior in self.given.items()}
        self.names, self.axes = names, axes(parameters, names, self.priors)

    def __len__(self) -> int:
        return len(self.names)

    def values(self, free: Array) -> dict[str, Array]:
        return {axis.name: axis.value(own) for axis, own in zip(self.axes, free, strict=True)}

    def log_prior(self, axis: Axis, free: Array) -> Array:
        """For one parameter, on the unbounded scale and up to a constant."""
        if axis.name not in self.priors:
            return -((free / PRIOR_SD) ** 2) / 2
        value, slope = jax.jvp(axis.value, (jnp.asarray(free),), (jnp.ones_like(free),))
        prior = self.priors[axis.name]
        return prior.log_prob(value) + jnp.log(abs(slope))

    def tabulated(self, axis: Axis) -> tuple[Array, Array]:
        """The log prior on a fine grid, from which its slope, curvature and quantiles are read."""
        grid = np.linspace(-2 * EDGE, 2 * EDGE, 5601)
        return grid, np.asarray(self.log_prior(axis, grid))

    def quantiles(self, axis: Axis, probabilities: Array) -> Array:
        grid, logs = self.tabulated(axis)
        mass = np.exp(logs - logs.max())
        return np.interp(probabilities, (np.cumsum(mass) - mass / 2) / mass.sum(), grid)

    def sample(self, rng: np.random.Generator, count: int) -> Array:
        uniforms = rng.random((count, len(self))).T
        return np.array([self.quantiles(axis, own) for axis, own in zip(self.axes, uniforms, strict=True)]).reshape(
            -1, count
        )

    def describe(self) -> dict[str, str]:
        """Each prior in words, with its central 95%."""
        described = {}
        for axis in self.axes:
            low, high = axis.value(self.quantiles(axis, [0.025, 0.975]))
            scale = "logit" * axis.bounded + " of log" * (axis.bounded and axis.log) or "unbounded"
            given = self.given.get(axis.name, f"Normal(0, {PRIOR_SD}) on the {scale} scale")
            described[axis.name] = (
                f"{given if isinstance(given, str) else type(given).__name__}; 95% from {low:.3g} to {high:.3g}"
            )
        return described
