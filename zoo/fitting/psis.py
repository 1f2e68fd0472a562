"""Leave-one-out cross-validation by Pareto-smoothed importance sampling (Vehtari et al. 2024), vectorised."""

import numpy as np
from scipy.special import logsumexp, softmax

from graphs.core.arrays import Array

UNRELIABLE_SHAPE = 0.7


def pareto_fit(excess: Array) -> tuple[Array, Array]:
    """Shape and scale of a generalised Pareto for each row of sorted values (Zhang and Stephens 2009)."""
    count = excess.shape[1]
    points = 30 + int(count**0.5)
    rates = 1 / excess[:, -1:] + (1 - np.sqrt(points / (np.arange(1, points + 1) - 0.5))) / (
        3 * excess[:, [int(count / 4 + 0.5) - 1]]
    )
    shapes = np.log1p(-rates[:, :, None] * excess[:, None]).mean(2)
    rate = (softmax(count * (np.log(-rates / shapes) - shapes - 1), axis=1) * rates).sum(1)
    shape = np.log1p(-rate[:, None] * excess).mean(1)
    return (count * shape + 5) / (count + 10), -shape / rate


def loo(log_likelihood: Array, log_weights: Array = 0.0) -> tuple[Array, Array]:
    """For (point, draw) log likelihoods, each point's log predictive density and Pareto shape.

    `log_weights` corrects draws that come from an approximation to the posterior.
    """
    ratios = log_weights - log_likelihood
    ratios = ratios - ratios.max(1, keepdims=True)
    length = int(np.ceil(min(ratios.shape[1] / 5, 3 * ratios.shape[1] ** 0.5)))
    order = np.argsort(ratios, axis=1)[:, -length - 1 :]
    top = np.exp(np.take_along_axis(ratios, order, 1))
    with np.errstate(all="ignore"):  # a tail with ties has no fit, and is left as it is
        shape, scale = pareto_fit(top[:, 1:] - top[:, :1])
        quantiles = np.expm1(-shape[:, None] * np.log1p(-(np.arange(length) + 0.5) / length)) * (scale / shape)[:, None]
        smoothed = np.where(np.isfinite(quantiles).all(1, keepdims=True), top[:, :1] + quantiles, top[:, 1:])
        np.put_along_axis(ratios, order[:, 1:], np.log(smoothed.clip(max=1)), 1)
    flat = top[:, 0] > 0.5
    return logsumexp(ratios + log_likelihood, 1) - logsumexp(ratios, 1), np.where(
        np.isfinite(shape), shape, np.where(flat, 0.0, np.inf)
    )
