"""Inference on a state-space program: from labelled evidence, through a filter, to a labelled posterior."""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.special import rel_entr

from graphs.core.arrays import Array, float64, to_numpy
from graphs.core.compiling import compiled
from graphs.core.errors import ModelError
from graphs.core.limits import check_memory
from graphs.core.threads import stacked_on_all_cores
from graphs.declare.parameters import Values
from graphs.declare.programs import Dynamics, StateSpace
from graphs.inference.continuous.evidence import read_series
from graphs.inference.continuous.grid_filter import Grid, GridFilter, cells_along, dimensions, discrete_states, has_grid
from graphs.inference.continuous.particle_filter import ParticleFilter
from graphs.inference.continuous.posterior import WeightedPosterior
from graphs.inference.discrete.sampling import Particles
from graphs.inference.evidence import row_name
from graphs.inference.posterior import rows
from graphs.inference.resampling import FEW_PARTICLES

MOST_KERNELS = 4
REACH_IN_SDS = 8.0
NEGLIGIBLE_AT_EDGE = 1e-10
WIDENINGS = 6
PILOT = Particles(2000)


def filters(dynamics: Dynamics) -> dict[str, type]:
    return ({"exact": Grid} if has_grid(dynamics) else {}) | {"particles": Particles}


def make_filter(dynamics: Dynamics, scheme: Any, values: Values, span: Any, settings: Any) -> Any:
    if isinstance(scheme, Particles):
        return ParticleFilter(dynamics, scheme, values)
    return GridFilter(dynamics, scheme, values, span, settings)


@compiled(0, 1, 2)
def _run(
    dynamics: Dynamics,
    scheme: Any,
    filtered: bool,
    values: Values,
    series: Any,
    mixes: Array,
    key: Array,
    span: Any,
    settings: Any,
) -> Any:
    """One case."""
    engine = make_filter(dynamics, scheme, values, span, settings)
    controls, readings = ({name: series[name] for name in names} for names in (dynamics.controls, dynamics.observed))
    keys = jax.random.split(key, len(mixes) + 1)
    start = engine.start(keys[0])

    def advance(state: Any, now: Any) -> Any:
        state, update = engine.advance(state, *now)
        # A grid's points are the same at each step, so they are returned once.
        bare = update._replace(predicted=update.predicted._replace(points={}))
        return state, bare._replace(filtered=bare.filtered._replace(points={})) if isinstance(scheme, Grid) else bare

    _, updates = jax.lax.scan(advance, start, (controls, mixes, readings, keys[1:]))
    weights, smoothed = updates.filtered.weights, None
    if not filtered and len(mixes) > 1:
        later, earlier = (
            jax.tree.map(lambda a, own=part: a[own], (updates, controls, mixes)) for part in (slice(1, None), slice(-1))
        )

        def retreat(after: Array, pair: Any) -> tuple[Array, Array]:
            (update, own_controls, mix), before = pair
            return (engine.retreat(after, update, before, own_controls, mix),) * 2

        smoothed = jnp.concatenate(
            [jax.lax.scan(retreat, weights[-1], (later, earlier[0]), reverse=True)[1], weights[-1:]]
        )
    points = updates.filtered.points or jax.tree.map(lambda own: own[None], start.belief.points)
    moments = {name: (start.belief.mean(name), start.belief.variance(name)) for name in dynamics.state}
    return (
        points,
        smoothed,
        updates.predicted.weights,
        weights,
        updates.log_predictive,
        updates.health,
        moments,
    )


class FilterPosterior(WeightedPosterior):
    """`predicted` holds the beliefs before each step's readings, `log_predictive` the log density of those readings,
    and `surprise` the divergence of the filtered belief from the predicted one."""

    predicted: WeightedPosterior
    _log_predictive: Array
    _filtered: Array

    @property
    def log_predictive(self) -> pd.Series:
        return pd.Series(self._log_predictive.ravel(), rows(self.index, self.steps))

    @property
    def surprise(self) -> pd.Series:
        return pd.Series(
            rel_entr(self._filtered, self.predicted.weights.clip(1e-300)).sum(-1).ravel(), rows(self.index, self.steps)
        )


