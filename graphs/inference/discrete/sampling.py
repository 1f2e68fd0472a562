"""Sampling on discrete networks: from the prior, weighted by the evidence, and for `particles` also resampled."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Float, Int

from graphs.core.arrays import Array, at, draw, log, logsumexp, softmax, stack
from graphs.core.errors import check_count
from graphs.core.limits import check_memory
from graphs.declare.blueprint import Family, Scope, Variable
from graphs.declare.nodes import DISCRETE
from graphs.inference.problem import MOST_SAMPLES, MOST_SEED, Beliefs, Problem, collect
from graphs.inference.resampling import FEW_PARTICLES, ancestors, check_resampling, uniforms_needed
from graphs.inference.scheme import Scheme

MOST_TURNS = 2**20


class WeightedSamples:
    """Weighted samples of each case. All cases share the random numbers, so none depends on another.

    With a uniform `shift` for each case, its numbers are those turned round by multiples of that.
    """

    def __init__(self, problem: Problem, samples: int, seed: int, shift: Float[Array, " #case"] | None) -> None:
        self.shift = shift
        self.problem, self.samples, self.rng = problem, samples, np.random.default_rng(seed)
        self.cases = np.arange(count := max(problem.cases, 1 if shift is None else len(shift)))[:, None]
        self.states: dict[Variable, Int[Array, "#case sample"]] = {}
        self.log_weights = np.zeros((count, samples))
        self.lineage: list[tuple[dict[Variable, Array], Int[Array, "case sample"]]] = []
        self.least_ess = np.full(count, float(samples))

    def uniforms(self, count: int) -> Float[np.ndarray, "#case count"]:
        shared = self.rng.random((1, count))
        return shared if self.shift is None else (shared + self.rng.integers(1, MOST_TURNS) * self.shift[:, None]) % 1

    def cell(self, scope: Scope) -> Int[Array, "#case #sample"]:
        """The flat index of each sample's states in a table over the scope."""
        index = np.zeros((1, 1), int)
        for variable in scope:
            index = index * self.problem.blueprint.sizes[variable[0]] + self.states[variable]
        return index

    def draw(self, family: Family) -> None:
        problem = self.problem
        if family.key in problem.signals:
            logs = at(problem.signals[family.key], family.step)
            by_cell = logs.reshape(-1, logs.shape[-1])
            self.log_weights += by_cell[self.cell(family.scope), self.cases % logs.shape[-1]]
        elif family.node.kind in DISCRETE:
            table = np.asarray(problem.factor(family).values)
            *_, states, cases = table.shape
            by_state = np.moveaxis(table, -2, 0).reshape(states, -1)
            columns = self.cell(family.scope[:-1]) * cases + self.cases % cases
            allowed = by_state.take(columns, axis=1)
            self.states[family.scope[-1]] = draw(allowed, self.uniforms(self.samples))
            if family.node.name in problem.seen:
                self.log_weights += log(allowed.sum(0))

    def advance(self, step: int) -> None:
        for family in self.problem.blueprint.slice(step):
            self.draw(family)
        self.weights = softmax(self.log_weights, axis=1)
        self.ess = 1 / (self.weights**2).sum(1)
        self.least_ess = np.minimum(self.least_ess, self.ess)

    def resample(self, step: int, resampling: str, threshold: float) -> None:
        """Resample the variables that the next step reads, and keep the rest with their ancestors for `trace_back`."""
        uniforms = self.uniforms(uniforms_needed(resampling, self.samples))
        chosen = np.tile(np.arange(self.samples), (len(self.cases), 1))
        due = (self.ess < threshold * self.samples) | (threshold == 1)
        for case in np.flatnonzero(due):
            chosen[case] = ancestors(resampling, self.weights[case], uniforms[case % len(uniforms)])
            self.log_weights[case] = self.log_evidence(self.log_weights[case : case + 1])
        self.lineage.append((self.states, chosen))
        blueprint = self.problem.blueprint
        current = {
            (name, when): codes
            for (name, when), codes in self.states.items()
            if (name, when) == blueprint.variable(name, step)
        }
        self.states = self.copied(current, chosen)

    def copied(self, states: dict[Variable, Array], chosen: Int[Array, "case sample"]) -> dict[Variable, Array]:
        return {variable: codes[self.cases % len(codes), chosen] for variable, codes in states.items()}

    def trace_back(self) -> None:
        """Follow the ancestors back, so that each sample holds a whole trajectory."""
        chosen: Array = np.arange(self.samples)
        for states, earlier in reversed(self.lineage):
            chosen = earlier[self.cases, chosen]
            self.states.update(self.copied(states, chosen))

    def log_evidence(self, log_weights: Float[Array, "case sample"]) -> Float[Array, " case"]:
        return logsumexp(log_weights, 1) - math.log(self.samples)

    def belief(self, scope: Scope) -> Float[Array, "*scope case"]:
        shape = (*self.problem.blueprint.shape(scope), len(self.cases))
        index = np.broadcast_to(self.cell(scope) * len(self.cases) + self.cases, self.weights.shape)
        return np.bincount(index.ravel(), self.weights.ravel(), math.prod(shape)).reshape(shape)


