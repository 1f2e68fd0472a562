"""Samples the hierarchical posterior by Gibbs sampling, with NumPyro's NUTS for the population.

People are independent given the population, so all take their own Metropolis step in one evaluation of the
likelihood. That needs no gradient, which costs four to nine evaluations, and NUTS needs dozens a draw.
The population is also moved with the people in tow (interweaving, Yu and Meng 2011), which mixes well where their
data say little. A Gaussian approximation only shapes the proposals; the target is the exact posterior.
"""

from __future__ import annotations

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Bool, Float
from numpyro.infer.hmc import HMCState, hmc
from numpyro.infer.util import potential_energy
from tqdm import trange

from graphs.core.arrays import Array, to_numpy
from zoo.fitting.likelihood import Likelihood
from zoo.fitting.population import EFFECT_SD, SPREAD_SD, Laplace, Units
from zoo.tasks.priors import ParameterSpace

PERSON_MOVES = 2
FREEDOM = 4
"""Of the Student's t around which a person moves; a likelihood that levels off gives heavy tails."""
ACCEPTANCE = 0.33


def population_model(
    space: ParameterSpace, design: Float[Array, "person term"]
) -> Callable[[Float[Array, "person parameter"]], None]:
    """The upper level, given each person's parameters. The first term of `design` is the mean.

    The effects are sampled in standard errors from their least-squares values, so that one step size suits any SD.
    """
    estimator, root = regression(design)

    def model(people: Float[Array, "person parameter"]) -> None:
        spread = numpyro.sample("spread", dist.HalfNormal(SPREAD_SD).expand([len(space)]).to_event())
        errors = numpyro.sample("errors", dist.ImproperUniform(dist.constraints.real, (), (len(root), len(space))))
        effects = estimator @ people + root @ errors * spread
        numpyro.factor("volume", len(root) * jnp.log(spread).sum())
        numpyro.factor(
            "means", sum(space.log_prior(axis, own) for axis, own in zip(space.axes, effects[0], strict=True))
        )
        numpyro.factor("contrasts", dist.Normal(0, EFFECT_SD).log_prob(effects[1:]).sum())
        numpyro.sample("people", dist.Normal(design @ effects, spread).to_event(), obs=people)

    return model


def regression(design: Float[Array, "person term"]) -> tuple[Float[Array, "term person"], Float[Array, "term term"]]:
    """The estimator, and a root of its covariance. A small ridge allows terms that overlap."""
    covariance = np.linalg.inv(design.T @ design + 0.1 * np.eye(design.shape[1]))
    return covariance @ design.T, np.linalg.cholesky(covariance)


