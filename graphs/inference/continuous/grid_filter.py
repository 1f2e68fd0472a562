"""Exact filtering of a low-dimensional state on a dense grid, derived from the program, for one agent under JAX."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from graphs.core.arrays import Array, log, logsumexp, normalise, softmax
from graphs.core.errors import ModelError, check_count
from graphs.declare.parameters import Values
from graphs.declare.programs import Dynamics, Site
from graphs.inference.continuous.belief import PointBelief, Update, log_likelihood

CELLS_BY_DIMENSIONS = {0: 1, 1: 1200, 2: 60, 3: 16}
MOST_CELLS = 8192
"""The kernel holds the square of this."""
POINT_LIKE = 0.4
"""A transition narrower than this share of a cell is shared between the two cells around its mean."""
NO_KEY = np.zeros(2, np.uint32)


@dataclass(frozen=True)
class Grid:
    """`exact` for a continuous state. `cells` is the number along each continuous dimension."""

    name: ClassVar[str] = "exact"
    cells: int | None = None

    def __post_init__(self) -> None:
        if self.cells is not None:
            check_count("cells", self.cells, 1_000_000, least=8)


def dimensions(sites: Mapping[str, Site]) -> int:
    return sum(math.prod(site.shape) for site in sites.values() if not site.discrete)


def discrete_states(sites: Mapping[str, Site]) -> int:
    return math.prod(len(site.states) ** math.prod(site.shape) for site in sites.values() if site.discrete)


def has_grid(dynamics: Dynamics) -> bool:
    """Every hidden site must be a sampled part of the state, and the readings must depend on that state alone."""
    step, seen = dynamics.sites[1], set(dynamics.sites[1]) - set(dynamics.hidden)
    noise = [name for name in dynamics.hidden if step[name].sampled and name not in dynamics.state]
    reaching = {name: set(parents) for name, parents in dynamics.parents.items()}
    for name, parents in dynamics.parents.items():
        reaching[name].update(
            *(reaching[parent] for parent, lag in parents if not lag and parent in step and not step[parent].sampled)
        )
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
    cells = scheme.cells or min(CELLS_BY_DIMENSIONS[count], int((MOST_CELLS / 2 / discrete) ** (1 / max(count, 1))))
    if (total := cells**count * discrete) > MOST_CELLS:
        raise ModelError(
            f"This grid has {total:,} cells, and the limit is {MOST_CELLS:,}. Use fewer, or the method 'particles'."
        )
    return max(cells, 2)


def mesh(
    sites: Mapping[str, Site], cells: int, span: Mapping[str, Any]
) -> tuple[dict[str, Array], dict[str, Array], Array]:
    """Every cell's centre by site, the widths of a cell, and which cells lie on an edge that mass could cross."""
    counts = [
        len(site.states) if site.discrete else cells for site in sites.values() for _ in range(math.prod(site.shape))
    ]
    index = np.indices(counts).reshape(len(counts), -1).T
    points, widths, edge, start = {}, {}, np.zeros(len(index), bool), 0
    for name, site in sites.items():
        own = index[:, start : start + math.prod(site.shape)].reshape(-1, *site.shape)
        start += math.prod(site.shape)
        if site.discrete:
            points[name] = jnp.asarray(site.states, site.dtype)[own]
            continue
        low, high = (jnp.broadcast_to(jnp.clip(end, *site.bounds), site.shape) for end in span[name])
        widths[name] = (high - low) / cells
        points[name] = low + (own + 0.5) * widths[name]
        outer = ((own == 0) & (low > site.bounds[0])) | ((own == cells - 1) & (high < site.bounds[1]))
        edge = edge | outer.reshape(len(index), -1).any(1)
    return points, widths, edge


class GridState(NamedTuple):
    belief: PointBelief


