"""`exact` for a plain NumPyro program: quadrature over its unconstrained values."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.distributions.transforms import biject_to
from numpyro.infer.util import constrain_fn

from graphs.core.arrays import Array, sum_of, to_numpy
from graphs.core.errors import ModelError, UnsettledError
from graphs.declare.sites import log_density
from graphs.inference.continuous import quadrature
from graphs.inference.continuous.axes import as_vector, by_site, discrete_states, discrete_values
from graphs.inference.continuous.mode_search import STRIDES, find_modes
from graphs.inference.continuous.program import Program, Result, not_a_number
from graphs.inference.continuous.quadrature import Integral

NUMBERS_A_CHUNK = 2**20
MOST_DISCRETE_STATES = 4096
REACHES = np.array([8, 16, 24, 32, 100, 300, 700, 1e4, 1e8, 1e30, 1e100])
"""An axis goes as far as the last of these at which its values can still be told apart."""
MODERATE = 30.0
MOST_NAN = 1e-3
MOST_CHECKED = 8
"""Of the numbers of each site."""
OUTER_MASS, MOST_OUTER_VARIANCE = 1e-9, 0.05


def free_shapes(program: Program) -> dict[str, tuple[int, ...]]:
    continuous = {name: site for name, site in program.latent.items() if not site.discrete}
    return {n: biject_to(program.example[n]["fn"].support).inverse_shape(s.shape) for n, s in continuous.items()}


def has_grid(program: Program) -> bool:
    count = sum(map(math.prod, free_shapes(program).values()))
    return count <= max(quadrature.FEWEST_CELLS) and 0 < discrete_states(program.latent) <= MOST_DISCRETE_STATES


class Density:
    """The program's log joint, at unconstrained points that each have a joint discrete state."""

    def __init__(self, program: Program) -> None:
        self.program, self.shapes = program, free_shapes(program)
        self.discrete = discrete_values(program.latent)
        self.chunk = 2 ** int(np.clip(math.log2(NUMBERS_A_CHUNK / program.size), 10, 13))
        self.compiled = jax.jit(jax.vmap(self.at))

    def at(self, point: Array, state: Array) -> tuple[Array, dict[str, Array]]:
        free, model = by_site(self.shapes, point), self.program.model
        values = {name: jnp.asarray(own)[state] for name, own in self.discrete.items()}
        values |= constrain_fn(handlers.condition(model, values), (), {}, free)
        trace = handlers.trace(handlers.substitute(model, values)).get_trace()
        logs = [log_density(entry) for entry in trace.values() if entry["type"] == "sample"]
        for name, own in free.items():
            logs.append(jnp.sum(biject_to(trace[name]["fn"].support).log_abs_det_jacobian(own, values[name])))
        # What is outside one site's support is impossible, whatever its children make of it.
        is_impossible = jnp.stack(logs).min(initial=0.0, where=~jnp.isnan(jnp.stack(logs))) == -jnp.inf
        reported = {name: trace[name]["value"] for name in self.program.reported}
        return jnp.where(is_impossible, -jnp.inf, sum_of(logs)), reported

    def in_chunks(self, part: int, points: np.ndarray, states: np.ndarray) -> Any:
        results = []
        for start in range(0, len(points), self.chunk):
            rows = np.arange(start, start + self.chunk).clip(max=len(points) - 1)
            results.append(self.compiled(points[rows], states[rows])[part])
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(points)], *to_numpy(results))

    def __call__(self, points: np.ndarray, states: np.ndarray) -> np.ndarray:
        return np.nan_to_num(self.in_chunks(0, points, states), nan=-np.inf, posinf=-np.inf, neginf=-np.inf)

    def limits(self) -> np.ndarray:
        """(axis, side)."""
        found = []
        for name, shape in self.shapes.items():
            transform = biject_to(self.program.example[name]["fn"].support)
            for unit in np.eye(math.prod(shape)):
                tried = np.outer([-1, 1], REACHES)
                points = (tried[..., None] * unit).reshape(-1, *shape)
                back = np.asarray(jax.vmap(lambda own, transform=transform: transform.inv(transform(own)))(points))
                is_kept = abs(back.reshape(*tried.shape, -1)[..., unit.argmax()] / tried - 1) < 0.01
                found.append(np.array([-1, 1]) * REACHES[(is_kept.cumprod(1).sum(1) - 1).clip(0)])
        return np.reshape(found, (-1, 2))

    def prior_draws(self, limits: np.ndarray) -> np.ndarray:
        """A site that cannot be sampled takes the value that NumPyro would start from."""

        def draw(key: Array) -> tuple[Array, Array]:
            trace = self.program.trace(self.program.model, key)
            free = [biject_to(trace[name]["fn"].support).inv(trace[name]["value"]) for name in self.shapes]
            return as_vector(free), sum_of(log_density(own) for own in trace.values() if own["type"] == "sample")

        points, logs = to_numpy(jax.jit(jax.vmap(draw))(jax.random.split(jax.random.key(0), self.chunk)))
        is_extreme = ((abs(points) > MODERATE) & (abs(limits).min(1) < REACHES[-1])).any(1)
        if (share := (np.isnan(logs) & ~is_extreme).mean()) > MOST_NAN:
            raise not_a_number("The program", share, "the draws from its prior")
        return np.nan_to_num(points).clip(*limits.T)


