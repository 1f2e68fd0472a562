"""The Gaussian filter on a batch of series, and the posterior that it gives."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy.special import ndtr, rel_entr

from graphs.core.arrays import Array, to_numpy
from graphs.core.compiling import compiled
from graphs.core.errors import ModelError, unknown
from graphs.core.limits import check_memory
from graphs.core.threads import cores, on_all_cores
from graphs.declare.parameters import Values
from graphs.declare.programs import Dynamics
from graphs.inference.continuous.axes import by_site
from graphs.inference.continuous.cubature import standard_rule
from graphs.inference.continuous.gaussian_belief import (
    Bounds,
    GaussianBelief,
    Moments,
    natural_moments,
    taken,
    unbounded,
)
from graphs.inference.continuous.gaussian_filter import Gaussian, GaussianFilter
from graphs.inference.continuous.gaussian_step import is_linear, steps_of
from graphs.inference.distributions import Continuous
from graphs.inference.posterior import Posterior, label_states, rows

NUMBERS_A_CHUNK = 2**15
"""Of one step's work on the cases that run together, which should stay in the processor's cache."""
FEWEST_TO_SPLIT = 256

Kind = Literal["predicted", "filtered", "smoothed"]


class GaussianRun(NamedTuple):
    """The cases are on the second axis of every array, after the steps. Covariances that all share have only one."""

    beliefs: GaussianBelief
    log_predictive: Float[Array, "step case"]
    health: dict[str, Array]


@compiled(0, 1, 2, 3, on_one_thread=lambda *static: not static[-1])
def _run(
    dynamics: Dynamics,
    scheme: Gaussian,
    kind: Kind,
    is_shared: bool,
    values: Values,
    readings: Mapping[str, Float[Array, "case step ..."]],
    controls: Mapping[str, Float[Array, "#case step"]],
) -> GaussianRun:
    engine = GaussianFilter(dynamics, scheme, values)
    gaps = jax.tree.map(jnp.isnan, readings)
    common = jax.tree.map(lambda series: series[0], (controls, gaps)) if is_shared else (controls, gaps)

    def one_case(own: Any, controls: Any, gaps: Any) -> GaussianRun:
        def advance(state: Any, now: tuple) -> tuple:
            return engine.advance(state, now[0], jnp.ones(1), now[1], None, now[2])

        def retreat(later: Any, earlier: Any) -> tuple:
            pairs = engine.retreat(later, earlier)
            return pairs, engine.about_hidden(pairs)

        updates: Any
        before_last: Any
        _, updates = jax.lax.scan(advance, engine.start(jnp.zeros(())), (controls, own, gaps))
        health = updates.health if engine.step.curved else {}
        if kind != "smoothed":
            return GaussianRun(getattr(updates, kind), updates.log_predictive, health)
        last, earlier = (jax.tree.map(lambda leaf, at=at: leaf[at], updates.backward) for at in (-1, slice(-1)))
        _, before_last = jax.lax.scan(retreat, last, earlier, reverse=True)
        smoothed = jax.tree.map(lambda a, b: jnp.concatenate([a, b[-1:]]), before_last, updates.filtered)
        return GaussianRun(smoothed, updates.log_predictive, health)

    axis = None if is_shared else 0
    by_case: Any = 1
    of_covariances: Any = None if is_shared else 1
    belief = GaussianBelief(of_covariances, Moments(by_case, of_covariances), engine.step.hidden)
    axes = GaussianRun(belief, by_case, by_case)
    return jax.vmap(one_case, (0, axis, axis), axes)(readings, *common)


def run_gaussian(
    dynamics: Dynamics, scheme: Gaussian, values: Values, series: Mapping[str, Array], kind: Kind
) -> GaussianRun:
    if kind == "smoothed" and not scheme.is_bayesian:
        raise ModelError(f"The scheme '{scheme.name}' only filters, so it has no smoothed beliefs.")
    (cases, steps, *_), step = next(iter(series.values())).shape, steps_of(dynamics, values)[1]
    readings, controls = ({name: series[name] for name in names} for names in (dynamics.observed, dynamics.controls))
    common = [*controls.values(), *(np.isnan(np.asarray(own)) for own in readings.values())]
    is_shared = (
        scheme.is_bayesian
        and is_linear(dynamics, values)
        and all(not own.any() or (own == own[0]).all() for own in common)
    )
    # A reading that another site depends on could set a variance.
    is_shared = is_shared and not dynamics.read_again

    numbers = step.state.size + step.hidden.size + 1
    held = step.state.components * step.hidden.components * numbers
    check_memory(
        4 * steps * held * (cases + numbers if is_shared else cases * numbers), f"{cases:,} cases of {steps:,} steps"
    )
    work = held * numbers * len(standard_rule(step.size(step.curved), scheme.points).nodes)
    count = max(math.ceil(cases * work / NUMBERS_A_CHUNK), cores() if cases >= FEWEST_TO_SPLIT else 1)
    size = cases if is_shared else math.ceil(cases / min(count, cases))

    def run(start: int) -> GaussianRun:
        chosen = (
            slice(start, start + size) if start + size <= cases else np.arange(start, start + size).clip(max=cases - 1)
        )
        own = jax.tree.map(lambda array: array[chosen], (readings, controls))
        return to_numpy(_run(dynamics, scheme, kind, is_shared, values, *own))

    chunks = list(on_all_cores(run, range(0, cases, size), "filtering"))

    def joined(path: Any, *parts: np.ndarray) -> np.ndarray:
        if is_shared and jax.tree_util.keystr(path).endswith(("covariance", "weights")):
            return parts[0][:, None]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, 1)[:, :cases]

    return jax.tree.map_with_path(joined, *chunks)


@dataclass(frozen=True, repr=False)
class Gaussians(Continuous):
    """A mixture on the unbounded scale of a site."""

    weights: Float[np.ndarray, "component row"]
    means: Float[np.ndarray, "component row"]
    variances: Float[np.ndarray, "component row"]
    bounds: Bounds

    def moments(self) -> tuple[Array, Array]:
        return natural_moments(self.weights, self.means, self.variances, self.bounds)

    def cdf(self, values: Float[Array, " #row"]) -> Array:
        excess, is_spread = unbounded(np.asarray(values), self.bounds) - self.means, self.variances > 0
        shares = np.where(is_spread, ndtr(excess / np.sqrt(np.where(is_spread, self.variances, 1.0))), excess >= 0)
        return (self.weights * shares).sum(0)


class GaussianPosterior(Posterior):
    """A site with several numbers has one row for each, labelled `component`."""

    def __init__(
        self,
        method: str,
        index: pd.Index | None,
        log_evidence: Array | None,
        diagnostics: dict[str, Array],
        belief: GaussianBelief,
    ) -> None:
        super().__init__(method, index, log_evidence, diagnostics)
        self.belief, self.sites = belief, dict(belief.layout.sites)
        self.steps, self.cases = len(belief.moments.mean), int(belief.moments.mean.shape[1])

    def __iter__(self) -> Iterator[str]:
        return iter(self.sites)

    def __len__(self) -> int:
        return len(self.sites)

    def __contains__(self, name: object) -> bool:
        return name in self.sites

    def hidden(self, name: str) -> Bool[Array, " row"]:
        return np.ones(self.cases * self.steps * math.prod(self.sites[name].shape), bool)

    def __getitem__(self, name: str) -> Any:
        if name not in self.sites:
            raise unknown("hidden site", name, self)
        site, layout, (mean, covariance) = self.sites[name], self.belief.layout, self.belief.moments
        index = rows(self.index, self.steps)
        index = rows(index, math.prod(site.shape), "component") if site.shape else index
        shape = (self.steps, self.cases, layout.components, math.prod(site.shape))

        def by_row(array: Array) -> np.ndarray:
            return (
                np.broadcast_to(array.reshape(*array.shape[:3], -1), shape).transpose(2, 1, 0, 3).reshape(shape[2], -1)
            )

        weights = by_row(self.belief.weights)
        if site.discrete:
            values = by_row(layout.discrete[name][None, None])
            probabilities = np.array([(weights * (values == state)).sum(0) for state in site.states])
            return label_states(pd.Index(site.states), probabilities, index, name)
        variances = np.diagonal(covariance, axis1=-2, axis2=-1).clip(0)
        means, variances = (by_row(by_site(layout.shapes, own)[name]) for own in (mean, variances))
        return Gaussians(index, weights, means, variances, site.bounds)


def divergence(filtered: GaussianBelief, predicted: GaussianBelief, places: np.ndarray) -> Float[Array, "step case"]:
    """Of the filtered belief from the predicted one, over the numbers at these places and the discrete sites."""
    after, before = (taken(own.moments, places) for own in (filtered, predicted))
    variances, directions = np.linalg.eigh(before.covariance)
    is_spread = variances > 1e-12 * variances.max(-1, keepdims=True, initial=0)
    whitening = directions * (is_spread / np.sqrt(np.where(is_spread, variances, 1.0)))[..., None, :]
    white = whitening.swapaxes(-1, -2) @ after.covariance @ whitening + np.eye(len(places)) * ~is_spread[..., None]
    ratios, shift = np.linalg.eigvalsh(white).clip(1e-300), ((after.mean - before.mean)[..., None] * whitening).sum(-2)
    gaussian = (ratios - 1 - np.log(ratios) + shift**2).sum(-1) / 2
    return (filtered.weights * gaussian + rel_entr(filtered.weights, predicted.weights)).sum(-1)
