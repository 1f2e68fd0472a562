"""The value of each option during a trial, under JAX, from the engine that `decide` uses.

Which histories share a belief must be settled before the parameters are known. It is worked out on random tables
with the declared zeros, so it holds for all values: two polynomials that agree at a random point are the same.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from graphs.agents.memory import widened
from graphs.agents.protocol import Context, Seen
from graphs.core.arrays import Array, at, normalise, one_hot, peak
from graphs.core.errors import ModelError
from graphs.declare import tables
from graphs.declare.blueprint import Blueprint, Family, Variable
from graphs.declare.support import support
from graphs.inference.discrete.decisions.binning import Bins, binned, count_bins
from graphs.inference.discrete.decisions.histories import merge_histories
from graphs.inference.discrete.decisions.induction import Induction
from graphs.inference.discrete.decisions.messages import NOTHING, Message, Sweeps, divided
from graphs.inference.discrete.decisions.stages import Schedule
from graphs.inference.discrete.sum_product import Factor, spread

MOST_STEPS = 200
MOST_POLICIES = 4096
MOST_HISTORIES = 250_000
FITTING_ROUNDS = 4
MOST_BINS = 400
MOST_BINNED_CELLS = 40_000


class Plan(NamedTuple):
    """All that does not depend on the parameters' values."""

    schedule: Schedule
    is_template: bool
    """Whether the schedule's step 1 stands for every later step."""
    bins: int
    successors: dict[int, np.ndarray]
    supports: dict[str, np.ndarray]
    """The cells that the merging of histories took to be possible."""


def template(blueprint: Blueprint) -> Schedule:
    """Over enough steps for any influence to show."""
    if "template" not in blueprint.cache:
        blueprint.cache["template"] = Schedule(blueprint, len(blueprint.nodes) + 3 if blueprint.temporal else 1)
    return blueprint.cache["template"]


def is_immediate(beliefs: Blueprint) -> bool:
    return template(widened(beliefs)).immediate


def plan_of(context: Context, whole: bool = False) -> Plan:
    """With `whole`, the schedule has every step even where a template would do."""
    blueprint = widened(context.beliefs)
    if not whole and template(blueprint).immediate:
        return Plan(template(blueprint), True, 1, {}, {})
    changing = tuple(name for name in context.inputs if name not in blueprint.nodes)
    key = ("plan", context.steps, context.values.options, changing)
    if key not in blueprint.cache:
        if context.steps > MOST_STEPS:
            raise ModelError(f"Decisions can look ahead over at most {MOST_STEPS} steps, not {context.steps:,}.")
        with jax.ensure_compile_time_eval():
            blueprint.cache[key] = planned(blueprint, context, bool(changing))
    return blueprint.cache[key]


def planned(blueprint: Blueprint, context: Context, parameters_change: bool) -> Plan:
    schedule = Schedule(blueprint, context.steps)
    bins = count_bins(schedule, schedule.interacting, MOST_BINS, MOST_BINNED_CELLS) if schedule.interacting else 1
    if not any(stage.history for stage in schedule.stages):
        return Plan(schedule, False, bins, {}, {})

    options = {name: value for name, value in context.values.options if name in context.parameters.declared}
    supports = support(blueprint, context.parameters.set(**options), arrays_vary=True)
    rng, drawn = np.random.default_rng(0), dict[tuple[str, int], np.ndarray]()

    def generic(family: Family) -> Factor:
        node, rule = family.node, family.rule
        if node.kind == "chance" and not (callable(rule.table) or rule.learning):
            return Factor(family.scope, np.asarray(tables.raw_table(blueprint, node, rule, None))[..., None])
        allowed = np.ones((*blueprint.shape(family.scope), bins)) if node.kind == "signal" else supports[family.key]
        use = (family.key, family.step if parameters_change or blueprint.inputs(rule) else 0)
        if use not in drawn:
            weights = allowed * rng.uniform(0.5, 1.5, allowed.shape)
            drawn[use] = weights / weights.sum(-1, keepdims=True)
        return Factor(tuple(dict.fromkeys((*family.scope, family.variable))), drawn[use][..., None])

    sweeps = Sweeps(schedule, generic)
    merge_histories(sweeps, MOST_HISTORIES)
    return Plan(schedule, False, bins, sweeps.successors, supports)


def tilted(belief: Message, tilts: Mapping[Variable, Float[Array, " state agent"]]) -> Message:
    """The nearest joint whose marginals are the belief's times these ratios, by iterative proportional fitting."""
    axes = range(len(belief.scope))

    def marginal(mass: Array, axis: int) -> Array:
        return normalise(mass.sum(tuple(other for other in axes if other != axis)))

    moved = {axis: tilts[variable] for axis, variable in enumerate(belief.scope) if variable in tilts}
    targets = {axis: normalise(marginal(belief.mass, axis) * ratio) for axis, ratio in moved.items()}
    mass = belief.mass
    for _ in range(FITTING_ROUNDS if len(targets) > 1 else 1):
        for axis, target in targets.items():
            mass = mass * spread(divided(target, marginal(mass, axis)), axis, len(axes))
    return belief._replace(mass=mass)


