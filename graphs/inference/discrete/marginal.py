"""Marginal message passing on any network.

Childless nodes are outcomes, and enter as likelihoods. In a temporal network the nodes that occur once form an
upper level: the lower level sees only their mixture, and they are updated from its beliefs afterwards.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from graphs.core.arrays import Array, at, largest_change, log, namespace, normalise, peak
from graphs.core.errors import ModelError
from graphs.declare.blueprint import Family, Scope, Variable
from graphs.declare.parameters import Setting
from graphs.inference.discrete.contraction import Contraction
from graphs.inference.discrete.factor_graph import parent_names
from graphs.inference.discrete.message_passing import Message, MessagePassing, Site, Swept
from graphs.inference.discrete.sum_product import Factor, expect, outer, sum_product
from graphs.inference.method import check_range
from graphs.inference.problem import Beliefs, Problem, check_iterations, collect, latest
from graphs.inference.scheme import Scheme

MOST_STEPS = 100
LARGEST_JOINT = 2**16


class Levels:
    """A problem sorted into the upper level, the hidden variables below it, and their outcomes."""

    def __init__(self, problem: Problem) -> None:
        self.problem, blueprint = problem, problem.blueprint
        parents = parent_names(blueprint)
        rank = {name: index for index, name in enumerate(blueprint.nodes)}
        self.upper: list[Family] = []
        self.hidden: list[Family] = []
        self.outcomes: list[Family] = []
        for family in problem.families():
            if blueprint.temporal and family.node.once:
                self.upper.append(family)
            elif family.node.kind != "signal" and (family.node.name in parents or len(family.scope) == 1):
                self.hidden.append(family)
            else:
                self.outcomes.append(family)
        self.hidden_names = {family.node.name for family in self.hidden}
        self.visits = sorted(self.hidden, key=lambda family: (family.step, rank[family.node.name]))
        self.mixture = self.upper_beliefs([])[0]

    def upper_beliefs(self, messages: list[Factor]) -> tuple[dict[Variable, Array], Array]:
        if not self.upper:
            return {}, np.zeros(())
        variables = [family.scope[-1] for family in self.upper if family.node.kind != "signal"]
        factors = [self.problem.factor(family) for family in self.upper] + messages
        mass, joints = sum_product(factors, [(variable,) for variable in variables])
        return dict(zip(variables, map(normalise, joints), strict=True)), log(mass)

    def mixed(self, factor: Factor) -> Factor:
        lower = tuple(variable for variable in factor.scope if variable not in self.mixture)
        return Factor(lower, expect(factor, self.mixture, lower))

    def table(self, family: Family) -> Factor:
        return Factor(family.scope, at(self.problem.tables[family.key], family.step))

    def likelihood(self, family: Family) -> Factor | None:
        """What a node's evidence says about the hidden variables."""
        if family.node.kind == "signal":
            return self.problem.factor(family)
        if (mask := self.problem.mask(family.scope[-1])) is None:
            return None
        if family.node.name in self.hidden_names:
            return Factor(family.scope[-1:], mask)
        return Factor(family.scope[:-1], self.problem.factor(family).values.sum(-2))

    def blocks(self, step: int) -> tuple[dict[Variable, list[Message]], Array]:
        """The likelihoods that reach each variable from one step, and the log of any scale taken out of them."""
        present = [family for family in self.hidden + self.outcomes if family.step == step]
        factors = [self.mixed(factor) for factor in map(self.likelihood, present) if factor is not None]
        own = [family.scope[-1] for family in self.visits if family.step == step]
        scope = tuple(dict.fromkeys([*own, *(variable for factor in factors for variable in factor.scope)]))
        sizes = dict(zip(scope, self.problem.blueprint.shape(scope), strict=True))
        shift: Array = np.zeros(())
        if factors and self.problem.blueprint.temporal and math.prod(sizes.values()) <= LARGEST_JOINT:
            # As in SPM, a step's outcomes form one likelihood over all of its hidden factors.
            xp = namespace(self.problem)
            views = Contraction.of([f.scope for f in factors], scope, sizes).aligned([log(f.values) for f in factors])
            logs = sum(views) + xp.zeros((*sizes.values(), 1))
            shift = peak(logs, tuple(range(len(scope))))
            factors, shift = [Factor(scope, xp.exp(logs - shift))], shift.reshape(-1)
        reaching: dict[Variable, list[Message]] = defaultdict(list)
        for factor in factors:
            for variable in factor.scope:
                reaching[variable].append(Message([factor]))
        return reaching, shift

    def sites(self) -> list[Site]:
        """The sites before any evidence."""
        problem, informed = self.problem, self.problem.informed()
        backward: dict[Variable, list[Message]] = defaultdict(list)
        for family in self.hidden:
            raw = at(problem.counts.get(family.key, problem.tables[family.key]), family.step)
            counts = self.mixed(Factor(family.scope, raw))
            # SPM hears from future steps. With no time, a child with no evidence below it has nothing to say.
            heard = problem.blueprint.temporal or informed[family.scope[-1]]
            for axis, parent in enumerate(counts.scope[:-1]):
                backward[parent].append(Message([Factor(counts.scope, normalise(counts.values, axis))], heard))
        factors = sum(family.step == 0 for family in self.hidden)
        return [
            Site(
                variable := family.scope[-1],
                [Message([self.mixed(self.table(family))])],
                backward[variable],
                shared=1 - 1 / factors if 0 < family.step < problem.steps - 1 else 0.0,
            )
            for family in self.visits
        ]

    def start(self) -> list[Array]:
        """The priors at the first step, and uniform beliefs later."""
        beliefs: dict[Variable, Array] = {}
        ones = namespace(self.problem).ones(self.problem.cases)
        for family in self.hidden:
            own, size = family.scope[-1], len(family.node.states)
            prior = expect(self.mixed(self.table(family)), beliefs, [own]) if family.step == 0 else 1 / size
            beliefs[own] = prior * ones * namespace(ones).ones((size, 1))
        return [beliefs[family.scope[-1]] for family in self.visits]

    def complete(self, lower: list[Array], until: int) -> dict[Variable, Array]:
        """Beliefs about every variable, from those about the hidden ones and the evidence up to a step."""
        beliefs = {family.scope[-1]: belief for family, belief in zip(self.visits, lower, strict=True)}
        for variable in beliefs:
            if variable[1] <= until and (mask := self.problem.mask(variable)) is not None:
                beliefs[variable] = normalise(beliefs[variable] * (mask > 0))
        heard = [self.table(family) for family in self.hidden]
        heard += [f for family in self.outcomes if family.step <= until and (f := self.likelihood(family)) is not None]
        messages = []
        for factor in heard:
            if above := tuple(variable for variable in factor.scope if variable in self.mixture):
                message = expect(factor, beliefs, above)
                messages.append(Factor(above, message / message.max(tuple(range(len(above))))))
        beliefs |= self.upper_beliefs(messages)[0]
        for family in self.outcomes:
            if family.node.kind != "signal":
                own = family.scope[-1]
                prediction = expect(self.table(family), beliefs, [own])
                mask = self.problem.mask(own) if family.step <= until else None
                beliefs[own] = prediction if mask is None else normalise((prediction + 1e-300) * mask)
        return beliefs


