"""What crosses trials: the counts behind learned tables, and posteriors that become priors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np

from graphs.core.arrays import Array, namespace, normalise
from graphs.declare import tables
from graphs.declare.blueprint import Blueprint
from graphs.declare.learning import Carry, Counts
from graphs.declare.nodes import DISCRETE, Node, Parent, Rule
from graphs.declare.parameters import Values


def broadened(blueprint: Blueprint, node: Node, rule: Rule, names: Sequence[str]) -> Rule:
    """A rule with further parents, on which it does not depend."""
    extra = [Parent(name) for name in names if Parent(name) not in rule.parents]
    if not extra:
        return rule
    wider = replace(rule, parents=(*rule.parents, *extra), dist=None)
    shape = [len(states) for _, states in tables.axes(blueprint, node, wider)]
    start = len(blueprint.discrete_parents(rule))

    def table(p: object) -> Array:
        narrow = tables.raw_table(blueprint, node, rule, p)
        xp = namespace(narrow)
        return xp.broadcast_to(xp.expand_dims(narrow, tuple(range(start, start + len(extra)))), shape)

    return replace(wider, table=table)


def widened(blueprint: Blueprint) -> Blueprint:
    """The blueprint that trials run on, in which a learned table has all the parents that its counts range `over`."""

    def widen(node: Node, rule: Rule) -> Rule:
        return broadened(blueprint, node, rule, rule.learning.over if isinstance(rule.learning, Counts) else ())

    if "widened" not in blueprint.cache:
        nodes = {
            name: replace(node, rule=widen(node, node.rule), first=node.first and widen(node, node.first))
            for name, node in blueprint.nodes.items()
        }
        blueprint.cache["widened"] = Blueprint(nodes, blueprint.steps)
    return blueprint.cache["widened"]


@dataclass(frozen=True)
class Memory:
    """One learned table. Its state is (parents..., state, agent): counts, or the carried prior."""

    node: str
    learning: Counts | Carry
    values: Values
    table: Array

    def setting(self, name: str) -> Array:
        value = self.values(getattr(self.learning, name))
        return value.reshape(*value.shape[:-1], *[1] * (self.table.ndim - value.ndim), value.shape[-1])

    @property
    def initial(self) -> Array:
        if isinstance(self.learning, Carry):
            return self.table
        if self.learning.prior is None:
            return self.table * self.setting("scale")
        return self.values(self.learning.prior) * self.setting("scale") * np.ones((*self.table.shape[:-1], 1))

    def updated(self, state: Array, visits: Array, last_belief: Array) -> Array:
        """After a trial in which each cell had these expected `visits`, and the node ended on `last_belief`."""
        if isinstance(self.learning, Carry):
            return self.setting("persistence") * last_belief + (1 - self.setting("persistence")) * self.table
        kept = self.setting("retention") * state + self.setting("inflow") * self.initial
        return kept + jnp.where(self.initial > 0, self.setting("rate") * visits, 0.0)


def memories(blueprint: Blueprint, values: Values) -> dict[str, Memory]:
    """The tables that learn under the present options."""
    return {
        key: Memory(node.name, rule.learning, values, tables.evaluate(blueprint, node, rule, values, {})[0])
        for key, node, rule in blueprint.rules("chance")
        if rule.learning and values.option(rule.learning.when)
    }


def present_tables(
    blueprint: Blueprint, values: Values, inputs: Mapping[str, Array], state: Mapping[str, Array]
) -> dict[str, Array]:
    """Every table as this trial has it, as (step, parents..., state, agent)."""
    return {
        key: normalise(state[key], state[key].ndim - 2)[None]
        if key in state
        else jnp.asarray(tables.evaluate(blueprint, node, rule, values, inputs))
        for key, node, rule in blueprint.rules(*DISCRETE, "utility")
    }


def initial_memory(learners: Mapping[str, Memory]) -> dict[str, Array]:
    return {key: learner.initial for key, learner in learners.items()}


def memory_axes(beliefs: Blueprint) -> dict[str, tables.Axes]:
    """The labels of each learned table's counts."""
    blueprint = widened(beliefs)
    learned = ((key, node, rule) for key, node, rule in blueprint.rules("chance") if rule.learning)
    return {f"memory_{key}": tables.axes(blueprint, node, rule) for key, node, rule in learned}
