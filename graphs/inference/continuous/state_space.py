"""Inference on a state-space program: from labelled evidence, through a filter, to a labelled posterior."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Float, Shaped
from scipy.special import rel_entr

from graphs.core.arrays import Array, float64, to_numpy
from graphs.core.compiling import compiled
from graphs.core.errors import ModelError
from graphs.core.limits import check_memory
from graphs.core.threads import on_all_cores, stacked_on_all_cores
from graphs.declare.parameters import Values
from graphs.declare.programs import Dynamics, StateSpace
from graphs.inference.continuous.axes import Cells, dimensions, discrete_states
from graphs.inference.continuous.belief import MOST_NAN, Update
from graphs.inference.continuous.evidence import read_series
from graphs.inference.continuous.gaussian_belief import GaussianBelief
from graphs.inference.continuous.gaussian_filter import Gaussian
from graphs.inference.continuous.gaussian_series import GaussianPosterior, Kind, divergence, run_gaussian
from graphs.inference.continuous.gaussian_step import is_linear, obstacle
from graphs.inference.continuous.grid_filter import Grid, GridFilter, cells_along, has_grid
from graphs.inference.continuous.grid_series import settled
from graphs.inference.continuous.particle_filter import ParticleFilter
from graphs.inference.continuous.posterior import WeightedPosterior, padded
from graphs.inference.continuous.program import not_a_number
from graphs.inference.discrete.sampling import Particles
from graphs.inference.evidence import row_name
from graphs.inference.posterior import Posterior, rows
from graphs.inference.resampling import FEW_PARTICLES

MOST_KERNELS = 4
PILOT = Particles(2000)

Settings = Sequence[Mapping[str, Array]]
"""The distinct values of the controls, for each of which a grid keeps a kernel."""


class FilterRun(NamedTuple):
    """One case. `smoothed`, `predicted` and `filtered` are weights over the points."""

    points: dict[str, Shaped[Array, "#step point ..."]]
    smoothed: Float[Array, "step point"] | None
    predicted: Float[Array, "step point"]
    filtered: Float[Array, "step point"]
    log_predictive: Float[Array, " step"]
    health: dict[str, Shaped[Array, " step"]]
    first: Float[Array, " point"]
    first_points: dict[str, Shaped[Array, "point ..."]]
    """With `first`, the belief before any step."""


def filters(dynamics: Dynamics) -> dict[str, Any]:
    is_exact = has_grid(dynamics) or is_linear(dynamics, dynamics.example)
    exact, gaussian = {"exact": Grid} if is_exact else {}, {} if obstacle(dynamics) else {"gaussian": Gaussian}
    return exact | {"particles": Particles} | gaussian


def engine_for(dynamics: Dynamics, scheme: Any, values: Values) -> Any:
    """The scheme whose filter does the work."""
    if not isinstance(scheme, Grid):
        return scheme
    if not (scheme.cells and has_grid(dynamics)) and is_linear(dynamics, values):
        if scheme.cells:
            raise ModelError("'exact' is the Kalman filter for this model, which has no grid and takes no `cells`.")
        return Gaussian()
    if not has_grid(dynamics):
        raise ModelError("With these options the model is not linear, so 'exact' does not suit it. Use 'gaussian'.")
    return scheme


@compiled(0, 1, 2)
def _run(
    dynamics: Dynamics,
    scheme: Grid | Particles,
    filtered: bool,
    values: Values,
    series: Mapping[str, Float[Array, "step ..."]],
    mixes: Float[Array, "step setting"],
    key: Array,
    axes: Sequence[Cells],
    settings: Settings,
) -> FilterRun:
    engine: Any
    engine = (
        GridFilter(dynamics, values, axes, settings)
        if isinstance(scheme, Grid)
        else ParticleFilter(dynamics, scheme, values)
    )
    controls = {name: series[name] for name in dynamics.controls}
    readings = {name: series[name] for name in dynamics.observed}
    keys = jax.random.split(key, len(mixes) + 1)
    start = engine.start(keys[0])

    def advance(state: tuple, inputs: tuple) -> tuple[tuple, Update]:
        state, update = engine.advance(state, *inputs)
        update = update._replace(predicted=update.predicted._replace(points={}, widths={}))
        if isinstance(scheme, Grid):
            # A grid's points are the same at each step, so they are returned once.
            update = update._replace(filtered=update.filtered._replace(points={}, widths={}))
        return state, update

    def retreat(later_weights: Array, inputs: tuple) -> tuple[Array, Array]:
        (update, step_controls, mix), earlier_update = inputs
        weights = engine.retreat(later_weights, update, earlier_update, step_controls, mix)
        return weights, weights

    _, updates = jax.lax.scan(advance, start, (controls, mixes, readings, keys[1:]))
    weights, smoothed = updates.filtered.weights, None
    if not filtered and len(mixes) > 1:
        by_step = (updates, controls, mixes)
        later = jax.tree.map(lambda leaf: leaf[1:], by_step)
        earlier_updates, _, _ = jax.tree.map(lambda leaf: leaf[:-1], by_step)
        _, before_last = jax.lax.scan(retreat, weights[-1], (later, earlier_updates), reverse=True)
        smoothed = jnp.concatenate([before_last, weights[-1:]])
    points = updates.filtered.points or jax.tree.map(lambda leaf: leaf[None], start.belief.points)
    first = start.belief.weights, start.belief.points
    return FilterRun(
        points, smoothed, updates.predicted.weights, weights, updates.log_predictive, updates.health, *first
    )


class Filtering(Posterior):
    """`predicted` holds the beliefs before each step's readings, `log_predictive` the log density of those readings,
    and `surprise` the divergence of the filtered belief from the predicted one."""

    predicted: Posterior
    _log_predictive: Float[Array, "case step"]

    def by_step(self, values: Float[Array, "case step"]) -> pd.Series:
        return pd.Series(values.ravel(), rows(self.index, self._log_predictive.shape[1]))

    @property
    def log_predictive(self) -> pd.Series:
        return self.by_step(self._log_predictive)


class FilterPosterior(Filtering, WeightedPosterior):
    predicted: WeightedPosterior
    _filtered: Float[Array, "case step point"]

    @property
    def surprise(self) -> pd.Series:
        return self.by_step(rel_entr(self._filtered, self.predicted.weights.clip(1e-300)).sum(-1))


class GaussianFilterPosterior(Filtering, GaussianPosterior):
    _beliefs: Callable[[Kind], GaussianBelief]
    """Runs the filter again. Most callers never need the predictions, which take as long to store."""
    _state: Sequence[str]

    @cached_property
    def predicted(self) -> GaussianPosterior:  # type: ignore[override]
        return GaussianPosterior(
            self.method, self.index, self._log_evidence, self.diagnostics, self._beliefs("predicted")
        )

    @cached_property
    def surprise(self) -> pd.Series:
        layout = self.belief.layout
        places = layout.places(name for name in self._state if name in layout.shapes)
        return self.by_step(divergence(self._beliefs("filtered"), self.predicted.belief, places).T)


def particle_run(
    model: StateSpace, scheme: Particles, filtered: bool, series: Mapping[str, Array], key: Array
) -> FilterRun:
    mixes = np.zeros((len(next(iter(series.values()))), 0))
    return to_numpy(_run(model.dynamics, scheme, filtered, model.parameters.batch(), series, mixes, key, (), ()))


def grid_run(model: StateSpace, scheme: Grid, filtered: bool, series: Mapping[str, Array]) -> FilterRun:
    dynamics, values, key = model.dynamics, model.parameters.batch(), jax.random.key(0)
    steps = len(next(iter(series.values())))
    controls = np.array([series[name] for name in dynamics.controls]).reshape(-1, steps).T
    if controls.size:
        distinct, setting_by_step = np.unique(controls, axis=0, return_inverse=True)
    else:
        distinct, setting_by_step = controls[:1], np.zeros(steps, int)
    if len(distinct) <= MOST_KERNELS:
        settings = [dict(zip(dynamics.controls, row, strict=True)) for row in distinct]
        mixes = np.eye(len(distinct))[setting_by_step.ravel()]
    else:
        settings, mixes = [], np.zeros((steps, 0))

    def run(axes: list[Cells]) -> FilterRun:
        return to_numpy(_run(dynamics, Grid(), filtered, values, series, mixes, key, axes, settings))

    pilot = particle_run(model, PILOT, True, series, key) if dimensions(dynamics.state) else None
    return settled(run, dynamics.state, pilot, cells_along(scheme, dynamics.state))


def refuse_faults(log_predictive: Array, nan_shares: Array, index: pd.Index | None, scheme: Any) -> None:
    """Both arrays are (case, step)."""
    sampling = isinstance(scheme, Particles)
    is_nan = nan_shares > (0 if sampling else MOST_NAN)
    if not (is_faulty := is_nan | ~np.isfinite(np.asarray(log_predictive))).any():
        return
    case, step = np.argwhere(is_faulty)[0].tolist()
    where = f"step {step}{row_name(index, case)}"
    if is_nan[case, step]:
        raise not_a_number(
            where.capitalize(), float(nan_shares[case, step]), "the particles" if sampling else "the belief"
        )
    if isinstance(scheme, Grid):
        cause = "every state: it is impossible, or too improbable for a grid"
    else:
        kind = "particle" if sampling else "point"
        cause = f"every {kind}; it is impossible, or needs more {kind}s"
    raise ModelError(f"The evidence at {where} has no finite probability under {cause}.")


def infer_by_gaussians(
    model: StateSpace, name: str, scheme: Gaussian, series: dict[str, Array], index: pd.Index | None, filtered: bool
) -> Posterior:
    run_for = float64(partial(run_gaussian, model.dynamics, scheme, model.parameters.batch(), series))
    run = run_for("filtered" if filtered else "smoothed")
    if not np.isfinite(log_evidence := np.asarray(run.log_predictive).sum(0)).all():
        refuse_faults(
            run.log_predictive.T, run.health.get("nan", np.isnan(np.asarray(run.log_predictive))).T, index, scheme
        )
    diagnostics = {"converged": np.asarray(run.health["converged"]).all(0)} if run.health else {}
    posterior = GaussianFilterPosterior(name, index, log_evidence, diagnostics, run.beliefs)
    posterior._log_predictive, posterior._state = run.log_predictive.T, list(model.dynamics.state)
    posterior._beliefs = lambda kind: run_for(kind).beliefs
    return posterior


def infer_by_points(
    model: StateSpace, scheme: Grid | Particles, series: dict[str, Array], index: pd.Index | None, filtered: bool
) -> Posterior:
    dynamics, (cases, steps, *_) = model.dynamics, next(iter(series.values())).shape
    if isinstance(scheme, Particles):
        count = scheme.particles
    else:
        count = cells_along(scheme, dynamics.state) ** dimensions(dynamics.state) * discrete_states(dynamics.state)
    hidden_numbers = sum(math.prod(dynamics.sites[1][name].shape) for name in dynamics.hidden)
    needed = cases * steps * count * (3 + hidden_numbers)  # a point also has three weights
    check_memory(needed, f"{cases:,} cases of {steps:,} steps at {count:,} points")

    def run_case(case: int) -> FilterRun:
        own = {name: values[case] for name, values in series.items()}
        if isinstance(scheme, Grid):
            return grid_run(model, scheme, filtered, own)
        # The scheme is a static argument, so a new seed in it would compile again.
        unseeded = Particles(scheme.particles, scheme.resampling, scheme.threshold)
        run = particle_run(
            model, unseeded, filtered, own, np.random.SeedSequence([scheme.seed, case]).generate_state(2)
        )
        return run._replace(first_points={})

    if isinstance(scheme, Grid):
        runs = jax.tree.map(padded, *on_all_cores(run_case, range(cases), "filtering"))
        diagnostics = {name: runs.health[name].max(1) for name in ("edge_mass", "coarse")}
    else:
        runs = stacked_on_all_cores(run_case, cases, "filtering")
        diagnostics = {name: runs.health[name].min(1) for name in ("ess", "distinct")}
        diagnostics["collapsed"] = np.minimum(diagnostics["ess"], diagnostics["distinct"]) < FEW_PARTICLES
    refuse_faults(runs.log_predictive, runs.health["nan"], index, scheme)
    shared_parts = (scheme.name, index, runs.log_predictive.sum(1), diagnostics, dynamics.sites[1], runs.points)
    posterior = FilterPosterior(*shared_parts, runs.filtered if runs.smoothed is None else runs.smoothed, steps)
    posterior.predicted = WeightedPosterior(*shared_parts, runs.predicted, steps)
    posterior._log_predictive, posterior._filtered = runs.log_predictive, runs.filtered
    return posterior


@float64
def infer_state_space(model: StateSpace, evidence: Any, scheme: Any, steps: int | None, filtered: bool) -> Posterior:
    dynamics = model.dynamics
    series, index = read_series(dynamics, evidence, steps)
    if not series:
        raise ModelError("The model has no observed site.")
    for name in dynamics.read_again:
        if not isinstance(scheme, Particles) and np.isnan(np.asarray(series[name])).any():
            raise ModelError(
                f"Another site depends on '{name}', which is sometimes missing. Use the method 'particles'."
            )
    engine = engine_for(dynamics, scheme, model.parameters.batch())
    if isinstance(engine, Gaussian):
        return infer_by_gaussians(model, scheme.name, engine, series, index, filtered)
    return infer_by_points(model, engine, series, index, filtered)
