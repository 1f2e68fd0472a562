"""Each person's posterior under the parameters' priors, as weighted points."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from graphs.core.errors import check_count
from graphs.inference.problem import MOST_SEED
from zoo.data.data import Data
from zoo.fitting.importance import Bank, StudentT, Weights, effective, fitted_proposal, normalised, quantiles
from zoo.fitting.intervals import is_at_bound, named
from zoo.fitting.likelihood import Likelihood
from zoo.simulation.cluster import distributed
from zoo.tasks.priors import ParameterSpace
from zoo.tasks.spec import ModelSpec

ENOUGH_POINTS = 400
"""Effective points for a person's own posterior."""
POINTS_A_START = 32
ROUND = 256
MOST_POINTS = 2**14
PEOPLE_A_JOB = 32
INTERVAL, ONE_SD = (0.025, 0.5, 0.975), (0.1587, 0.8413)
LEAST_GAIN = 0.01
"""In nats, from the prior to the posterior: what a tenth less width, or a shift by a seventh of an SD, gives."""


def totals_on_worker(model: ModelSpec, data: Data, method: Any, priors: Any, points: np.ndarray, people: Any) -> Any:
    return Likelihood(model, data, method, priors=priors).totals(points, people)


class Evaluator(NamedTuple):
    """Log likelihoods on all cores, or on a Dask client."""

    model: ModelSpec
    likelihood: Likelihood
    cluster: Any = None

    def __call__(self, people: Sequence[int], points: Sequence[np.ndarray]) -> list[Weights]:
        """For each of these people, who are in rising order, at their own (point, parameter) array."""
        counts = [len(own) for own in points]
        if self.cluster is None:
            totals = self.likelihood.totals(np.concatenate(points).T, np.repeat(people, counts))
            return np.split(totals, np.cumsum(counts)[:-1])
        scheme, priors, jobs = self.likelihood.responses.scheme, self.likelihood.space.given, []
        for start in range(0, len(people), PEOPLE_A_JOB):
            part = slice(start, start + PEOPLE_A_JOB)
            owners = np.repeat(np.arange(len(counts[part])), counts[part])
            data = self.likelihood.data.subset(np.array(people[part]))
            jobs.append((data, scheme, priors, np.concatenate(points[part]).T, owners))
        results = dict(distributed(totals_on_worker, self.model, jobs, self.cluster, f"fitting {self.model.name}"))
        return np.split(np.concatenate([results[job] for job in range(len(jobs))]), np.cumsum(counts)[:-1])


def generator(seed: int, *names: Any) -> np.random.Generator:
    """By name, so that nobody's random numbers depend on who else there is."""
    digest = hashlib.sha256(repr(list(map(str, names))).encode()).digest()
    return np.random.default_rng([check_count("seed", seed, MOST_SEED, least=0), int.from_bytes(digest[:8])])


def round_size(bank: Bank) -> int:
    """Rounds grow with the bank, so that their number stays small."""
    return ROUND * max(1, len(bank) // (4 * ROUND))


def own_banks(
    evaluate: Evaluator, people: Sequence[int], enough: float, starts: int, seed: int, typical: StudentT | None = None
) -> list[Bank]:
    """A bank for each person, with `enough` effective points unless that takes too many.

    They are for the priors, or for the `typical` person if that is known.
    """
    space, data = evaluate.likelihood.space, evaluate.likelihood.data
    firsts = np.searchsorted(data.rows["person"], people)
    sessions = data.rows["session"].to_numpy()[firsts] if "session" in data.rows else np.zeros(len(people), int)
    names = zip(data.subjects[people], sessions, strict=True)
    banks = {person: Bank(generator(seed, *name), len(space)) for person, name in zip(people, names, strict=True)}

    centre, spread = space.moments
    broad, count = typical or StudentT(centre, np.diag(spread**2)), POINTS_A_START * check_count("starts", starts, 1000)
    rounds = {person: bank.propose(broad, count) for person, bank in banks.items()}
    while rounds:
        totals = evaluate(list(rounds), [drawn.points for drawn in rounds.values()])
        finished, rounds = rounds, {}
        for (person, drawn), logs in zip(finished.items(), totals, strict=True):
            bank = banks[person]
            bank.add(drawn, logs)
            weights = own_log_weights(bank, typical or space)
            is_hopeless = len(bank.proposals) > 1 and not np.isfinite(weights.max())
            is_settled = len(bank.proposals) > 1 and effective(normalised(weights)) >= enough
            if not (is_hopeless or is_settled or len(bank) >= max(MOST_POINTS, 40 * enough) + count):
                rounds[person] = bank.propose(fitted_proposal(bank.points, weights), round_size(bank))
    return list(banks.values())


def own_log_weights(bank: Bank, prior: ParameterSpace | StudentT) -> Weights:
    return bank.log_weights(prior.log_density(bank.points))


def summary(
    space: ParameterSpace, points: np.ndarray, weights: Weights, is_alone: bool = True
) -> tuple[np.ndarray, dict[str, Any]]:
    """The medians on the unbounded scale; each parameter's SD and 95% interval on its own; and the flags.

    For a person who `is_alone`, a parameter is not identified if its posterior is hardly other than its prior.
    """
    points, weights = points[weights > 1e-12], weights[weights > 1e-12]
    ends = np.array([quantiles(along, weights, (*INTERVAL, *ONE_SD)) for along in points.T])
    columns: dict[str, Any] = {}
    for axis, along, (low, _, high, _, _) in zip(space.axes, points.T, ends, strict=True):
        values = axis.value(along.clip(-500, None))
        columns[f"{axis.name}_se"] = np.sqrt(weights @ (values - weights @ values) ** 2)
        columns[f"{axis.name}_low"], columns[f"{axis.name}_high"] = axis.value(np.array([low, high]))

    (centre, spread), median = space.moments, ends[:, 1]
    ratio = (ends[:, 4] - ends[:, 3]).clip(1e-12) / 2 / spread
    gain = (ratio**2 + ((median - centre) / spread) ** 2 - 1) / 2 - np.log(ratio)
    columns["at_bound"] = named(space, is_at_bound(space, median[:, None]))[0]
    columns["not_identified"] = named(space, (gain[:, None] < LEAST_GAIN) & is_alone)[0]
    return median, columns


def log_evidence(log_weights: Weights) -> float:
    return float(logsumexp(log_weights)) if np.isfinite(log_weights.max()) else np.nan