def _run_case(model: StateSpace, scheme: Any, filtered: bool, series: dict[str, Array], key: Array) -> Any:
    dynamics, values = model.dynamics, model.parameters.batch()
    steps = len(next(iter(series.values())))
    if isinstance(scheme, Particles):
        return to_numpy(_run(dynamics, scheme, filtered, values, series, np.zeros((steps, 0)), key, None, None))
    listed = np.array([series[name] for name in dynamics.controls]).reshape(-1, steps).T
    distinct, which = (
        np.unique(listed, axis=0, return_inverse=True) if listed.size else (listed[:1], np.zeros(steps, int))
    )
    settings = (
        [dict(zip(dynamics.controls, row, strict=True)) for row in distinct] if len(distinct) <= MOST_KERNELS else []
    )
    mixes = np.eye(len(distinct))[which.ravel()] if settings else np.zeros((steps, 0))
    span = _first_span(model, series)
    for _ in range(WIDENINGS):
        result = to_numpy(_run(dynamics, scheme, filtered, values, series, mixes, key, span, settings))
        if result[5]["edge_mass"].max() < NEGLIGIBLE_AT_EDGE and np.isfinite(result[4]).all():
            break
        span = {name: (low - (high - low) / 3, high + (high - low) / 3) for name, (low, high) in span.items()}
    return result


def _first_span(model: StateSpace, series: dict[str, Array]) -> dict[str, tuple[Array, Array]]:
    """Where a pilot filter finds the state, before and after each reading, with room to spare."""
    points, _, predicted, filtered, *_, start = _run_case(model, PILOT, True, series, jax.random.key(0))
    span = {}
    for name in (name for name, site in model.dynamics.state.items() if not site.discrete):
        means, variances = [start[name][0][None]], [start[name][1][None]]
        for weights in (predicted, filtered):
            means.append(np.einsum("tp,tp...->t...", weights, points[name]))
            variances.append(np.einsum("tp,tp...->t...", weights, (points[name] - means[-1][:, None]) ** 2))
        mean, reach = np.concatenate(means), REACH_IN_SDS * np.sqrt(np.concatenate(variances)) + 1e-6
        span[name] = np.nanmin(mean - reach, 0), np.nanmax(mean + reach, 0)
    return span


@float64
def infer_state_space(
    model: StateSpace, evidence: Any, scheme: Any, steps: int | None, filtered: bool
) -> FilterPosterior:
    dynamics = model.dynamics
    series, index = read_series(dynamics, evidence, steps)
    if not series:
        raise ModelError("The model has no observed site.")
    cases, steps = next(iter(series.values())).shape[:2]
    sampling = isinstance(scheme, Particles)
    count = (
        scheme.particles
        if sampling
        else cells_along(scheme, dynamics.state) ** dimensions(dynamics.state) * discrete_states(dynamics.state)
    )
    needed = cases * steps * count * (3 + sum(math.prod(dynamics.sites[1][name].shape) for name in dynamics.hidden))
    check_memory(needed, f"{cases:,} cases of {steps:,} steps at {count:,} points")
    shared = Particles(scheme.particles, scheme.resampling, scheme.threshold) if sampling else scheme
    keys = np.array(
        [np.random.SeedSequence([getattr(scheme, "seed", 0), case]).generate_state(2) for case in range(cases)]
    )

    def run_case(case: int) -> Any:
        return _run_case(model, shared, filtered, {name: own[case] for name, own in series.items()}, keys[case])

    points, smoothed, predicted, after, log_predictive, health, _ = stacked_on_all_cores(run_case, cases, "filtering")
    if not np.isfinite(log_predictive).all():
        case, step = np.argwhere(~np.isfinite(log_predictive))[0]
        where = f"at step {step}{row_name(index, case)}"
        cause = (
            "every particle; it is impossible, or needs more particles" if sampling else "every state: it is impossible"
        )
        raise ModelError(f"The evidence {where} has no finite probability under {cause}.")
    if sampling:
        diagnostics = {name: own.min(1) for name, own in health.items()}
        diagnostics["collapsed"] = np.minimum(diagnostics["ess"], diagnostics["distinct"]) < FEW_PARTICLES
    else:
        diagnostics = {name: own.max(1) for name, own in health.items()}
    shared_parts = (scheme.name, index, log_predictive.sum(1), diagnostics, dynamics.sites[1], points)
    posterior = FilterPosterior(*shared_parts, after if smoothed is None else smoothed, steps)
    posterior.predicted = WeightedPosterior(*shared_parts, predicted, steps)
    posterior._log_predictive, posterior._filtered = log_predictive, after
    return posterior
