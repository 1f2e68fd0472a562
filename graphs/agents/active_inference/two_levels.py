"""Two levels of active inference as one mind: a whole lower trial runs inside each upper step.

To the trial loop the lower trial is part of the upper step, and each of its moves is one round of decisions.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from graphs.agents.active_inference.learning import HABITS, learned
from graphs.agents.active_inference.links import Link, lower_variables, outer_name
from graphs.agents.active_inference.mind import Acting, ActiveInference, flat_record
from graphs.agents.protocol import Axes, Context, Mind, Seen
from graphs.agents.records import for_each_agent
from graphs.core.arrays import Array, at, choose, normalise, stack, sum_of, total
from graphs.declare.blueprint import Blueprint, Variable
from graphs.declare.parameters import Setting, Values
from graphs.declare.tables import default_inputs
from graphs.inference.belief import Policy
from graphs.inference.discrete.message_passing import floored_log
from graphs.inference.discrete.sum_product import Factor, expect

USUAL_ENTROPY = 1 / 64
LOWER = "lower_"
"""Before the name of a record, it means the lower level's."""

Memory = dict[str, Array]


class Nested(NamedTuple):
    upper: Acting
    lower: Memory


class LowerTrial:
    """The lower trial of one upper step, while it unfolds. Agents that have ended it stand still."""

    def __init__(self, levels: TwoLevels, upper: Context, memory: Memory, starts: Mapping[str, Array]) -> None:
        self.levels, self.mind, self.context, self.starts = levels, levels.lower, levels.below(upper), starts
        self.planner = self.mind.planner(self.context, memory, starts)
        self.trial, self.records = self.planner.start(), list[dict[str, Any]]()
        self.reached: list[Bool[Array, " agent"]] = [upper.xp.ones(upper.agents, bool)]
        """For each step so far, and for the next."""
        self.chosen: dict[str, Array] = {}
        self.is_over = False

    def seen_at(self, seen: Seen, step: int) -> Seen:
        beliefs = self.context.beliefs
        names = {name: outer_name(beliefs, name, step) for name in beliefs.sizes}
        return {name: seen[outer] for name, outer in names.items() if outer in seen}

    def catch_up(self, seen: Seen, present: int) -> None:
        """Take in the outcomes of all steps up to the present one, and the moves between them."""
        context, planner = self.context, self.planner
        for step in range(len(self.records), present + 1):
            trial = self.trial
            if step > 0:
                trial = planner.acted(trial, step - 1, self.mind.chosen(context, self.seen_at(seen, step - 1)))
            outcomes = self.mind.outcomes(context, self.seen_at(seen, step), planner.observations.outcomes)
            trial, record = planner.perceive(context.method, trial, step, outcomes)
            self.trial = choose(self.reached[step], trial, self.trial) if step else trial
            self.records.append(jax.tree.map(self.if_reached, record))
            self.reached.append(self.reached[step] & (self.entropy() >= context.values(self.levels.stop_below)))
        self.chosen = self.mind.chosen(context, self.seen_at(seen, present))

    def if_reached(self, value: Array) -> Array:
        return self.context.xp.where(self.reached[-1], value, np.nan)

    def first_belief(self, link: Link) -> Float[Array, "state agent"]:
        return self.trial.averaged[link.factor][0]

    def entropy(self) -> Float[Array, " agent"]:
        negative = sum_of(total(own * floored_log(own), 0) for own in map(self.first_belief, self.levels.links))
        return self.context.xp.maximum(-negative, 0.0)

    def option_probabilities(self, decision: str) -> Float[Array, "option agent"]:
        """A participant may go on where the model has stopped. It then has no opinion."""
        offered = self.planner.option_probabilities(self.trial, decision, self.chosen)
        return self.context.xp.where(self.reached[-1], offered, 1 / len(offered))

    def end(self) -> tuple[Memory, dict[str, Any]]:
        """The counts for the next lower trial, and the record of this one."""
        context, reached, self.is_over = self.context, self.context.xp.stack(self.reached[:-1]), True
        memory = learned(self.planner, self.trial, self.mind.memories(context.beliefs, context.values), reached)
        memory = for_each_agent(memory, context.agents, context.xp)
        record = stack(self.records) | {"beliefs_by_policy": self.trial.beliefs, "prior": dict(self.starts)}
        return memory, record | {"steps": reached.sum(0), "memory": memory, "outcomes": self.trial.outcomes}