class Chains:
    """Every array starts with the chain. The state is `effects`, `log_spread` and each person's `deviations`."""

    def __init__(
        self, likelihood: Likelihood, units: Units, guide: Laplace, chains: int, warmup: int, seed: int
    ) -> None:
        self.likelihood, self.units, self.guide, self.rng = likelihood, units, guide, np.random.default_rng(seed)
        self.size, self.information = len(likelihood.space), units.by_person(guide.information)
        first = units.design[np.flatnonzero(np.diff(units.person, prepend=-1))]
        self.between = (first[units.person] == units.design).all(0)
        self.design = first[:, self.between]
        self.estimator, self.root = regression(self.design)
        reliability = 1 - np.einsum("paa->pa", guide.uncertainty) / guide.spread**2
        self.doubt = (2 * (reliability**2).sum(0) + 2) ** -0.5  # the posterior SD of each log SD, roughly
        # Chains start further apart than the approximation expects, so that R-hat can tell if they never meet.
        noise = self.rng.multivariate_normal(np.zeros(guide.effects.size), guide.covariance, chains)
        self.effects = guide.effects + 1.5 * noise.reshape(chains, *guide.effects.shape)
        self.log_spread = np.log(guide.spread) + 1.5 * self.doubt * self.rng.normal(size=(chains, self.size))
        self.deviations = self.placed(
            self.rng.normal(size=(chains, units.people, self.size)), *self.frame(self.effects, self.log_spread)
        )
        self.totals = self.evaluate(self.effects, self.deviations)
        self.person_step, self.group_step = np.full((chains, units.people), 0.6), np.ones((self.size, chains))
        self._start_nuts(chains, warmup, seed)

    def _start_nuts(self, chains: int, warmup: int, seed: int) -> None:
        model = population_model(self.likelihood.space, self.design)

        def potential(people: Float[Array, "person parameter"]) -> Callable[[dict[str, Array]], Array]:
            return lambda upper: potential_energy(model, (people,), {}, upper)

        start, advance = hmc(potential_fn_gen=potential)

        def from_here(state: HMCState, upper: dict[str, Array], people: Float[Array, "person parameter"]) -> HMCState:
            energy, gradient = jax.value_and_grad(potential(people))(upper)
            return advance(state._replace(z=upper, z_grad=gradient, potential_energy=energy), (people,))

        def begin(key: Array, upper: dict[str, Array], people: Float[Array, "person parameter"]) -> HMCState:
            return start(
                upper,
                warmup,
                step_size=0.05,
                target_accept_prob=0.9,
                max_tree_depth=6,
                model_args=(people,),
                rng_key=key,
            )

        here = self.upper(self.effects, self.log_spread, self.deviations)
        self.nuts_state = jax.jit(jax.vmap(begin))(jax.random.split(jax.random.key(seed), chains), *here)
        self.nuts_step = jax.jit(jax.vmap(from_here))
        self.energy = jax.jit(jax.vmap(lambda upper, people: potential(people)(upper)))

    def upper(
        self,
        effects: Float[Array, "chain term parameter"],
        log_spread: Float[Array, "chain parameter"],
        deviations: Float[Array, "chain person parameter"],
    ) -> tuple[dict[str, Array], Float[Array, "chain person parameter"]]:
        people = self.design @ effects[:, self.between] + deviations
        errors = (
            np.linalg.solve(self.root, effects[:, self.between] - self.estimator @ people) / np.exp(log_spread)[:, None]
        )
        return {"errors": errors, "spread": log_spread}, people

    def points(
        self, effects: Float[Array, "chain term parameter"], deviations: Float[Array, "chain person parameter"]
    ) -> Float[Array, "chain unit parameter"]:
        return self.units.design @ effects + deviations[:, self.units.person]

    def evaluate(
        self, effects: Float[Array, "chain term parameter"], deviations: Float[Array, "chain person parameter"]
    ) -> Float[Array, "chain unit"]:
        """Log likelihoods."""
        points = self.points(effects, deviations)
        totals = self.likelihood.totals(points.reshape(-1, self.size).T, np.tile(self.units.active, len(points)))
        return np.nan_to_num(totals, nan=-1e300, neginf=-1e300).reshape(points.shape[:2])

    def frame(
        self, effects: Float[Array, "chain term parameter"], log_spread: Float[Array, "chain parameter"]
    ) -> tuple[Float[Array, "chain person parameter"], Float[Array, "chain person parameter parameter"]]:
        """The centre of each person's approximate posterior, and the Cholesky factor of its precision."""
        shifted = self.guide.pull[:, None] - np.einsum(
            "uab,cub->uca", self.guide.information, self.units.design @ effects
        )
        precision = self.information + np.exp(-2 * log_spread)[:, None, None] * np.eye(self.size)
        return np.linalg.solve(precision, self.units.by_person(shifted).swapaxes(0, 1)[..., None])[
            ..., 0
        ], np.linalg.cholesky(precision)

    def standardised(
        self, centre: Float[Array, "chain person parameter"], lower: Float[Array, "chain person parameter parameter"]
    ) -> Float[Array, "chain person parameter"]:
        return np.einsum("cpba,cpb->cpa", lower, self.deviations - centre)

    @staticmethod
    def placed(
        noise: Float[Array, "chain person parameter"],
        centre: Float[Array, "chain person parameter"],
        lower: Float[Array, "chain person parameter parameter"],
    ) -> Float[Array, "chain person parameter"]:
        return centre + np.linalg.solve(lower.swapaxes(2, 3), noise[..., None])[..., 0]

    def accepted(self, log_ratio: Float[Array, " *proposal"]) -> Bool[Array, " *proposal"]:
        return np.log(self.rng.random(log_ratio.shape)) < log_ratio

    def offer_to_people(
        self, deviations: Float[Array, "chain person parameter"], log_ratio: Float[Array, "chain person"] | float
    ) -> Bool[Array, "chain person"]:
        totals = self.evaluate(self.effects, deviations)
        taken = self.accepted(self.units.by_person((totals - self.totals).T).T + log_ratio)
        self.deviations = np.where(taken[..., None], deviations, self.deviations)
        self.totals = np.where(taken[:, self.units.person], totals, self.totals)
        return taken

    def move_people(self, adaptation: float) -> None:
        """A Crank-Nicolson step, which leaves the Student's t around the approximation unchanged."""
        frame, step = self.frame(self.effects, self.log_spread), self.person_step[..., None]
        old = self.standardised(*frame)
        scale = (FREEDOM + (old**2).sum(2)) / self.rng.chisquare(FREEDOM + self.size, old.shape[:2])
        new = np.sqrt(1 - step**2) * old + step * np.sqrt(scale)[..., None] * self.rng.normal(size=old.shape)
        deviations = self.placed(new, *frame)
        reference = (FREEDOM + self.size) / 2 * np.log((FREEDOM + (new**2).sum(2)) / (FREEDOM + (old**2).sum(2)))
        prior = ((self.deviations**2 - deviations**2) * np.exp(-2 * self.log_spread)[:, None]).sum(2) / 2
        taken = self.offer_to_people(deviations, prior + reference)
        self.person_step = (self.person_step * np.exp(adaptation * (taken - ACCEPTANCE))).clip(0.01, 1)

    def redraw_people(self) -> None:
        """One parameter of each person afresh from the population, which crosses plateaus and reaches other modes."""
        chosen = self.rng.integers(self.size, size=(*self.deviations.shape[:2], 1)) == np.arange(self.size)
        fresh = np.exp(self.log_spread)[:, None] * self.rng.normal(size=self.deviations.shape)
        self.offer_to_people(np.where(chosen, fresh, self.deviations), 0.0)

    def log_density(
        self,
        effects: Float[Array, "chain term parameter"],
        log_spread: Float[Array, "chain parameter"],
        deviations: Float[Array, "chain person parameter"],
        lower: Float[Array, "chain person parameter parameter"],
        totals: Float[Array, "chain unit"],
    ) -> Float[Array, " chain"]:
        """Of the population and the standardised people."""
        within = -((effects[:, ~self.between] / EFFECT_SD) ** 2).sum((1, 2)) / 2
        volume = -np.log(np.einsum("cpaa->cpa", lower)).sum((1, 2)) - len(self.root) * log_spread.sum(1)
        return totals.sum(1) + within + volume - np.asarray(self.energy(*self.upper(effects, log_spread, deviations)))

    def tow_people(self, parameter: int, adaptation: float) -> None:
        """Move one parameter's effects and SD, while each person keeps their place in their approximate posterior."""
        step, (chains, terms, _) = self.group_step[parameter], self.effects.shape
        root = np.linalg.cholesky(self.guide.covariance[parameter :: self.size, parameter :: self.size])
        effects, log_spread = self.effects.copy(), self.log_spread.copy()
        effects[:, :, parameter] += step[:, None] * self.rng.normal(size=(chains, terms)) @ root.T
        log_spread[:, parameter] += step * self.doubt[parameter] * self.rng.normal(size=chains)
        old, new = self.frame(self.effects, self.log_spread), self.frame(effects, log_spread)
        deviations = self.placed(self.standardised(*old), *new)
        totals = self.evaluate(effects, deviations)
        before = self.log_density(self.effects, self.log_spread, self.deviations, old[1], self.totals)
        taken = self.accepted(self.log_density(effects, log_spread, deviations, new[1], totals) - before)
        for kept, offered in (
            (self.effects, effects),
            (self.log_spread, log_spread),
            (self.deviations, deviations),
            (self.totals, totals),
        ):
            kept[taken] = offered[taken]
        step *= np.exp(adaptation * (taken - ACCEPTANCE))

    def move_population(self) -> Bool[Array, " chain"]:
        """By NUTS, with the people where they are; returns which chains diverged."""
        upper, people = self.upper(self.effects, self.log_spread, self.deviations)
        self.nuts_state = self.nuts_step(self.nuts_state, upper, jnp.asarray(people))
        moved = to_numpy(self.nuts_state.z)
        self.log_spread = np.array(moved["spread"])
        self.effects[:, self.between] = (
            self.estimator @ people + self.root @ moved["errors"] * np.exp(self.log_spread)[:, None]
        )
        self.deviations = people - self.design @ self.effects[:, self.between]
        return np.asarray(self.nuts_state.diverging)

    def iterate(self, adaptation: float) -> dict[str, Array]:
        for _ in range(PERSON_MOVES):
            self.move_people(adaptation)
            self.redraw_people()
        for parameter in range(self.size):
            self.tow_people(parameter, adaptation)
        found = {"diverging": self.move_population(), "effects": self.effects.copy(), "spread": np.exp(self.log_spread)}
        return found | {"points": self.points(self.effects, self.deviations), "totals": self.totals.copy()}

    def sample(self, iterations: int, adapt: bool = False) -> dict[str, Array]:
        """(chain, draw, ...) arrays: `effects`, `spread`, each unit's `points` and `totals`, and `diverging`."""
        progress = trange(iterations, desc="warming up" if adapt else "sampling", leave=False, disable=None)
        kept = [self.iterate(adapt * (iteration + 1) ** -0.5) for iteration in progress]
        return {name: np.stack([own[name] for own in kept], axis=1) for name in kept[0]}
