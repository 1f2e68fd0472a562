"""Maximises many small likelihoods at once, by damped Fisher scoring.

General optimisers under `vmap` keep every job running until the slowest ends, and must learn a curvature that the
response probabilities give for nothing. Near the top, where that curvature misleads if the model fits badly, BFGS
updates correct it (Fletcher and Xu 1987).
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from graphs.core.arrays import Array
from zoo.fitting.priors import EDGE

MOST_ITERATIONS = 200
SMALL_GAIN = 1e-4
"""In nats: a job has converged when a full step promises less, or its last `PATIENCE` steps gained less on average."""
PATIENCE = 8
LARGE_GAIN = 0.05
LONGEST_STEP = 2.0
SAME_POINT = 0.05

Objective = Callable[[Array, Array], tuple[Array, Array, Array]]
"""From (parameter, job) points and the jobs' owners to values, gradients and curvatures."""


class Optimum(NamedTuple):
    """Arrays end in the job or the owner."""

    point: Array
    value: Array
    converged: Array


def solvable(matrices: Array) -> Array:
    """With a slightly larger diagonal: next to a huge curvature, a fixed ridge is lost to rounding."""
    return matrices * (1 + 1e-12 * np.eye(matrices.shape[-1]))


def covariance_roots(curvature: Array, ridge: float) -> Array:
    """Roots of the covariances that these (job, parameter, parameter) curvatures imply, kept finite by a ridge.

    Beside a huge curvature, rounding leaves the small ones negative, which a Cholesky factor does not survive.
    """
    values, vectors = np.linalg.eigh(curvature)
    return vectors / np.sqrt(values.clip(0) + ridge)[:, None]


def step(point: Array, gradient: Array, curvature: Array, damping: Array) -> tuple[Array, Array]:
    """The damped step within the box, and the gain that it promises. Here the job is the first axis."""
    movable = ~((abs(point) >= EDGE) & (gradient * point > 0))
    matrix = curvature * movable[:, None] * movable[:, :, None] + (damping[:, None] + ~movable)[:, None] * np.eye(
        point.shape[1]
    )
    move = np.linalg.solve(solvable(matrix), (gradient * movable)[..., None])[..., 0]
    move *= LONGEST_STEP / abs(move).max(1, keepdims=True, initial=LONGEST_STEP)
    promise = (gradient * move).sum(1) - np.einsum("ja,jab,jb->j", move, curvature, move) / 2
    return (point + move).clip(-EDGE, EDGE), promise


def bfgs(curvature: Array, move: Array, fall: Array) -> tuple[Array, Array]:
    """The curvature that explains the fall in the gradient over a move, and where the update is sound."""
    expected = np.einsum("jab,jb->ja", curvature, move)
    old, new = (expected * move).sum(1), (fall * move).sum(1)
    usable = (old > 1e-14) & (new > 1e-14)
    terms = [
        np.einsum("ja,jb->jab", own, own) / np.where(usable, scale, 1)[:, None, None]
        for own, scale in ((expected, old), (fall, new))
    ]
    return curvature - terms[0] + terms[1], usable


def maximise(objective: Objective, starts: Array, owners: Array, label: str = "fitting") -> Optimum:
    """The best end of each owner's (parameter, start, owner) starts. No owner's result depends on another's."""
    parameters, tries, count = starts.shape
    point, owner = starts.reshape(parameters, tries * count).T.copy(), np.tile(owners, tries)

    def evaluate(at: Array, jobs: Array) -> tuple[Array, Array, Array]:
        value, gradient, curvature = objective(at.T, owner[jobs])
        usable = np.isfinite(value) & np.isfinite(gradient).all(0) & np.isfinite(curvature).all((0, 1))
        return np.where(usable, value, -np.inf), np.where(usable, gradient, 0).T, np.where(usable, curvature, 0).T

    value, gradient, curvature = evaluate(point, np.arange(len(point)))
    damping, converged = np.ones(len(point)), np.zeros(len(point), bool)
    active, past = np.isfinite(value), deque([value.copy()], maxlen=PATIENCE + 1)
    with tqdm(total=len(point), desc=label, unit="start", leave=False, delay=2, disable=None) as progress:
        for _ in range(MOST_ITERATIONS):
            jobs = np.flatnonzero(active)
            promise = step(point[jobs], gradient[jobs], curvature[jobs], np.full(len(jobs), 1e-4))[1]
            converged[jobs] = promise < SMALL_GAIN
            active &= ~converged & ~overtaken(point, value, tries)
            progress.update(int((~active).sum()) - progress.n)
            if not len(jobs := np.flatnonzero(active)):
                break
            trial, promise = step(point[jobs], gradient[jobs], curvature[jobs], damping[jobs])
            new_value, new_gradient, new_curvature = evaluate(trial, jobs)
            gain = new_value - value[jobs]
            better, quality = gain > 0, gain / promise.clip(1e-300)
            damping[jobs] = (damping[jobs] * np.select([quality > 0.5, quality > 0.2, better], [0.25, 1, 3], 8)).clip(
                1e-5, 1e12
            )
            moved = jobs[better]
            learned, usable = bfgs(
                curvature[moved], trial[better] - point[moved], gradient[moved] - new_gradient[better]
            )
            curvature[moved] = np.where(
                (usable & (gain[better] < LARGE_GAIN))[:, None, None], learned, new_curvature[better]
            )
            point[moved], value[moved], gradient[moved] = trial[better], new_value[better], new_gradient[better]
            past.append(value.copy())
            if len(past) > PATIENCE:
                flat = jobs[(value[jobs] - past[0][jobs] < PATIENCE * SMALL_GAIN) & (promise < SMALL_GAIN)]
                converged[flat], active[flat] = True, False
    by_start = value.reshape(tries, count)
    best = by_start.argmax(0) * count + np.arange(count)
    confirmed = (converged.reshape(tries, count) & (by_start > value[best] - 0.01)).any(0)
    return Optimum(point[best].T, value[best], confirmed)


def overtaken(point: Array, value: Array, tries: int) -> Array:
    """Starts that have met a better one of the same owner, and would only follow it."""
    points, values = point.reshape(tries, len(value) // tries, -1), value.reshape(tries, -1)
    met = np.zeros(values.shape, bool)
    for other in range(tries):
        met |= (abs(points - points[other]).max(2, initial=0) < SAME_POINT) & (values < values[other])
    return met.ravel()