@dataclass(frozen=True, eq=False)
class TwoLevels(Mind):
    upper: ActiveInference
    lower: ActiveInference
    lower_beliefs: Blueprint
    links: tuple[Link, ...]
    stop_below: Setting

    batched: ClassVar[bool] = True
    scans_first_step: ClassVar[bool] = True
    on_one_thread: ClassVar[bool] = True
    differentiable: ClassVar[bool] = False

    @property
    def lower_moves(self) -> dict[str, Variable]:
        """By its outer name, each lower decision and its step."""
        variables = ((node.name, step) for node, step in lower_variables(self.lower_beliefs) if node.kind == "decision")
        return {outer_name(self.lower_beliefs, *variable): variable for variable in variables}

    @property
    def lower_steps(self) -> int:
        return self.lower_beliefs.trial_steps or 1

    def visible(self, beliefs: Blueprint) -> tuple[str, ...]:
        linked, lower = {link.outcome for link in self.links}, self.lower_beliefs
        from_below = [outer_name(lower, node.name, step) for node, step in lower_variables(lower) if node.observed]
        return (*(name for name in beliefs.watched if name not in linked), *from_below)

    def lower_scheme(self, scheme: Any) -> Any:
        """Each level has its own, unless a run swaps in another for both."""
        return self.lower.scheme if scheme == self.upper.scheme else scheme

    def above(self, context: Context) -> Context:
        """A linked outcome is a belief, so like one with gaps it never pins a factor down."""
        return replace(context, gaps=context.gaps | {link.outcome for link in self.links})

    def below(self, context: Context) -> Context:
        beliefs, steps = self.lower_beliefs, self.lower_steps
        gaps = {n.name for n, step in lower_variables(beliefs) if outer_name(beliefs, n.name, step) in context.gaps}
        lower = replace(context, beliefs=beliefs, steps=steps, inputs=default_inputs(beliefs, steps))
        return replace(lower, scheme=self.lower_scheme(context.scheme), gaps=frozenset(gaps))

    def start(self, context: Context) -> tuple[Memory, Memory]:
        return self.upper.start(context), self.lower.start(self.below(context))

    def begin(self, context: Context, state: tuple[Memory, Memory]) -> Nested:
        return Nested(self.upper.begin(self.above(context), state[0]), state[1])

    def empirical_priors(self, context: Context, state: Acting) -> dict[str, Float[Array, "state agent"]]:
        """From the outcomes that the upper level predicts for this step."""
        beliefs = {name: at(series, context.step) for name, series in state.trial.averaged.items()}
        priors = {}
        for link in self.links:
            scope, values = context.constants["planner"].likelihoods[link.outcome]
            predicted = expect(Factor((*scope, None), values), beliefs, [None])
            priors[link.factor] = normalise(total(link.table[..., None] * predicted[:, None], 0))
        return priors

    def observe(self, context: Context, state: Nested, seen: Seen) -> Nested:
        if context.stage == 0:
            priors = self.empirical_priors(context, state.upper)
            context.constants["lower"] = LowerTrial(self, context, state.lower, priors)
        lower, last = context.constants["lower"], self.lower_steps - 1
        lower.catch_up(seen, min(context.round, last))
        if context.round < last:
            return state
        if not lower.is_over:
            memory, record = lower.end()
            context.records.update(flat_record({LOWER + name: value for name, value in record.items()}))
            # As in SPM, the last link to an outcome is the one that reports.
            concluded = {own.outcome: total(own.table[..., None] * lower.first_belief(own), 1) for own in self.links}
            unlinked = [name for name in context.constants["planner"].observations.outcomes if name not in concluded]
            outcomes = {**self.upper.outcomes(context, seen, unlinked), **concluded}
            state = Nested(self.upper.perceived(context, state.upper, outcomes), memory)
        return state._replace(upper=self.upper.decided(context, state.upper, seen))

    def respond(self, context: Context, state: Nested, decision: str) -> Array | None:
        if decision in self.lower_moves:
            return context.constants["lower"].option_probabilities(self.lower_moves[decision][0])
        return self.upper.respond(context, state.upper, decision)

    def report(self, context: Context, state: Nested, policy: Policy) -> Array:
        return self.upper.report(context, state.upper, policy)

    def left_out(self, context: Context, state: Nested) -> Mapping[str, Array]:
        reached, beliefs = context.constants["lower"].reached, self.lower_beliefs
        needs = {(node.name, step): step + (node.kind == "decision") for node, step in lower_variables(beliefs)}
        left_out = {outer_name(beliefs, *variable): ~reached[step] for variable, step in needs.items() if step}
        return {name: mask for name, mask in left_out.items() if name in context.states}

    def learn(self, context: Context, state: Nested) -> tuple[Memory, Memory]:
        upper = self.upper.learn(context, state.upper)
        context.record("memory", upper | {LOWER * (key == HABITS) + key: own for key, own in state.lower.items()})
        return upper, state.lower

    def scans(self, context: Context) -> bool:
        return True

    def uncompiled_seconds(self, beliefs: Blueprint, scheme: Any, agents: int) -> float:
        lower = self.lower.uncompiled_seconds(self.lower_beliefs, self.lower_scheme(scheme), agents)
        # The lower steps are written out, so their compilation takes as many times longer.
        both = self.upper.uncompiled_seconds(beliefs, scheme, agents) + (beliefs.trial_steps or 1) * lower
        return both / (1 + self.lower_steps / 2)

    def batch_sizes(self, beliefs: Blueprint) -> tuple[int, int]:
        return min(self.upper.batch_sizes(beliefs), self.lower.batch_sizes(self.lower_beliefs))

    def methods(self, beliefs: Blueprint) -> Mapping[str, Any]:
        return self.upper.methods(beliefs)

    def schemes(self, values: Values) -> Mapping[str, Any]:
        return self.upper.schemes(values)

    def plans(self, beliefs: Blueprint) -> dict[str, np.ndarray]:
        """A lower move is open at every upper step."""
        lower, steps = self.lower.plans(self.lower_beliefs), beliefs.trial_steps or 1
        moves = {outer: lower[name][:, [move] * steps] for outer, (name, move) in self.lower_moves.items()}
        return moves | self.upper.plans(beliefs)

    def courses(self, beliefs: Blueprint) -> list[list[Variable]]:
        lower = self.lower_beliefs
        within_steps = [
            [(outer_name(lower, *move), step) for move in course]
            for step in range(beliefs.trial_steps or 1)
            for course in self.lower.courses(lower)
        ]
        return [*within_steps, *self.upper.courses(beliefs)]

    def rounds(self, beliefs: Blueprint) -> Sequence[tuple[str, ...]]:
        moves = self.lower_moves
        lower = (tuple(name for name in moves if moves[name][1] == step) for step in range(self.lower_steps - 1))
        return [*lower, *self.upper.rounds(beliefs)]

    def axes(self, beliefs: Blueprint) -> Mapping[str, Axes]:
        own = dict(self.lower.axes(self.lower_beliefs))
        own |= {f"beliefs_{name}": own[f"belief_{name}"] for name in self.lower_beliefs.sizes if f"p_{name}" in own}
        own |= {f"prior_{link.factor}": own[f"p_{link.factor}"] for link in self.links} | {"steps": []}
        renamed = {"step": "lower_step", "policy": "lower_policy", "action": "lower_action"}
        lower = {name: [(renamed.get(axis, axis), labels) for axis, labels in axes] for name, axes in own.items()}
        counts = {name.replace(HABITS, LOWER + HABITS): lower[name] for name in lower if name.startswith("memory_")}
        by_step = {LOWER + name: [("step", None), *axes] for name, axes in lower.items()}
        return counts | by_step | dict(self.upper.axes(beliefs))

    def reported(self, beliefs: Blueprint) -> Sequence[str]:
        return self.upper.reported(beliefs)

    def regressors(self, beliefs: Blueprint) -> Sequence[str]:
        return self.upper.regressors(beliefs)
