"""Exact filtering of a low-dimensional state on a dense grid, derived from the program, for one agent under JAX."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Shaped
from numpyro.distributions import Distribution

from graphs.core.arrays import Array, Numeric, log, logsumexp, normalise, softmax, sum_of
from graphs.core.errors import ModelError, check_count
from graphs.declare.parameters import Reader, Values
from graphs.declare.programs import NO_KEY, Dynamics
from graphs.declare.sites import Site, unwrapped
from graphs.inference.continuous.axes import (
    Cells,
    by_site,
    continuous_shapes,
    dimensions,
    discrete_states,
    discrete_values,
)
from graphs.inference.continuous.belief import MOST_NAN, PointBelief, Update, log_likelihood
from graphs.inference.method import Method

CELLS_BY_DIMENSIONS = {0: 1, 1: 1200, 2: 60, 3: 16}
MOST_CELLS = 8192
"""The kernel holds the square of this."""
POINT_LIKE = 0.4
"""A transition narrower than this share of a cell is shared between the two cells around its mean."""
RESOLVED = 0.7
"""The grid resolves a distribution whose standard deviation is at least this share of a cell."""
MOST_UNRESOLVED_MASS = 0.01

Span = Mapping[str, tuple[Numeric, Numeric]]
"""The lower and upper end of the grid for each continuous site."""


@dataclass(frozen=True)
class Grid(Method):
    """`exact` for a continuous state. `cells` is the number to start from, along each continuous dimension.

    Without it, a model that is linear and Gaussian gets the Kalman filter and no grid.
    """

    name: ClassVar[str] = "exact"
    cells: int | None = None

    def __post_init__(self) -> None:
        if self.cells is not None:
            check_count("cells", self.cells, 1_000_000, least=8)


def has_grid(dynamics: Dynamics) -> bool:
    """Every hidden site must be a sampled part of the state, and the readings must depend on that state alone."""
    step, seen = dynamics.sites[1], set(dynamics.sites[1]) - set(dynamics.hidden)
    noise = [name for name in dynamics.hidden if step[name].sampled and name not in dynamics.state]
    reaching = {name: set(parents) for name, parents in dynamics.parents.items()}
    for name, parents in dynamics.parents.items():
        deterministic = [parent for parent, lag in parents if not lag and parent in step and not step[parent].sampled]
        reaching[name].update(*(reaching[parent] for parent in deterministic))
    return (
        not noise
        and all(site.sampled and step[name].sampled for name, site in dynamics.state.items())
        and dimensions(dynamics.state) in CELLS_BY_DIMENSIONS
        and 0 < discrete_states(dynamics.state) <= MOST_CELLS
        and not any(lag for name in seen for _, lag in reaching[name])
        and not any(parent in seen for name in dynamics.state for parent, _ in reaching[name])
    )


def cells_along(scheme: Grid, state: Mapping[str, Site]) -> int:
    count, discrete = dimensions(state), discrete_states(state)
    affordable = int((MOST_CELLS / 2 / discrete) ** (1 / max(count, 1)))
    cells = scheme.cells or min(CELLS_BY_DIMENSIONS[count], affordable)
    if (total := cells**count * discrete) > MOST_CELLS:
        raise ModelError(
            f"This grid has {total:,} cells, and the limit is {MOST_CELLS:,}. Use fewer, or the method 'particles'."
        )
    return max(cells, 2)


def most_cells_along(state: Mapping[str, Site]) -> int:
    return int((MOST_CELLS / discrete_states(state)) ** (1 / max(dimensions(state), 1)))


def even_axes(state: Mapping[str, Site], count: int, span: Span) -> list[Cells]:
    axes = []
    for name, shape in continuous_shapes(state).items():
        lows, highs = (jnp.broadcast_to(jnp.clip(end, *state[name].bounds), shape).ravel() for end in span[name])
        for low, width in zip(lows, (highs - lows) / count, strict=True):
            axes.append(Cells(low + (np.arange(count) + 0.5) * width, jnp.full(count, width)))
    return axes


def by_cell(state: Mapping[str, Site], along_axes: Sequence[Array]) -> dict[str, Array]:
    """From a value for each place on each axis, those of every cell by site."""
    counts = [len(own) for own in along_axes]
    _, *places = np.indices([discrete_states(state), *counts]).reshape(len(counts) + 1, -1)
    columns = [jnp.asarray(own)[place] for own, place in zip(along_axes, places, strict=True)]
    return dict(by_site(continuous_shapes(state), jnp.stack(columns, 1))) if columns else {}


def gaps(state: Mapping[str, Site], axes: Sequence[Cells]) -> tuple[dict[str, Array], dict[str, Array]]:
    """From every cell's centre to the one below it, and to the one above."""
    between = [jnp.pad(jnp.diff(axis.centres), 1, "edge") for axis in axes]
    return by_cell(state, [own[:-1] for own in between]), by_cell(state, [own[1:] for own in between])


