"""Points and weights for expectations under a standard normal, and their move to where a likelihood has its mass."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from graphs.core.arrays import Array, softmax

POINTS_BY_DIMENSIONS = {0: 1, 1: 41, 2: 17, 3: 9, 4: 6, 5: 5}
"""Along each axis. With more dimensions the points are quasi-random."""
POINTS_A_DIMENSION, MOST_POINTS = 512, 2**14
MOST_ROUNDS = 40
MISFIT = 0.5
"""The points suit a posterior whose mean and covariance differ from theirs by less, in their own units."""
LEAST_SHRINKAGE = 0.4


class Rule(NamedTuple):
    nodes: Float[Array, "node axis"]
    log_weights: Float[Array, " node"]

    def moved(self, centre: Float[Array, " axis"], root: Float[Array, "axis axis"]) -> Rule:
        """For the same standard normal, with the points of another Gaussian."""
        nodes = centre + self.nodes @ root.T
        log_ratios = ((self.nodes**2).sum(1) - (nodes**2).sum(1)) / 2 + jnp.log(jnp.diag(root)).sum()
        return Rule(nodes, self.log_weights + log_ratios)


@functools.cache
def standard_rule(size: int, points: int | None) -> Rule:
    """Gauss and Hermite's product rule, or symmetric Sobol points with the exact mean and covariance."""
    along = points or POINTS_BY_DIMENSIONS.get(size)
    if along and along**size <= MOST_POINTS:
        nodes, weights = np.polynomial.hermite_e.hermegauss(along)
        places = np.indices([along] * size).reshape(size, along**size).T
        return Rule(nodes[places], np.log(weights / weights.sum())[places].sum(1))
    from scipy.stats import qmc

    count = max(min(POINTS_A_DIMENSION * size, MOST_POINTS), 4 * size)
    half = ndtri(qmc.Sobol(size, seed=0).random_base2(int(np.log2(count)) - 1))
    half = np.linalg.solve(np.linalg.cholesky(half.T @ half / len(half)), half.T).T
    return Rule(np.vstack([half, -half]), np.full(2 * len(half), -np.log(2 * len(half))))


def adapted(rule: Rule, log_likelihood: Callable[[Array], Array], logs: Array) -> tuple[Rule, Array]:
    """The rule moved onto the posterior by matching moments, and whether that settled.

    `logs` are the log likelihoods of the rule's own nodes. Nothing that is passed may carry a derivative.
    """
    identity = np.eye(rule.nodes.shape[1])

    def misfit(log_weights: Array) -> tuple[Array, Array, Array]:
        weights = softmax(log_weights)
        mean = weights @ rule.nodes
        covariance = ((rule.nodes - mean).T * weights) @ (rule.nodes - mean)
        is_off = jnp.maximum(abs(mean).max(), abs(covariance - identity).max()) > MISFIT
        return mean, covariance, is_off & jnp.isfinite(log_weights.max())

    def move(state: tuple) -> tuple:
        centre, root, (mean, covariance, _), rounds = state
        centre = centre + root @ mean
        root = root @ jnp.linalg.cholesky(covariance + LEAST_SHRINKAGE**2 * identity)
        nodes, log_weights = rule.moved(centre, root)
        return centre, root, misfit(log_weights + log_likelihood(nodes)), rounds + 1

    start = (identity[0] * 0, identity, misfit(rule.log_weights + logs), 0)
    centre, root, (*_, is_off), _ = jax.lax.while_loop(lambda own: own[2][2] & (own[3] < MOST_ROUNDS), move, start)
    return rule.moved(centre, root), ~is_off