class GridFilter:
    """`settings` lists the controls that occur, so that each kernel is made once; `mix` then weighs them."""

    def __init__(
        self,
        dynamics: Dynamics,
        scheme: Grid,
        values: Values,
        span: Mapping[str, Any],
        settings: Sequence[Mapping[str, Array]],
    ) -> None:
        self.dynamics, self.values = dynamics, values
        self.points, self.widths, self.edge = mesh(dynamics.state, cells_along(scheme, dynamics.state), span)
        self.kernels = [self.kernel(controls) for controls in settings]

    def chance(self, p: Any, previous: Mapping[str, Array] | None, cell: Mapping[str, Array]) -> tuple[Array, Array]:
        """The log probability of landing in a cell, and whether the move is too narrow for the grid to resolve."""
        trace, logs, narrow = self.dynamics.run(p, previous, NO_KEY, cell), jnp.zeros(()), jnp.zeros((), bool)
        for name, value in cell.items():
            law = trace[name]["fn"]
            own = jnp.where(law.support(value), law.log_prob(value), -jnp.inf)
            if name in self.widths:
                width, (mean, sd) = self.widths[name], _moments(law)
                if law.event_shape:
                    own = own + jnp.log(width).sum()
                else:
                    own = jnp.where(sd < POINT_LIKE * width, log(1 - abs(value - mean) / width), own + jnp.log(width))
                narrow = narrow | ((sd > 0) & (sd < 0.7 * width)).any()
            logs = logs + own.sum()
        return logs, narrow

    def kernel(self, controls: Mapping[str, Array]) -> tuple[Array, Array]:
        """(previous, next) probabilities, and from which cells the move is too narrow."""
        p = self.dynamics.reader(self.values, controls)
        logs, narrow = jax.vmap(lambda previous: jax.vmap(lambda cell: self.chance(p, previous, cell))(self.points))(
            self.points
        )
        return softmax(logs, axis=1), narrow[:, 0]

    def moves(self, controls: Mapping[str, Array], mix: Array) -> list[tuple[Array, Array, Array]]:
        if not self.kernels:
            return [(1.0, *self.kernel(controls))]
        return [(mix[index], *kernel) for index, kernel in enumerate(self.kernels)]

    def start(self, key: Array) -> GridState:
        p = self.dynamics.reader(self.values)
        return GridState(
            PointBelief(
                self.points, softmax(jax.vmap(lambda cell: self.chance(p, None, cell)[0])(self.points)), self.widths
            )
        )

    def advance(
        self, mass: GridState, controls: Mapping[str, Array], mix: Array, readings: Mapping[str, Array], key: Array
    ) -> tuple[GridState, Update]:
        moves, before = self.moves(controls, mix), mass.belief.weights
        predicted = sum(share * (before @ kernel) for share, kernel, _ in moves)
        p = self.dynamics.reader(self.values, controls)
        logs = jax.vmap(
            lambda cell: log_likelihood(
                self.dynamics, self.dynamics.run(p, cell, NO_KEY, {**cell, **readings}), readings
            )
        )(self.points)
        joint = log(predicted) + logs
        filtered = PointBelief(self.points, softmax(joint), self.widths)
        sharp = [(filtered.variance(name) < (0.7 * width) ** 2).any() for name, width in self.widths.items()]
        health = {
            "edge_mass": jnp.maximum(jnp.maximum(before, predicted), filtered.weights) @ self.edge,
            "coarse": jnp.stack([sum(share * (before @ narrow) for share, _, narrow in moves) > 0.01, *sharp]).any(),
        }
        return GridState(filtered), Update(filtered._replace(weights=predicted), filtered, logsumexp(joint, 0), health)

    def retreat(
        self, later: Array, update: Update, earlier: Update, controls: Mapping[str, Array], mix: Array
    ) -> Array:
        """Smoothed weights one step back."""
        predicted = update.predicted.weights
        ratio = jnp.where(predicted > 0, later / jnp.where(predicted > 0, predicted, 1.0), 0.0)
        return normalise(
            earlier.filtered.weights * sum(share * (kernel @ ratio) for share, kernel, _ in self.moves(controls, mix))
        )


def _moments(law: Any) -> tuple[Array, Array]:
    try:
        return law.mean, jnp.sqrt(jax.lax.stop_gradient(law.variance))
    except NotImplementedError:
        return 0.0, jnp.array(jnp.inf)