class Lookahead:
    """One trial's plan, with the optimal policies at this trial's tables."""

    def __init__(self, context: Context) -> None:
        self.plan, self.tables = plan_of(context), context.constants["tables"]
        self.schedule, self.blueprint = self.plan.schedule, self.plan.schedule.blueprint
        self.bins: dict[Variable, Bins] = {}
        self.context = context
        self.solved = Induction(self.sweeps(context, {}), MOST_POLICIES)
        self.solved.solve(self.schedule.interacting)

    def sweeps(self, context: Context, readings: Mapping[Variable, Array]) -> Sweeps:
        """Over this trial's tables, with the signals that have these readings."""

        def factor(family: Family) -> Factor:
            step = context.step if self.plan.is_template else family.step
            if family.node.kind == "signal":
                table = self.signal_table(family, step, readings.get(family.variable))
                return Factor((*family.scope, family.variable), table)
            return Factor(family.scope, at(self.tables[family.key], step))

        return Sweeps(self.schedule, factor, self.plan.successors)

    def signal_table(self, family: Family, step: int, reading: Array | None) -> Float[Array, "*parents bin agent"]:
        """A reading counts by its exact likelihood; its interval only tells what later decisions will make of it."""
        blueprint, values = self.blueprint, self.context.values
        driving = tables.driving(blueprint, family.rule, values, self.context.inputs)
        inputs = {name: at(self.context.inputs[name], step) for name in driving}
        table: Array = np.ones((*blueprint.shape(family.scope), 1, 1))
        interval: Array = np.ones((1, 1))
        if self.plan.bins > 1:
            if family.variable not in self.bins:
                self.bins[family.variable] = binned(blueprint, family, values, inputs, self.plan.bins)
            edges, table = self.bins[family.variable]
            interval = interval if reading is None else one_hot((reading > edges).sum(0), self.plan.bins)
        if reading is None:
            return table
        series = {name: value[None] for name, value in inputs.items()}
        logs = tables.log_likelihood(blueprint, family.node, family.rule, values, series, reading[None])[0]
        likelihood = self.context.xp.exp(logs - peak(logs, tuple(range(len(family.scope)))))
        return self.context.xp.where(self.context.xp.isnan(reading), table, likelihood[..., None, :] * interval)

    def stages_of(self, context: Context) -> list[int]:
        step = (0 if context.first else 1) if self.plan.is_template else context.step
        return [index for index, stage in enumerate(self.schedule.stages) if stage.step == step]

    def belief(
        self, context: Context, name: str, known: Mapping[str, Array], previous: Seen, seen: Seen, last: int
    ) -> Message:
        """Carry a decision's belief through this step up to a stage, on no more than the decision knows."""
        stages, indices = self.schedule.stages, self.stages_of(context)
        node = self.blueprint[name]

        def value(variable: Variable) -> Array:
            is_present = variable[1] == stages[last].step or self.blueprint[variable[0]].once
            return (seen if is_present else previous)[variable[0]]

        def masks(variables: Collection[Variable]) -> list[Factor]:
            sizes = self.blueprint.sizes
            return [Factor((v,), one_hot(value(v), sizes[v[0]])) for v in variables if v[0] in sizes]

        if node.recalls:
            sight = {index: stages[index].sees for index in indices if index <= last}
            signals = [variable for sees in sight.values() for variable in sees]
        else:
            sight = {last: stages[last].sees}
            # A signal enters only at the first step that needs it, so one that lasts must be read there.
            lasting = [(parent.name, 0) for parent in node.rule.parents if self.blueprint[parent.name].once]
            signals = [*stages[last].sees, *lasting]
        sweeps = self.sweeps(context, {v: value(v) for v in signals if self.blueprint[v[0]].kind == "signal"})
        own = [index for index in self.schedule.open if stages[index].choice[0] == name]
        allows_for_policies = not node.recalls and self.solved.relies_on_earlier(own)

        message = NOTHING if context.first else Message(stages[indices[0] - 1].frontier, known[name])
        for index in range(indices[0], last + 1):
            factors = self.solved.entering(index) if allows_for_policies else sweeps.uninformed(index)
            factors += masks([stages[index - 1].choice]) if node.recalls and factors else []
            message = sweeps.forward(index, message, factors + masks(sight.get(index, ())))
        return message

    def close(self, context: Context, known: Mapping[str, Array], previous: Seen, seen: Seen) -> dict[str, Array]:
        """What each decision carries into the next step."""
        last = self.stages_of(context)[-1]
        repeating = [node.name for node in self.blueprint.of_kind("decision") if not node.once]
        return {name: self.belief(context, name, known, previous, seen, last).mass for name in repeating}

    def utilities(
        self,
        context: Context,
        name: str,
        known: Mapping[str, Array],
        previous: Seen,
        seen: Seen,
        tilts: Mapping[Variable, Array],
    ) -> Float[Array, "option agent"]:
        """What each option is expected to earn from here on, of all that it can affect. See `tilted`."""
        stages = self.schedule.stages
        index = next(i for i in self.stages_of(context) if stages[i].decision and stages[i].choice[0] == name)
        solved = Induction(self.sweeps(context, {}), MOST_POLICIES) if self.plan.is_template else self.solved
        belief = tilted(self.belief(context, name, known, previous, seen, index), tilts)
        mass, value = solved.sweeps.options(stages[index], belief, solved.after(index), ())

        is_sound = mass.sum(0) > 0
        for key, allowed in self.plan.supports.items():
            if not allowed.all():
                is_sound = is_sound & (self.tables[key][:, ~allowed] == 0).all((0, 1))
        return context.xp.where(is_sound, value, np.nan)