@dataclass(frozen=True)
class Marginal(Scheme):
    """SPM's scheme: after each step's evidence, flatten the beliefs by `erp` and take fixed sweeps of size 1/`tau`.

    `skip` is SPM's rule for leaving out the third and fourth sweep. The log evidence is the negative free energy.
    """

    name: ClassVar[str] = "marginal"
    differentiable: ClassVar[bool] = True
    sweeps: int = 16
    tau: Setting = 4
    erp: Setting = 4
    skip: bool = True
    tolerance: float = 1e-3

    def __post_init__(self) -> None:
        check_iterations(self.sweeps, self.tolerance)
        check_range("tau", self.tau, 1)
        check_range("erp", self.erp, 1)

    @property
    def passing(self) -> MessagePassing:
        return MessagePassing(self.sweeps, self.tau, self.erp, self.skip)

    def solve(self, problem: Problem, families: tuple[str, ...] = ()) -> Beliefs:
        return self._online(problem, families)[-1]

    def filter(self, problem: Problem, families: tuple[str, ...] = ()) -> Beliefs:
        return latest(problem.blueprint, self._online(problem, families))

    def advance(
        self, problem: Problem, step: int, carried: Any = None, families: tuple[str, ...] = ()
    ) -> tuple[Beliefs, Any]:
        self._check_steps(problem)
        return self._advance(Levels(problem), step, carried, families)

    def _online(self, problem: Problem, families: tuple[str, ...]) -> list[Beliefs]:
        self._check_steps(problem)
        levels, carried, runs = Levels(problem), None, []
        for step in range(problem.steps):
            beliefs, carried = self._advance(levels, step, carried, families)
            runs.append(beliefs)
        return runs

    @staticmethod
    def _check_steps(problem: Problem) -> None:
        if problem.steps > MOST_STEPS:
            raise ModelError(
                f"'marginal' revisits every step after each observation, so it takes at most {MOST_STEPS} steps, "
                f"not {problem.steps}. Use 'exact' or 'loopy'."
            )

    def _pass_messages(self, sites: list[Site], start: list[Array]) -> tuple[list[Array], Array, Array]:
        """The beliefs, the negative free energy, and the last sweep's largest change."""
        passing, variables = self.passing, [site.variable for site in sites]

        def sweep(beliefs: list[Array], scored: bool) -> Swept:
            swept = passing.visit(sites, dict(zip(variables, beliefs, strict=True)), scored)
            return swept._replace(beliefs=list(swept.beliefs.values()))

        for setting in self.by_agent.values():
            start = [belief + 0 * setting for belief in start]
        passed = passing.run(sweep, list(map(passing.flattened, start)), start[0].shape[1:])
        return passed.beliefs, passed.energy, largest_change(passed.beliefs, passed.before_last)

    def _advance(self, levels: Levels, step: int, carried: Any, families: tuple[str, ...]) -> tuple[Beliefs, Any]:
        problem = levels.problem
        sites, lower, offset = carried or (levels.sites(), levels.start(), levels.upper_beliefs([])[1])
        reaching, shift = levels.blocks(step)
        offset = offset + shift
        sites = [site._replace(evidence=[*site.evidence, *reaching[site.variable]]) for site in sites]
        energy = change = namespace(problem).zeros(problem.cases)
        if sites:
            lower, energy, change = self._pass_messages(sites, lower)
        beliefs = levels.complete(lower, step)

        def joint(scope: Scope) -> Array:
            return outer([beliefs[variable] for variable in scope])

        found = collect(problem, families, joint, energy + offset, converged=change <= self.tolerance)
        return found, (sites, lower, offset)
