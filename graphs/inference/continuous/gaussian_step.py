"""One step of a program as a function of Gaussian numbers: the previous state, and the noise of each hidden site."""

import functools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.linalg import block_diag
from jax.scipy.special import ndtr
from jaxtyping import Float
from numpyro.distributions.transforms import biject_to

from graphs.core.affine import AFFINE, CONSTANT, degrees
from graphs.core.arrays import Array, float64, sum_of
from graphs.declare.parameters import Values
from graphs.declare.programs import NO_KEY, Dynamics
from graphs.declare.sites import log_density, unwrapped
from graphs.inference.continuous.axes import as_vector, discrete_states
from graphs.inference.continuous.gaussian_belief import Layout, bounded, unbounded

MOST_COMPONENTS = 1024
"""Of pairs of a previous and a present joint discrete state."""
GAUSSIAN = (dist.Normal, dist.MultivariateNormal)
PREVIOUS, NOISE = "previous", "noise"
LEAST_TAIL = 1e-15

Block = tuple[str, str]
"""`PREVIOUS` or `NOISE`, and a site's name."""


class Outcome(NamedTuple):
    """What a step gives for one value of every block."""

    hidden: Float[Array, " number"]
    """Unbounded."""
    expected: Float[Array, " reading"]
    noise: Float[Array, "reading reading"]
    """With `expected`, the law of the Gaussian readings."""
    log_prior: Float[Array, ""]
    """Of the discrete sites, and what corrects for a site that could not be drawn through its noise."""
    log_likelihood: Float[Array, ""]
    """Of the other readings, and of factors."""
    discrete: dict[str, Array]


def from_noise(law: Any, noise: Array) -> tuple[Array, Array | float]:
    """A value of a distribution from standard normal numbers, with the log weight that makes it a draw."""
    law = unwrapped(law)[0]
    if isinstance(law, dist.Normal):
        return law.loc + law.scale * noise, 0.0
    if isinstance(law, dist.MultivariateNormal):
        return law.loc + (law.scale_tril * noise[..., None, :]).sum(-1), 0.0
    if isinstance(law, dist.TransformedDistribution):
        value, log_weight = from_noise(law.base_dist, noise)
        return functools.reduce(lambda own, transform: transform(own), law.transforms, value), log_weight
    try:
        return law.icdf(ndtr(noise).clip(LEAST_TAIL, 1 - LEAST_TAIL)), 0.0
    except NotImplementedError, ImportError:
        pass
    transform = biject_to(law.support)
    try:
        centre, spread = transform.inv(law.mean), jnp.sqrt(law.variance)
    except NotImplementedError:
        centre, spread = getattr(law, "loc", 0.0), jnp.array(jnp.inf)
    centre = jnp.where(jnp.isfinite(centre), centre, getattr(law, "loc", 0.0))
    spread = spread / jnp.exp(transform.log_abs_det_jacobian(centre, transform(centre)))
    spread = jnp.where(jnp.isfinite(spread), spread, 2 * getattr(law, "scale", 1.0))
    free = centre + spread * noise
    log_slope = transform.log_abs_det_jacobian(free, transform(free)) + jnp.log(spread)
    log_weight = law.log_prob(transform(free)).sum() + (log_slope + noise**2 / 2 + np.log(2 * np.pi) / 2).sum()
    return transform(free), log_weight


def gaussian_law(entry: Mapping[str, Any]) -> tuple[Array, Array]:
    """The mean and covariance of all of a site's numbers."""
    law, shape = unwrapped(entry["fn"])[0], jnp.shape(entry["value"])
    if isinstance(law, dist.Normal):
        return jnp.broadcast_to(law.loc, shape), jnp.diag(jnp.broadcast_to(law.scale**2, shape).ravel())
    blocks = jnp.broadcast_to(law.covariance_matrix, (*shape, shape[-1])).reshape(-1, shape[-1], shape[-1])
    return jnp.broadcast_to(law.loc, shape), block_diag(*blocks)


def obstacle(dynamics: Dynamics) -> str | None:
    """Why a belief of Gaussians cannot stand for this model, if it cannot."""
    state, step = dynamics.sites
    for name, site in (*state.items(), *((name, step[name]) for name in dynamics.hidden)):
        if site.discrete and site.sampled and not site.states:
            return f"'{name}' is discrete, with no fixed list of states"
        if name in state and step[name].discrete and not step[name].sampled:
            return f"'{name}' is a discrete part of the state that is computed, not sampled"
        if site.sampled and not site.divisible:
            return f"'{name}' is a vector with a constraint"
    pairs = discrete_states(dict(Layout.of({name: step[name] for name in state}).sites))
    if pairs * Layout.of({name: step[name] for name in dynamics.hidden}).components > MOST_COMPONENTS:
        return f"its discrete sites make over {MOST_COMPONENTS:,} Gaussians a step"
    return None