def components(values: np.ndarray) -> np.ndarray:
    flat = values.reshape(len(values), -1).T
    return flat[np.unique(np.linspace(0, len(flat) - 1, MOST_CHECKED).astype(int))] if len(flat) else flat


def has_heavy_tails(values: np.ndarray, weights: np.ndarray) -> bool:
    """Whether the variance comes from where there is next to no mass."""
    with np.errstate(all="ignore"):
        squares = (values - values[weights.argmax()]) ** 2
        is_outer = squares * OUTER_MASS > weights @ squares * MOST_OUTER_VARIANCE**2
        return bool((weights * squares)[is_outer].sum() > MOST_OUTER_VARIANCE * (weights @ squares))


def integrate(program: Program, cells: int | None) -> Result:
    density, states = Density(program), discrete_states(program.latent)
    limits = density.limits()
    draws, modes = density.prior_draws(limits), None
    if len(limits):
        modes = find_modes(density, draws, states, limits, density.chunk // len(STRIDES))
    if modes is None and (len(limits) or density(np.zeros((states, 0)), np.arange(states)).max() == -np.inf):
        raise ModelError("The evidence is impossible at every point tried.")

    known: dict[int, tuple[Integral, dict[str, np.ndarray]]] = {}

    def values_on(grid: Integral) -> dict[str, np.ndarray]:
        if id(grid) not in known:
            program.room(2 * len(grid.points))
            known[id(grid)] = grid, density.in_chunks(1, grid.points, grid.states)
        return known[id(grid)][1]

    def gaps(coarse: Integral, fine: Integral) -> tuple[float, float]:
        largest = {True: 0.0, False: 0.0}
        for name in program.reported:
            site = program.sites[name]
            for pair in zip(components(values_on(coarse)[name]), components(values_on(fine)[name]), strict=True):
                found = quadrature.gap(list(pair), [coarse, fine], site.discrete)
                largest[site.sampled] = max(largest[site.sampled], found)
        if coarse is not fine:
            del known[id(coarse)]
        return largest[True], largest[False]

    try:
        grid, is_settled = quadrature.settled(quadrature.refinements(density, modes, states, limits, cells), gaps)
    except UnsettledError as error:
        raise UnsettledError(f"'exact' cannot settle on this program: {error}. Use the method 'nuts'.") from None
    values = values_on(grid)
    continuous = (own for name in values if not program.sites[name].discrete for own in components(values[name]))
    health = {
        "edge_mass": max((masses[[0, -1]].sum() for masses in grid.marginals), default=0.0),
        "coarse": not is_settled,
        "heavy_tails": any(map(functools.partial(has_heavy_tails, weights=grid.weights), continuous)),
    }
    return Result(dict(values), grid.weights, np.asarray(grid.log_total), jax.tree.map(np.asarray, health))