def mesh(
    state: Mapping[str, Site], axes: Sequence[Cells]
) -> tuple[dict[str, Shaped[Array, "cell ..."]], dict[str, Array], Bool[Array, " cell"]]:
    """Every cell's centre and widths by site, and which cells lie on an edge that mass could cross."""
    counts, shapes = [len(axis.centres) for axis in axes], continuous_shapes(state)
    joint, *places = np.indices([discrete_states(state), *counts]).reshape(len(counts) + 1, -1)
    points: dict[str, Array] = {name: jnp.asarray(values[joint]) for name, values in discrete_values(state).items()}
    edge: Array = np.zeros(len(joint), bool)
    if not axes:
        return points, {}, edge
    centres, widths = (by_cell(state, [axis[part] for axis in axes]) for part in (0, 1))
    for name, place in by_site(shapes, np.stack(places, 1)).items():
        low, high = state[name].bounds
        outer = (place == 0) & (centres[name] - widths[name] > low)
        outer |= (place == counts[0] - 1) & (centres[name] + widths[name] < high)
        edge = edge | outer.reshape(len(joint), -1).any(1)
    return {**points, **centres}, dict(widths), edge


class GridState(NamedTuple):
    belief: PointBelief


class Kernel(NamedTuple):
    probabilities: Float[Array, "previous next"]
    narrow: Bool[Array, " previous"]
    """The cells from which the transition is too narrow for the grid to resolve."""
    faulty: Bool[Array, " previous"]
    """And those from which it is NaN."""