@dataclass(frozen=True)
class Sampler(Scheme):
    traceable: ClassVar[bool] = False
    shift: ClassVar[Any] = None
    """An agent's own random number, at this step."""

    def draws(self, problem: Problem) -> WeightedSamples:
        raise NotImplementedError

    def between_steps(self, draws: WeightedSamples, step: int) -> None:
        """Importance sampling does nothing here."""

    def diagnostics(self, draws: WeightedSamples) -> dict[str, Array]:
        return {"ess": draws.ess}

    def room(self, problem: Problem, samples: int) -> int:
        variables = len(problem.blueprint.nodes) * problem.steps
        most_states = max(problem.blueprint.sizes.values(), default=1)
        needed = samples * (2 * variables + 4 * most_states)
        return check_memory(needed, f"{samples:,} samples of this network")

    def solve(self, problem: Problem, families: tuple[str, ...] = ()) -> Beliefs:
        draws = self.draws(problem)
        for step in range(problem.steps):
            if step:
                self.between_steps(draws, step - 1)
            draws.advance(step)
        draws.trace_back()
        log_evidence = draws.log_evidence(draws.log_weights)
        return collect(problem, families, draws.belief, log_evidence, **self.diagnostics(draws))

    def filter(self, problem: Problem, families: tuple[str, ...] = ()) -> Beliefs:
        blueprint, draws = problem.blueprint, self.draws(problem)
        marginals, joints = defaultdict(list), defaultdict(list)
        once = [family for family in blueprint.slice(0) if not blueprint.repeats(family.node.name)]
        for step in range(problem.steps):
            if step:
                self.between_steps(draws, step - 1)
            draws.advance(step)
            for family in blueprint.slice(step) + (once if step else []):
                if family.node.kind in DISCRETE:
                    marginals[family.node.name].append(draws.belief(family.scope[-1:]))
                if family.key in families:
                    joints[family.key].append(draws.belief(family.scope))
        return Beliefs(
            {name: stack(series) for name, series in marginals.items()},
            {key: stack(series) for key, series in joints.items()},
            draws.log_evidence(draws.log_weights),
            self.diagnostics(draws),
        )


@dataclass(frozen=True)
class Importance(Sampler):
    """Likelihood weighting."""

    name: ClassVar[str] = "importance"
    samples: int = 10_000
    seed: int = 0

    def __post_init__(self) -> None:
        check_count("samples", self.samples, MOST_SAMPLES)
        check_count("seed", self.seed, MOST_SEED, least=0)

    def draws(self, problem: Problem) -> WeightedSamples:
        return WeightedSamples(problem, self.samples, self.seed, self.shift)

    def cells(self, problem: Problem) -> int:
        return self.room(problem, self.samples)


@dataclass(frozen=True)
class Particles(Sampler):
    """The bootstrap filter. It resamples when the effective share of particles falls below `threshold`; 1 is always."""

    name: ClassVar[str] = "particles"
    particles: int = 1000
    resampling: str = "systematic"
    threshold: float = 0.5
    seed: int = 0

    def __post_init__(self) -> None:
        check_count("particles", self.particles, MOST_SAMPLES)
        check_count("seed", self.seed, MOST_SEED, least=0)
        check_resampling(self.resampling, self.threshold)

    def draws(self, problem: Problem) -> WeightedSamples:
        return WeightedSamples(problem, self.particles, self.seed, self.shift)

    def cells(self, problem: Problem) -> int:
        return self.room(problem, self.particles)

    def between_steps(self, draws: WeightedSamples, step: int) -> None:
        draws.resample(step, self.resampling, self.threshold)

    def diagnostics(self, draws: WeightedSamples) -> dict[str, Array]:
        return {"ess": draws.least_ess, "collapsed": draws.least_ess < FEW_PARTICLES}