class Step:
    """`linear` lists the blocks in which, given the others, it is linear and Gaussian; `curved` the rest."""

    def __init__(self, dynamics: Dynamics, is_first: bool, values: Values) -> None:
        self.dynamics, self.is_first, (first, step) = dynamics, is_first, dynamics.sites
        self.state = Layout.of({name: step[name] for name in first})
        self.hidden = self.state if is_first else Layout.of({name: step[name] for name in dynamics.hidden})
        self.before = Layout(()) if is_first else self.state
        own = first if is_first else {name: step[name] for name in dynamics.hidden}
        self.choices = Layout.of({name: site for name, site in own.items() if site.sampled})
        """What the program samples."""
        self.shapes = {(PREVIOUS, name): shape for name, shape in self.before.shapes.items()}
        self.shapes |= {(NOISE, name): shape for name, shape in self.choices.shapes.items()}

        self.linear: list[Block] = []
        self.gaussian: list[str] = []
        """The readings that enter by Kalman's update."""
        self.analyse(values)
        self.curved = [block for block in self.shapes if block not in self.linear]

    def size(self, blocks: list[Block]) -> int:
        return sum(math.prod(self.shapes[block]) for block in blocks)

    def analyse(self, values: Values) -> None:
        dynamics, sites = self.dynamics, self.dynamics.sites[1]
        readings = {} if self.is_first else {name: np.zeros(sites[name].shape) for name in dynamics.observed}
        discrete = jax.tree.map(lambda own: own[0], (self.before.discrete, self.choices.discrete))
        blocks = {block: np.zeros(shape) for block, shape in self.shapes.items()}

        def traced(blocks: Any, values: Values, controls: Any, discrete: Any, readings: Any) -> Outcome:
            return self(
                dynamics.reader(values, controls), blocks, discrete[0], discrete[1], readings, find_gaussian=True
            )

        arguments = (blocks, values, dict(dynamics.controls), discrete, readings)
        jaxpr, shapes = jax.make_jaxpr(traced, return_shape=True)(*arguments)
        others = [CONSTANT] * len(jax.tree.leaves(arguments[1:]))
        for block in reversed(self.shapes):
            inputs = [AFFINE if own in (*self.linear, block) else CONSTANT for own in sorted(blocks)]
            found = jax.tree.unflatten(jax.tree.structure(shapes), degrees(jaxpr.jaxpr, inputs + others))
            if max(found.hidden, found.expected) <= AFFINE and not any(jax.tree.leaves(found[2:])):
                self.linear.insert(0, block)
        self.gaussian = self.gaussian if self.linear else []

    def __call__(
        self,
        p: Any,
        blocks: Mapping[Block, Array],
        before: Mapping[str, Array],
        chosen: Mapping[str, Array],
        readings: Mapping[str, Array],
        find_gaussian: bool = False,
    ) -> Outcome:
        """`before` and `chosen` hold the discrete sites of the previous state and of this step."""
        corrections = []

        def drawing(name: str) -> Any:
            def value_of(law: Any) -> Array:
                value, log_weight = from_noise(law, blocks[NOISE, name])
                corrections.append(log_weight)
                return value

            return value_of

        previous = {name: bounded(blocks[PREVIOUS, name], self.before.bounds[name]) for name in self.before.shapes}
        given = {**{name: drawing(name) for name in self.choices.shapes}, **chosen, **readings}
        trace = self.dynamics.run(p, None if self.is_first else {**previous, **before}, NO_KEY, given)
        sites = self.dynamics.sites[not self.is_first]
        if find_gaussian:
            plain = (name for name in readings if not sites[name].reweighted)
            self.gaussian = [name for name in plain if isinstance(unwrapped(trace[name]["fn"])[0], GAUSSIAN)]

        laws = [gaussian_law(trace[name]) for name in self.gaussian]
        others = [name for name, site in sites.items() if site.observed or name in readings.keys() - self.gaussian]
        return Outcome(
            as_vector([unbounded(1.0 * trace[name]["value"], self.hidden.bounds[name]) for name in self.hidden.shapes]),
            as_vector([mean for mean, _ in laws]),
            block_diag(*(covariance for _, covariance in laws)) if laws else jnp.zeros((0, 0)),
            jnp.zeros(()) + sum_of(log_density(trace[name]) for name in chosen) + sum(corrections),
            jnp.zeros(()) + sum_of(log_density(trace[name], missing(readings, name)) for name in others),
            {name: trace[name]["value"] for name in self.hidden.discrete},
        )


def missing(readings: Mapping[str, Array], name: str) -> Array | None:
    return jnp.isnan(readings[name]) if name in readings else None


@functools.lru_cache(maxsize=64)
@float64
def _steps(dynamics: Dynamics, options: tuple[tuple[str, Any], ...]) -> tuple[Step, Step]:
    values = replace(dynamics.example, options=options)
    return Step(dynamics, True, values), Step(dynamics, False, values)


def steps_of(dynamics: Dynamics, values: Values) -> tuple[Step, Step]:
    """That of the first state, and any later one. Only options can change their form."""
    return _steps(dynamics, values.options)


def is_linear(dynamics: Dynamics, values: Values) -> bool:
    """Whether the Kalman filter is exact for it."""
    if obstacle(dynamics):
        return False
    return not any(step.curved or step.hidden.discrete or step.choices.discrete for step in steps_of(dynamics, values))