class GridFilter:
    """`settings` lists the controls that occur, so that each kernel is made once; `mix` then weighs them."""

    def __init__(
        self, dynamics: Dynamics, values: Values, axes: Sequence[Cells], settings: Sequence[Mapping[str, Array]]
    ) -> None:
        self.dynamics, self.values = dynamics, values
        self.points, self.widths, self.edge = mesh(dynamics.state, axes)
        self.gaps = gaps(dynamics.state, axes)
        self.kernels = [self.kernel(controls) for controls in settings]

    def log_transition(
        self,
        p: Reader,
        previous: Mapping[str, Array] | None,
        cell: Mapping[str, Array],
        widths: Mapping[str, Array],
        gaps: tuple[Mapping[str, Array], Mapping[str, Array]],
    ) -> tuple[Float[Array, ""], Bool[Array, ""]]:
        """The log probability of landing in a cell, and whether the move is too narrow for the grid to resolve."""
        trace = self.dynamics.run(p, previous, NO_KEY, cell)
        logs, narrow = jnp.zeros(()), jnp.zeros((), bool)
        for name, value in cell.items():
            law = unwrapped(trace[name]["fn"])[0]
            log_density = jnp.where(law.support(value), law.log_prob(value), -jnp.inf)
            log_mass = log_density
            if name in widths:
                width = widths[name]
                mean, sd = _moments(law)
                if law.event_shape:
                    log_mass = log_density + jnp.log(width).sum(-1)
                else:
                    distance = jnp.abs(value - mean) / jnp.where(mean < value, gaps[0][name], gaps[1][name])
                    point_like = (sd < POINT_LIKE * width) & ((distance < 2) | (sd == 0))
                    log_mass = jnp.where(point_like, log(1 - distance), log_density + jnp.log(width))
                narrow = narrow | ((sd > 0) & (sd < RESOLVED * width)).any()
            logs = logs + log_mass.sum()
        return logs, narrow

    def from_cell(self, p: Reader, previous: Mapping[str, Array] | None) -> tuple[Array, Array]:
        return jax.vmap(lambda *cell: self.log_transition(p, previous, *cell))(self.points, self.widths, self.gaps)

    def kernel(self, controls: Mapping[str, Array]) -> Kernel:
        p = self.dynamics.reader(self.values, controls)
        logs, narrow = jax.vmap(lambda previous: self.from_cell(p, previous))(self.points)
        is_nan = jnp.isnan(logs)
        logs = jnp.where(is_nan, -jnp.inf, logs)
        is_stuck = logs.max(1) == -jnp.inf
        # What would leave the grid altogether stays where it is, and so shows at the edge.
        probabilities = jnp.where(is_stuck[:, None], jnp.eye(len(logs)), softmax(logs, axis=1))
        return Kernel(probabilities, jnp.diagonal(narrow), is_stuck & is_nan.any(1))

    def weighted_kernels(
        self, controls: Mapping[str, Array], mix: Float[Array, " setting"]
    ) -> list[tuple[Numeric, Kernel]]:
        if not self.kernels:
            return [(1.0, self.kernel(controls))]
        return [(mix[index], kernel) for index, kernel in enumerate(self.kernels)]

    def start(self, key: Array) -> GridState:
        weights = softmax(self.from_cell(self.dynamics.reader(self.values), None)[0])
        return GridState(PointBelief(self.points, weights, self.widths))

    def advance(
        self,
        mass: GridState,
        controls: Mapping[str, Array],
        mix: Float[Array, " setting"],
        readings: Mapping[str, Array],
        key: Array,
    ) -> tuple[GridState, Update]:
        kernels, before = self.weighted_kernels(controls, mix), mass.belief.weights
        predicted = sum_of(share * (before @ kernel.probabilities) for share, kernel in kernels)
        p = self.dynamics.reader(self.values, controls)

        def log_likelihood_at(cell: Mapping[str, Array]) -> Array:
            trace = self.dynamics.run(p, cell, NO_KEY, {**cell, **readings})
            return log_likelihood(self.dynamics, trace, readings)

        log_likelihoods = jax.vmap(log_likelihood_at)(self.points)
        is_nan = jnp.isnan(log_likelihoods)
        nan_mass = predicted @ is_nan + sum_of(share * (before @ kernel.faulty) for share, kernel in kernels)
        log_joint = log(predicted) + jnp.where(is_nan, -jnp.inf, log_likelihoods)
        log_joint = jnp.where(nan_mass > MOST_NAN, jnp.nan, log_joint)
        filtered = PointBelief(self.points, softmax(log_joint), self.widths)

        usual_widths = {name: jnp.tensordot(filtered.weights, width, 1) for name, width in self.widths.items()}
        sharp = [(filtered.variance(name) < (RESOLVED * width) ** 2).any() for name, width in usual_widths.items()]
        edge_mass = jnp.maximum(jnp.maximum(before, predicted), filtered.weights) @ self.edge
        unresolved_mass = sum_of(share * (before @ kernel.narrow) for share, kernel in kernels)
        coarse = jnp.stack([unresolved_mass > MOST_UNRESOLVED_MASS, *sharp]).any()
        health: dict[str, Array] = {"edge_mass": edge_mass, "coarse": coarse, "nan": nan_mass}
        update = Update(filtered._replace(weights=predicted), filtered, logsumexp(log_joint, 0), health)
        return GridState(filtered), update

    def retreat(
        self,
        later: Float[Array, " cell"],
        update: Update,
        earlier: Update,
        controls: Mapping[str, Array],
        mix: Float[Array, " setting"],
    ) -> Float[Array, " cell"]:
        """Smoothed weights one step back."""
        predicted = update.predicted.weights
        ratio = jnp.where(predicted > 0, later / jnp.where(predicted > 0, predicted, 1.0), 0.0)
        kernels = self.weighted_kernels(controls, mix)
        backward = sum_of(share * (kernel.probabilities @ ratio) for share, kernel in kernels)
        return normalise(earlier.filtered.weights * backward)


def _moments(law: Distribution) -> tuple[Numeric, Array]:
    """The mean and standard deviation. A distribution that has none counts as infinitely wide."""
    try:
        return law.mean, jnp.sqrt(jax.lax.stop_gradient(law.variance))
    except NotImplementedError:
        return 0.0, jnp.array(jnp.inf)
