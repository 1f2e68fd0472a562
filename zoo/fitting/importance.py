"""Weighted points, refined round by round: adaptive multiple importance sampling (Cornuet et al. 2012).

Each round draws quasi-random points from a Student's t that is fitted to the weighted points so far, and all points
are weighed against the mixture of all rounds. It serves each person's parameters, and the population's.
"""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import gammaincinv, gammaln, ndtr, ndtri

Points = Float[np.ndarray, "point axis"]
Weights = Float[np.ndarray, " point"]

FREEDOM = 4
"""Lighter tails miss where a likelihood levels off towards a bound, and no diagnostic shows what was missed."""
BITS = 30
POINTS_AN_AXIS, FEWEST_POINTS = 5, 15
"""The effective points from which a proposal is fitted."""


@functools.lru_cache(maxsize=64)
def sobol(count: int, size: int) -> np.ndarray:
    from scipy.stats import qmc

    points = qmc.Sobol(size, seed=0, bits=BITS).random_base2(int(np.ceil(np.log2(count))))
    return (points[:count] * 2**BITS).astype(np.int64)


@functools.cache
def stretches(freedom: int) -> tuple[np.ndarray, np.ndarray]:
    """What turns a Gaussian point into one of Student's t, by the normal score of its quantile."""
    scores = np.linspace(-6.2, 6.2, 4001)
    return scores, np.sqrt(freedom / 2 / gammaincinv(freedom / 2, ndtr(scores)))


