"""Array helpers that run eagerly on NumPy and also trace under JAX, so that an engine is written once.

Throughout the package the axes that index cases or agents come last, where they are contiguous in memory.
"""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

Array = Any
P = ParamSpec("P")
T = TypeVar("T")

LOG_OF_ZERO = -700.0
"""Stands in where minus infinity would give NaN; its exponential does not underflow."""
LONGEST_UNROLLED = 4
LONGEST_SUM = 12
"""Up to this many terms, a sum is written out."""


def namespace(*trees: Any) -> Any:
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees)) else np


def float64(function: Callable[P, T]) -> Callable[P, T]:
    """Run in double precision without changing JAX's setting for the rest of the process."""

    @functools.wraps(function)
    def scoped(*args: P.args, **kwargs: P.kwargs) -> T:
        with jax.enable_x64(True):
            return function(*args, **kwargs)

    return scoped


def to_numpy(tree: T) -> T:
    return jax.tree.map(np.asarray, tree)


def product(terms: Iterable[Array]) -> Array:
    terms = list(terms)
    return functools.reduce(operator.mul, terms) if terms else 1.0


def total(array: Array, axes: int | Iterable[int]) -> Array:
    """A sum over short leading axes. XLA fuses written-out additions far better than reductions."""
    axes = (axes,) if isinstance(axes, int) else tuple(axes)
    if not isinstance(array, jax.Array):
        return array.sum(axes)
    for axis in sorted(axes, reverse=True):
        if array.shape[axis] <= LONGEST_SUM:
            array = functools.reduce(
                operator.add, (jax.lax.index_in_dim(array, i, axis, False) for i in range(array.shape[axis]))
            )
        else:
            array = array.sum(axis)
    return array


def folded(array: Array) -> Array:
    """A sum over a long first axis, as a tree of additions. XLA's own reduction is erratic on broadcast products."""
    if len(array) <= LONGEST_UNROLLED or not isinstance(array, jax.Array):
        return total(array, 0)
    quarter = len(array) // 4
    head = folded(functools.reduce(operator.add, (array[part * quarter : (part + 1) * quarter] for part in range(4))))
    return head + folded(array[4 * quarter :]) if len(array) % 4 else head


def dot(a: Array, b: Array, axis: int) -> Array:
    """The sum of a broadcast product along one axis. Written out, it becomes one XLA loop with no large temporary."""
    if a.shape[axis] > LONGEST_SUM or not (isinstance(a, jax.Array) or isinstance(b, jax.Array)):
        return total(a * b, axis)
    slices = ((*[slice(None)] * axis, index) for index in range(a.shape[axis]))
    return functools.reduce(operator.add, (a[own] * b[own] for own in slices))


def normalise(weights: Array, axis: int = 0) -> Array:
    """Scale to sum to 1 along an axis; a column of zeros becomes uniform, and NaN stays NaN."""
    xp = namespace(weights)
    mass = xp.expand_dims(total(weights, axis), axis)
    return xp.where(mass == 0, 1.0 / weights.shape[axis], weights / xp.where(mass == 0, 1.0, mass))


def log(array: Array, at_zero: float = -np.inf) -> Array:
    """A logarithm that neither warns nor spoils gradients at zero."""
    xp = namespace(array)
    return xp.where(array <= 0, at_zero, xp.log(xp.where(array <= 0, 1.0, array)))


def peak(logs: Array, axes: int | tuple[int, ...]) -> Array:
    """The largest finite value along axes, for shifting before `exp`."""
    xp = namespace(logs)
    if xp is jnp and isinstance(axes, int) and logs.shape[axes] <= LONGEST_SUM:
        largest = functools.reduce(jnp.maximum, jnp.split(logs, logs.shape[axes], axes))
    else:
        largest = logs.max(axes, keepdims=True)
    largest = xp.where(xp.isfinite(largest), largest, 0.0)
    return largest if xp is np else jax.lax.stop_gradient(largest)


def softmax(logs: Array, axis: int = 0) -> Array:
    return normalise(namespace(logs).exp(logs - peak(logs, axis)), axis)


def logsumexp(logs: Array, axes: int | tuple[int, ...]) -> Array:
    shift = peak(logs, axes)
    return log(namespace(logs).exp(logs - shift).sum(axes)) + shift.squeeze(axes)


def stack(trees: list[T]) -> T:
    """Stack equal structures along a new first axis, broadcasting their case axes."""
    xp = namespace(trees)
    return jax.tree.map(lambda *leaves: xp.stack(xp.broadcast_arrays(*leaves)), *trees)


def scan(step: Callable[[T, Any], tuple[T, Any]], state: T, indices: range) -> tuple[T, Any]:
    """`lax.scan` over a range when the state is traced and the range long, else a plain loop."""
    if namespace(state) is jnp and len(indices) > LONGEST_UNROLLED:
        return jax.lax.scan(step, state, np.array(indices))
    outputs = []
    for index in indices:
        state, output = step(state, index)
        outputs.append(output)
    return state, stack(outputs)


def repeat(step: Callable[[T], T], state: T, times: int) -> T:
    if namespace(state) is jnp and times > 1:
        return jax.lax.fori_loop(0, times, lambda _, current: step(current), state)
    for _ in range(times):
        state = step(state)
    return state


def largest_change(new: Any, old: Any) -> Array:
    """For each case, the largest difference between two sets of (state, case) arrays."""
    pairs = zip(jax.tree.leaves(new), jax.tree.leaves(old), strict=True)
    return functools.reduce(namespace(new).maximum, (abs(a - b).max(0) for a, b in pairs))


def settle(step: Callable[[T], T], state: T, tolerance: float, most: int) -> tuple[T, Array, Array]:
    """Iterate to a fixed point; returns it with each case's convergence and iteration count.

    A case is frozen once it settles, so its answer does not depend on the cases beside it.
    """
    xp = namespace(state)

    def advance(progress: tuple[T, Array, Array]) -> tuple[T, Array, Array]:
        old, settled, count = progress
        new = jax.tree.map(lambda kept, moved: xp.where(settled, kept, moved), old, step(old))
        return new, largest_change(new, old) <= tolerance, count + ~settled

    cases = jax.tree.leaves(state)[0].shape[1:]
    progress = (state, xp.zeros(cases, bool), xp.zeros(cases, int))
    if xp is jnp:
        return jax.lax.fori_loop(
            0, most, lambda _, now: jax.lax.cond(now[1].all(), lambda same: same, advance, now), progress
        )
    for _ in range(most):
        progress = advance(progress)
        if progress[1].all():
            break
    return progress


def draw(probabilities: Array, uniform: Array) -> Array:
    """The first state along axis 0 whose cumulative probability exceeds a uniform number."""
    xp = namespace(probabilities, uniform)
    cumulative = xp.cumsum(probabilities, axis=0)
    return (cumulative[:-1] <= uniform * cumulative[-1]).sum(0)


def one_hot(codes: Array, size: int) -> Array:
    """A (state, ...) mask of each code. A negative code is unobserved and allows every state."""
    states = np.arange(size).reshape(size, *[1] * np.ndim(codes))
    return ((states == codes) | (codes < 0)).astype(float)
