"""The population as one vector with its prior, and the Gaussian approximation from which its sampling starts.

On the unbounded scale, a session's parameters are `design · effects + the person's deviation + the session's`. Both
deviations are Gaussian, with one SD a parameter.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.linalg import block_diag

from zoo.fitting.importance import (
    Points,
    StudentT,
    Weights,
)
from zoo.fitting.marginal import Person, Populations
from zoo.tasks.priors import ParameterSpace

EFFECT_SD = 1.0
"""The prior SD of a difference, a slope or an interaction."""
SPREAD_SD = 1.0
"""The scale of the half-normal prior on each SD."""
FREEDOM = 8
"""Of the population's proposals. Its posterior is nearer a Gaussian than a person's, and has more axes."""


class Coordinates(NamedTuple):
    """A population as one vector: the effects, and then the roots of the SDs, whose posterior is nearly Gaussian."""

    space: ParameterSpace
    terms: int
    has_sessions: bool

    @property
    def effects(self) -> int:
        return self.terms * len(self.space)

    @property
    def size(self) -> int:
        return self.effects + len(self.space) * (1 + self.has_sessions)

    def spreads(self, roots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        between = roots[..., : len(self.space)] ** 2
        return between, roots[..., len(self.space) :] ** 2 if self.has_sessions else np.zeros_like(between)

    def populations(self, points: Points) -> Populations:
        effects = points[:, : self.effects].reshape(len(points), self.terms, -1)
        return Populations(effects, *self.spreads(points[:, self.effects :]))

    def log_prior_of_roots(self, roots: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            logs = np.log(4 * roots.clip(0) / SPREAD_SD) - roots**4 / (2 * SPREAD_SD**2)
        return (logs - np.log(2 * np.pi) / 2).sum(-1)

    def log_prior(self, points: Points) -> Weights:
        means, differences, roots = np.split(points, [len(self.space), self.effects], axis=1)
        of_differences = -((differences / EFFECT_SD) ** 2) / 2 - np.log(EFFECT_SD * np.sqrt(2 * np.pi))
        return self.space.log_density(means) + of_differences.sum(1) + self.log_prior_of_roots(roots)


class Guide:
    """The linear mixed model that the people's Gaussian sites make. Its posterior is where the sampling starts."""

    def __init__(self, people: Sequence[Person], coordinates: Coordinates) -> None:
        self.coordinates, size = coordinates, len(coordinates.space)
        centre, spread = coordinates.space.moments
        others = coordinates.effects - size
        self.prior_precision = np.r_[spread**-2, np.full(others, EFFECT_SD**-2)]
        self.prior_pull = np.r_[centre, np.zeros(others)] * self.prior_precision
        self.stacks = []
        for _, same in itertools.groupby(sorted(people, key=lambda p: len(p.units)), key=lambda p: len(p.units)):
            alike = list(same)
            curvatures = np.array([person.site.curvature for person in alike])
            pulls = np.array([p.site.slope + p.site.curvature @ p.site.centre for p in alike])
            matrices = np.array([np.kron(person.matrix, np.eye(size)) for person in alike])
            self.stacks.append((alike[0], curvatures, pulls, matrices))

    def given(self, roots: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The log posterior of these SDs, up to a constant, and the effects' mean and precision given them."""
        precision, pull = np.diag(self.prior_precision), self.prior_pull.copy()
        total = float(self.coordinates.log_prior_of_roots(roots))
        for person, curvatures, pulls, matrices in self.stacks:
            variances = person.variances(*self.coordinates.spreads(roots))
            widened = curvatures * variances + np.eye(len(variances))
            solved = np.linalg.solve(widened, np.concatenate([curvatures, pulls[..., None]], axis=2))
            total += ((pulls * variances * solved[..., -1]).sum() - np.linalg.slogdet(widened)[1].sum()) / 2
            flat = matrices.reshape(-1, len(pull))
            precision = precision + flat.T @ (solved[..., :-1] @ matrices).reshape(flat.shape)
            pull += flat.T @ solved[..., -1].ravel()
        mean = np.linalg.solve(precision, pull)
        return total + (mean @ pull - np.linalg.slogdet(precision)[1]) / 2, mean, precision

    def proposal(self, start: np.ndarray) -> StudentT:
        """Laplace's approximation for the SDs, and the effects given them."""
        found = optimize.minimize(
            lambda roots: -self.given(roots)[0],
            start,
            method="L-BFGS-B",
            bounds=[(0.02, 5)] * len(start),
            options={"eps": 1e-5},
        )
        roots, steps = found.x, 0.005 * np.eye(len(start))
        peak, mean, precision = self.given(roots)
        above, below = ([self.given(roots + sign * step) for step in steps] for sign in (1, -1))
        bends = np.array([up[0] + down[0] - 2 * peak for up, down in zip(above, below, strict=True)])
        hessian = np.diag(bends)
        for a, b in itertools.combinations(range(len(roots)), 2):
            both = sum(self.given(roots + sign * (steps[a] + steps[b]))[0] for sign in (1, -1)) - 2 * peak
            hessian[a, b] = hessian[b, a] = (both - bends[a] - bends[b]) / 2
        values, vectors = np.linalg.eigh(-hessian / steps[0, 0] ** 2)
        of_roots = (vectors / values.clip(8 / SPREAD_SD)) @ vectors.T

        slopes = np.array([(up[1] - down[1]) / (2 * steps[0, 0]) for up, down in zip(above, below, strict=True)]).T
        along = np.vstack([slopes, np.eye(len(roots))])
        given_roots = block_diag(np.linalg.inv(precision), np.zeros_like(of_roots))
        return StudentT(np.r_[mean, roots], along @ of_roots @ along.T + given_roots, FREEDOM)