class StudentT:
    """`fitted_to` holds the weights of the points whose moments it has."""

    def __init__(
        self,
        mean: Float[np.ndarray, " axis"],
        covariance: Float[np.ndarray, "axis axis"],
        freedom: int = FREEDOM,
        fitted_to: Weights | float = 0.0,
    ) -> None:
        variances, directions = np.linalg.eigh(covariance)
        spreads = np.sqrt(variances.clip(max(1e-10 * variances.max(), 1e-20)))
        self.mean, self.covariance, self.freedom, self.fitted_to = mean, covariance, freedom, fitted_to
        self.root, self.whitening = (directions * spreads).T, directions / spreads
        constant = gammaln((freedom + len(mean)) / 2) - gammaln(freedom / 2) - len(mean) / 2 * np.log(freedom * np.pi)
        self.constant = constant - np.log(spreads).sum()

    def draw(self, rng: np.random.Generator, count: int) -> Points:
        """Even and odd points are two independent sets, whose disagreement measures the error."""
        size = len(self.mean) + 1
        shifted = sobol(count // 2, size)[:, None] ^ rng.integers(2**BITS, size=(2, size))
        scores = ndtri((shifted.reshape(-1, size) + 0.5) / 2**BITS)
        return self.mean + (scores[:, 1:] * np.interp(scores[:, :1], *stretches(self.freedom))) @ self.root

    def distances(self, points: Points) -> Weights:
        white = (points - self.mean) @ self.whitening
        return np.einsum("pa,pa->p", white, white)

    def log_density_at(self, distances: Weights) -> Weights:
        return self.constant - (self.freedom + len(self.mean)) / 2 * np.log1p(distances / self.freedom)

    def log_density(self, points: Points) -> Weights:
        return self.log_density_at(self.distances(points))

    def left_out_log_density(self, points: Points) -> Weights:
        """At each point that it was fitted to, as if that one had been left out (by Sherman and Morrison's formula).

        A point draws later rounds towards itself, and would lose weight by that. The bias adds up over people.
        """
        distances, others = self.distances(points), 1 - self.fitted_to
        kept_volume = (1 - self.fitted_to / others * distances).clip(1e-3)
        log_volume = np.log(kept_volume) - len(self.mean) * np.log(others)
        return self.log_density_at(distances / (others * kept_volume)) - log_volume / 2


def halfway(one: StudentT, other: StudentT) -> StudentT:
    """It covers both, by the moments of their mixture."""
    step = (other.mean - one.mean) / 2
    return StudentT(one.mean + step, (one.covariance + other.covariance) / 2 + np.outer(step, step), one.freedom)


def normalised(logs: Weights) -> Weights:
    """Equal weights if none is finite."""
    weights = np.exp(logs - logs.max()) if np.isfinite(logs.max()) else np.ones(len(logs))
    return weights / weights.sum()


def effective(weights: Weights) -> float:
    return float(1 / (weights @ weights))


def flattened(logs: Weights, needed: float) -> Weights:
    """The weights to the highest power, up to 1, that leaves this many effective points."""
    weights = normalised(logs)
    if effective(weights) >= needed or not np.isfinite(logs.max()):
        return weights
    low, high = -25.0, 0.0
    for _ in range(9):
        middle = (low + high) / 2
        low, high = (middle, high) if effective(normalised(2**middle * logs)) >= needed else (low, middle)
    return normalised(2**low * logs)


def moments(points: Points, weights: Weights) -> tuple[np.ndarray, np.ndarray]:
    mean = weights @ points
    centred = points - mean
    return mean, (centred.T * weights) @ centred


def fitted_proposal(points: Points, logs: Weights) -> StudentT:
    """Where few points have weight, it steps towards them and does not collapse on them."""
    weights = flattened(logs, max(POINTS_AN_AXIS * points.shape[1], FEWEST_POINTS))
    mean, covariance = moments(points, weights)
    return StudentT(mean, covariance + 1e-8 * np.eye(len(mean)), fitted_to=weights)


def quantiles(values: Weights, weights: Weights, levels: tuple[float, ...]) -> np.ndarray:
    order = np.argsort(values)
    return np.interp(levels, weights[order].cumsum() - weights[order] / 2, values[order])


def resampled(rng: np.random.Generator, weights: Weights, count: int) -> np.ndarray:
    """The places of equally weighted points, systematically and in random order."""
    places = np.searchsorted(weights.cumsum(), (np.arange(count) + rng.random()) / count)
    return rng.permutation(places.clip(max=len(weights) - 1))


class Round(NamedTuple):
    proposal: StudentT
    points: Points


class Bank:
    """Points with their log likelihoods. Any prior turns them into a weighted sample of its posterior."""

    def __init__(self, rng: np.random.Generator, size: int) -> None:
        self.rng = rng
        self.proposals: list[tuple[StudentT, int]] = []
        self.points, self.logs = np.zeros((0, size)), np.zeros(0)
        self.log_coverage = np.zeros(0)
        """The expected number of points a unit of volume, over all rounds."""

    def __len__(self) -> int:
        return len(self.points)

    def propose(self, proposal: StudentT, count: int) -> Round:
        return Round(proposal, proposal.draw(self.rng, count))

    def add(self, drawn: Round, logs: Weights) -> None:
        """Where there is no likelihood, a point has no weight."""
        proposal, points = drawn
        self.proposals.append((proposal, len(points)))
        earlier = np.logaddexp(self.log_coverage, proposal.left_out_log_density(self.points) + np.log(len(points)))
        terms = np.array([other.log_density(points) + np.log(count) for other, count in self.proposals])
        peak = terms.max(0)
        self.log_coverage = np.concatenate([earlier, peak + np.log(np.exp(terms - peak).sum(0))])
        self.points = np.concatenate([self.points, points])
        self.logs = np.concatenate([self.logs, np.where(np.isfinite(logs), logs, -np.inf)])

    def from_round(self, first: int) -> Bank:
        """As if the earlier rounds had not been drawn. No proposal may be `fitted_to` the points."""
        later = Bank(self.rng, self.points.shape[1])
        edges = np.cumsum([count for _, count in self.proposals])[:-1]
        rounds = zip(self.proposals, np.split(self.points, edges), np.split(self.logs, edges), strict=True)
        for (proposal, _), points, logs in list(rounds)[first:]:
            later.add(Round(proposal, points), logs)
        return later

    def log_weights(self, log_prior: Weights | float) -> Weights:
        """They sum to the evidence."""
        return self.logs + log_prior - self.log_coverage
