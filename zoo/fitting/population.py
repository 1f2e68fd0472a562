"""The posterior of the population, with every person's parameters integrated out."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.linalg import block_diag
from scipy.special import logsumexp

from graphs.core.errors import ModelError, listing
from graphs.core.limits import check_memory
from graphs.core.threads import on_all_cores
from zoo.fitting import psis
from zoo.fitting.importance import (
    Bank,
    Points,
    StudentT,
    Weights,
    effective,
    fitted_proposal,
    flattened,
    halfway,
    moments,
    normalised,
    resampled,
)
from zoo.fitting.marginal import Person, Populations, rotation
from zoo.fitting.mixed_model import FREEDOM, Coordinates, Guide
from zoo.fitting.posterior import MOST_POINTS, ROUND, Evaluator, generator, log_evidence, own_banks, own_log_weights
from zoo.fitting.study_design import Units

MOST_AXES = 120
FIRST_POINTS = 40
"""Effective points of a person under the priors, before anything is known of the population."""
WARM_UP_ROUNDS, MOST_PASSES = 8, 10
GUIDING_DRAWS = 128
MOST_STRETCH, EXPLORED_SDS = 2.0, 3.0
LEEWAY = 2
"""A bank is refined to this many times the density that a result needs."""
MARGIN = 1.2
"""What is reported are contrasts and squares of the coordinates, whose effective draws differ a little."""
HOPELESS_DRAWS = 10
STALE_WEIGHT = 0.05
FEWEST_AXES_PROBED, PROBES, TILT = 9, 2, 3.0
DRAWS_A_ROUND, MOST_DRAWS = 1024, 2**16


class Hierarchy:
    """Refines the population's bank and the people's, until the population's posterior is precise enough."""

    def __init__(
        self, evaluate: Evaluator, units: Units, starts: int, seed: int, typical: StudentT | None = None
    ) -> None:
        self.evaluate, self.space = evaluate, evaluate.likelihood.space
        self.first_prior = typical or self.space
        self.explored = (typical.mean, np.sqrt(np.diag(typical.covariance))) if typical else self.space.moments
        """The centre and the spread of the last round that was spread over the whole population."""
        self.coordinates = Coordinates(self.space, units.matrix.shape[1], "session" in units.data.rows)
        if self.coordinates.size > MOST_AXES:
            raise ModelError(
                f"The population would have {self.coordinates.size} unknowns, and the limit is {MOST_AXES}. Fix some "
                "parameters, or give --no-interactions."
            )
        active = np.concatenate(units.people)
        check_memory(len(active) * (4 * len(self.space) + 16) * DRAWS_A_ROUND, f"{len(active):,} people")
        banks = dict(
            zip(active, own_banks(evaluate, active.tolist(), FIRST_POINTS, starts, seed, typical), strict=True)
        )
        if failed := [units.data.subjects[unit] for unit, bank in banks.items() if not np.isfinite(bank.logs.max())]:
            raise NoLikelihoodError(f"The model gives no finite likelihood for the subjects {listing(failed)}.")
        self.alone = {unit: log_evidence(own_log_weights(bank, self.space)) for unit, bank in banks.items()}
        """Each unit's log evidence, under the priors and without the population."""
        self.banks = banks
        self.people = self.joined(units, banks)
        self.bank = Bank(generator(seed, "population"), self.coordinates.size)
        self.marginals, self.errors = np.zeros((2, len(self.people), 0))
        """(person, draw): each one's log marginal likelihood, and its error."""
        self.uncovered_shares: list[float] = []
        """Of the people, at each pass."""

    def joined(self, units: Units, banks: dict[int, Bank]) -> list[Person]:
        """A person with several sessions gets one bank for them all, which starts from those of each."""
        people, proposals = [], {}
        for own in units.people:
            first = banks[own[0]]
            person = Person(
                own, units.matrix[own], first if len(own) == 1 else Bank(first.rng, len(own) * len(self.space))
            )
            people.append(person)
            if len(own) > 1:
                parts = [
                    fitted_proposal(banks[unit].points, own_log_weights(banks[unit], self.first_prior)) for unit in own
                ]
                turn = np.kron(rotation(len(own)), np.eye(len(self.space)))
                covariance = turn @ block_diag(*(part.covariance for part in parts)) @ turn.T
                proposals[person] = (
                    StudentT(turn @ np.concatenate([part.mean for part in parts]), covariance),
                    2 * ROUND,
                )
        self.extend(proposals)
        for person in people:
            log_prior = sum(map(self.first_prior.log_density, person.by_session(person.bank.points)))
            person.refit(person.bank.log_weights(log_prior))
        return people

    def extend(self, proposals: dict[Person, tuple[StudentT, int]]) -> None:
        """One more round for each of these people."""
        if not proposals:
            return
        rounds = {person: person.bank.propose(*entry) for person, entry in proposals.items()}
        points = [session for person, drawn in rounds.items() for session in person.by_session(drawn.points)]
        totals = iter(self.evaluate([unit for person in rounds for unit in person.units], points))
        for person, drawn in rounds.items():
            person.bank.add(drawn, np.sum([next(totals) for _ in person.units], axis=0))

    def refine(self, people: Sequence[Person], guiding: Populations, counts: Sequence[int]) -> None:
        """Add points where each person's posterior lies, given these draws of the population."""
        weights = {person: person.log_weights(guiding) for person in people}
        pairs = zip(people, counts, strict=True)
        self.extend({p: (fitted_proposal(p.bank.points, weights[p]), count) for p, count in pairs if count})
        for person, count in zip(people, counts, strict=True):
            if count:
                # The old site serves to weigh the new points.
                person.tabulate()
            person.refit(person.log_weights(guiding) if count else weights[person])

    def uncovered(self, guiding: Populations, leeway: float = 1) -> np.ndarray:
        """For each person, whether their bank or their site is not yet where these populations need it."""

        def is_covered(person: Person) -> bool:
            return person.is_covered(person.log_weights(guiding), FIRST_POINTS / leeway, MOST_STRETCH * leeway)

        return ~np.array(list(on_all_cores(is_covered, self.people)))

    def explore(self, guiding: Populations) -> None:
        """If the population reaches beyond the first points, a round over all of it finds people's other modes."""
        centre, spread = guiding.effects[:, 0].mean(0), np.hypot(guiding.between, guiding.within).mean(0)
        if (abs(centre - self.explored[0]) + 2 * spread < EXPLORED_SDS * self.explored[1]).all():
            return
        self.explored, proposals = (centre, np.maximum(spread, self.explored[1])), {}
        for person in self.people:
            offsets, variances = person.gaussians(guiding)
            proposals[person] = StudentT(person.site.centre + offsets.mean(0), np.diag(variances.mean(0))), ROUND
        self.extend(proposals)
        for person in self.people:
            person.tabulate()

    def warm_up(self) -> StudentT:
        """Until the sites and the population that they imply agree."""
        proposal = Guide(self.people, self.coordinates).proposal(
            np.full(self.coordinates.size - self.coordinates.effects, 0.7)
        )
        roots = slice(self.coordinates.effects, None)
        for number in range(WARM_UP_ROUNDS):
            guiding = self.coordinates.populations(proposal.draw(self.bank.rng, GUIDING_DRAWS))
            if number:
                self.explore(guiding)
            shortfalls = self.uncovered(guiding)
            self.refine(self.people, guiding, (ROUND * shortfalls).tolist())
            # Where the likelihoods are far from Gaussian, a full step swings to and fro.
            before, implied = proposal, Guide(self.people, self.coordinates).proposal(proposal.mean[roots])
            proposal = halfway(before, implied) if number else implied
            has_settled = abs(proposal.mean - before.mean) < np.sqrt(np.diag(proposal.covariance)) / 2
            if has_settled.all() and not shortfalls.any():
                break
        return proposal

    def evaluated(self, people: Sequence[Person], points: Points) -> np.ndarray:
        populations = self.coordinates.populations(points)
        return np.array(
            list(on_all_cores(lambda person: person.log_marginal(populations), people, "weighing people"))
        ).swapaxes(0, 1)

    @property
    def log_weights(self) -> Weights:
        return self.bank.log_weights(self.coordinates.log_prior(self.bank.points))

    @property
    def weights(self) -> Weights:
        return normalised(self.log_weights)

    @property
    def populations(self) -> Populations:
        return self.coordinates.populations(self.bank.points)

    def draw(self, proposal: StudentT, count: int) -> None:
        check_memory(4 * len(self.people) * (len(self.bank) + count), "These draws", "Fit fewer people together.")
        drawn = self.bank.propose(proposal, count)
        marginals, errors = self.evaluated(self.people, drawn.points)
        self.bank.add(drawn, marginals.sum(0))
        self.marginals, self.errors = np.hstack([self.marginals, marginals]), np.hstack([self.errors, errors])

    def next_proposal(self) -> StudentT:
        """A covariance from few points is mostly noise, so it is shrunk towards the last one."""
        size, last = self.coordinates.size, self.bank.proposals[-1][0]
        weights = flattened(self.log_weights, 3 * size)
        mean, covariance = moments(self.bank.points, weights)
        trust = effective(weights) / (effective(weights) + size**2 / 4)
        return StudentT(mean, trust * covariance + (1 - trust) * last.covariance, FREEDOM)

    def noise(self, values: np.ndarray) -> np.ndarray:
        """(person, quantity): the variance that a person's bank adds to a posterior mean, in posterior variances."""
        weights = self.weights
        centred = values - weights @ values
        scores = centred / np.sqrt(weights @ centred**2).clip(1e-300)
        return (self.errors @ (weights[:, None] * scores)) ** 2

    def effective_draws(self, values: np.ndarray) -> np.ndarray:
        """For each column of (draw, quantity) values: the independent draws that would give a mean as precise."""
        return 1 / (1 / effective(self.weights) + self.noise(values).sum(0))

    def is_stable(self, wanted: float) -> bool:
        return effective(self.weights) >= wanted and psis.pareto_shape(self.log_weights) < psis.UNRELIABLE_SHAPE

    def draw_until(self, wanted: float, most: int) -> None:
        count = min(DRAWS_A_ROUND, 2 ** math.ceil(math.log2(4 * wanted)))
        while not self.is_stable(wanted) and len(self.bank) < most:
            self.draw(self.next_proposal(), count * max(1, len(self.bank) // (3 * DRAWS_A_ROUND)))

    def probe_tails(self) -> None:
        """Rounds towards large values of each SD. A second reading of some people's data makes a shoulder there, which
        a proposal in many dimensions does not find, and no diagnostic shows."""
        if self.coordinates.size < FEWEST_AXES_PROBED:
            return
        usual = self.next_proposal()
        for axis in [*range(self.coordinates.effects, self.coordinates.size)] * PROBES:
            scores = (self.bank.points[:, axis] - usual.mean[axis]) / np.sqrt(usual.covariance[axis, axis])
            weights = flattened(self.log_weights + TILT * scores.clip(max=2 * TILT), self.coordinates.size)
            step = weights @ self.bank.points - usual.mean
            self.draw(StudentT(usual.mean + step, usual.covariance + np.outer(step, step) / 4, FREEDOM), ROUND)

    def drop_stale_draws(self) -> None:
        """The early rounds that the posterior has left. A refined person would be weighed under each of their draws."""
        counts = [count for _, count in self.bank.proposals]
        weight_so_far = self.weights.cumsum()[np.cumsum(counts) - 1]
        if stale := int((weight_so_far < STALE_WEIGHT).sum()):
            self.bank = self.bank.from_round(stale)
            self.marginals, self.errors = self.marginals[:, -len(self.bank) :], self.errors[:, -len(self.bank) :]

    def run(self, enough: float, evidence_within: float = 0.0) -> None:
        """Until the errors of the population's bank and of the people's together leave `enough` effective draws.

        If only the log evidence is wanted, it also stops once the error of that is `evidence_within`.
        """
        enough *= MARGIN
        self.draw(self.warm_up(), DRAWS_A_ROUND)
        for number in range(MOST_PASSES):
            # While the people's banks still change, a rough posterior is enough to guide them.
            self.draw_until(min(2 * enough, 10 * self.coordinates.size), len(self.bank) + 4 * DRAWS_A_ROUND)
            if number == 0 and not evidence_within:
                self.probe_tails()
            guiding = self.guiding()
            is_precise = self.log_evidence[1] < evidence_within
            is_uncovered = self.uncovered(guiding, LEEWAY if is_precise else 1)
            self.uncovered_shares.append(is_uncovered.mean())
            if (is_precise and not is_uncovered.any()) or self.is_adrift:
                break
            if self.noise(self.bank.points).sum(0).max() < 1 / (2 * enough) and not is_uncovered.any():
                self.draw_until(2 * enough, MOST_DRAWS)
                if self.effective_draws(self.bank.points).min() >= enough:
                    break
            shortfalls = self.shortfalls(enough)
            if self.is_too_noisy and not shortfalls.any():  # those who need more points have all that they may
                break
            counts = np.maximum(0 if is_precise else shortfalls, ROUND * is_uncovered)
            if not len(chosen := np.flatnonzero(counts)):
                break
            people = [self.people[place] for place in chosen]
            self.refine(people, guiding, counts[chosen].tolist())
            self.drop_stale_draws()
            self.marginals[chosen], self.errors[chosen] = self.evaluated(people, self.bank.points)
            self.bank.logs = self.marginals.sum(0)
        if not (self.is_too_noisy or self.is_adrift):
            self.draw_until(2 * enough, MOST_DRAWS)

    @property
    def is_adrift(self) -> bool:
        """Whether the population outruns the banks: it leaves most behind, and more at each of two passes."""
        last = self.uncovered_shares[-3:]
        return len(last) == 3 and 0.5 < last[0] < last[1] < last[2]

    @property
    def is_too_noisy(self) -> bool:
        """Whether the people's own errors leave so few effective draws that more of the population's cannot help."""
        return self.noise(self.bank.points).sum(0).max() > 1 / HOPELESS_DRAWS

    @property
    def typical(self) -> StudentT:
        """One session's parameters under the fitted population, in its reference cell."""
        effects, between, within = self.populations
        mean, covariance = moments(effects[:, 0], self.weights)
        return StudentT(mean, covariance + np.diag(self.weights @ (between**2 + within**2)))

    def best_points(self, count: int) -> dict[int, Points]:
        """For each unit, its points of highest likelihood."""
        return {unit: bank.points[np.argsort(-bank.logs)[:count]] for unit, bank in self.banks.items()}

    def guiding(self) -> Populations:
        weights = flattened(self.log_weights, GUIDING_DRAWS / 4)
        return self.populations.taken(resampled(self.bank.rng, weights, GUIDING_DRAWS))

    def shortfalls(self, enough: float) -> np.ndarray:
        """How many more points each person should get, so that their errors together use half of what is allowed."""
        noise, sizes = self.noise(self.bank.points), np.array([len(person.bank) for person in self.people])
        excess = 2 * enough * noise.sum(0)
        if excess.max() <= 1:
            return 0 * sizes
        # A person's error is estimated from one difference, so the mean error of their marginal steadies it.
        general = self.errors**2 @ self.weights
        shares = noise[:, excess > 1].sum(1) / noise[:, excess > 1].sum() + general / general.sum()
        ideal = np.sqrt(shares * sizes)
        ideal *= sizes.sum() * min(excess.max(), 2) / ideal.sum()
        return ROUND * np.ceil((np.minimum(ideal, MOST_POINTS) - sizes).clip(0, 2 * sizes) / ROUND).astype(int)

    @property
    def log_evidence(self) -> tuple[float, float]:
        """Of all the data under the model, with its Monte Carlo standard error."""
        variance = 1 / effective(self.weights) + ((self.errors @ self.weights) ** 2).sum()
        return float(logsumexp(self.log_weights)), float(np.sqrt(variance))


class NoLikelihoodError(ModelError):
    """Someone's data are impossible wherever the model was tried."""
