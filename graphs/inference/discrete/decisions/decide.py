"""Optimal policies for decision networks, with their labels."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from graphs.core.arrays import at, float64, to_numpy
from graphs.core.errors import ModelError
from graphs.declare.blueprint import Family, Variable
from graphs.declare.network import Network, as_network
from graphs.inference.discrete.decisions.binning import Bins, binned, count_bins
from graphs.inference.discrete.decisions.histories import listed_histories, merge_histories
from graphs.inference.discrete.decisions.induction import Induction
from graphs.inference.discrete.decisions.messages import NOTHING, Message, Sweeps
from graphs.inference.discrete.decisions.stages import Schedule
from graphs.inference.discrete.networks import impossible, pose, refuse_impossible
from graphs.inference.discrete.sum_product import Factor
from graphs.inference.evidence import Evidence, read_evidence

MOST_POLICIES = 1_000_000
MOST_HISTORIES = 4_000_000
MOST_BINS = 4000
MOST_BINNED_CELLS = 1_000_000


@dataclass(frozen=True)
class Decision:
    """By decision: the best option, and each option's expected utility when all other decisions are optimal.

    A decision that knows something unobserved has a Series of options and a DataFrame of utilities, with one row
    for each thing that it may see. Utilities are NaN in a row that cannot occur. For a decision that recalls earlier
    ones the rows are the histories that can occur, and the utilities count only what is still to come.
    """

    policy: dict[str, Any]
    expected_utility: float
    utilities: dict[str, Any]


class OneCase:
    """A network's factors under one case of evidence."""

    def __init__(self, network: Network, evidence: Evidence) -> None:
        self.blueprint, self.values, self.evidence = network.blueprint, network.parameters.batch(), evidence
        self.problem = pose(network, evidence)
        self.observed: dict[Variable, int] = {}
        """The state of each variable with evidence. A signal that was read has a single interval."""
        for name, series in evidence.series.items():
            own = series[:, 0].tolist()
            if name in self.blueprint.sizes:
                self.observed |= {(name, step): state for step, state in enumerate(own) if state >= 0}
            elif self.blueprint[name].kind == "signal":
                self.observed |= {(name, step): 0 for step, reading in enumerate(own) if not np.isnan(reading)}
        soft = {(name, step) for name, own in evidence.soft.items() for step in np.flatnonzero(np.ptp(own, 1)).tolist()}
        self.schedule = Schedule(self.blueprint, evidence.steps, {*self.observed, *soft}, every_policy=True)
        self.count = count_bins(self.schedule, self.schedule.open, MOST_BINS, MOST_BINNED_CELLS)
        self.bins: dict[Variable, Bins] = {}

    def factor(self, family: Family) -> Factor:
        variable, kind = family.variable, family.node.kind
        if kind == "utility":
            return Factor(family.scope, at(self.problem.tables[family.key], family.step))
        if kind == "decision":
            return Factor((variable,), at(self.problem.seen[variable[0]], family.step))
        if kind == "chance":
            return self.problem.factor(family)
        if variable in self.observed:
            return Factor((*family.scope, variable), self.problem.factor(family).values[..., None, :])
        if variable not in self.bins:
            inputs = {name: at(self.evidence.series[name], family.step) for name in self.blueprint.inputs(family.rule)}
            self.bins[variable] = to_numpy(binned(self.blueprint, family, self.values, inputs, self.count))
            if not np.isfinite(np.asarray(self.bins[variable].edges)).all():
                raise ModelError(f"The signal '{variable[0]}' has no finite variance. Give its reading as evidence.")
        return Factor((*family.scope, variable), self.bins[variable].table)

    def index(self, known: Mapping[Variable, np.ndarray]) -> pd.Index:
        """The labels of rows, from each variable's state in each."""
        levels = []
        for variable, states in known.items():
            if variable in self.bins:
                labels = pd.IntervalIndex.from_breaks([-np.inf, *self.bins[variable].edges[:, 0], np.inf])
            else:
                labels = pd.Index(self.blueprint[variable[0]].states, tupleize_cols=False)
            levels.append(labels.take(states).rename(self.blueprint.label(variable)))
        return levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)


def merge_bins(policy: pd.Series) -> pd.Series:
    """One row for each stretch of the signal over which the choice stays the same."""
    starts = policy[policy != policy.shift()]
    breaks = [interval.left for interval in starts.index]
    return starts.set_axis(pd.IntervalIndex.from_breaks([*breaks, np.inf], name=policy.index.name))


def under_policies(solved: Induction) -> tuple[list[Message], list[Message], float]:
    """At each stage's decision, what all utilities come to before and after it; and their total."""
    sweeps, stages = solved.sweeps, solved.stages
    before, after = [NOTHING], [NOTHING]
    for index, stage in enumerate(stages):
        before.append(sweeps.forward(index, before[-1], solved.entering(index, tremble=0.0), stage.utilities))
    for index, stage in reversed(list(enumerate(stages))):
        after.append(sweeps.backward(index, after[-1], solved.policy(index), stage.utilities))
    total = after.pop().value
    assert total is not None
    return before[1:], after[::-1], total.item()


@float64
def decide(model: Any, evidence: Any = None, *, steps: int | None = None) -> Decision:
    """Find the policies that maximise the expected sum of the utility nodes.

    Args:
        model: A network with decisions and utilities, or an agent or model whose beliefs are one.
        evidence: A mapping from node to state, which every decision knows beside what it `sees` and recalls.
        steps: How many steps a temporal network runs, if it does not say.
    """
    network = as_network(model)
    for kind in ("decision", "utility"):
        if not network.blueprint.of_kind(kind):
            raise ModelError(f"The network has no {kind} node, so there is nothing to decide.")
    given = read_evidence(network, evidence, steps)
    if given.index is not None:
        raise ModelError("`decide` takes one case: a mapping from node to state.")
    case = OneCase(network, given)
    refuse_impossible(impossible(case.problem), network, given)

    sweeps = Sweeps(case.schedule, case.factor, in_logs=True)
    merge_histories(sweeps, MOST_HISTORIES)
    solved = Induction(sweeps, MOST_POLICIES)
    solved.solve(case.schedule.open)
    before, after, total = under_policies(solved)
    histories = listed_histories(sweeps)

    policy: dict[str, Hashable | pd.Series] = {}
    utilities = {}
    for index, stage in enumerate(case.schedule.stages):
        if stage.decision is None:
            continue
        name, options = network.blueprint.label(stage.choice), stage.decision.node.states
        if stage.choice in case.observed:
            policy[name] = options[case.observed[stage.choice]]
            continue
        belief = solved.before(index, played=False) if stage.recalls else before[index]
        mass, value = sweeps.options(stage, belief, after[index], stage.information)
        if stage.recalls:
            known, beliefs = histories[index]
            rows: tuple = (beliefs,)
        else:
            shape = [1 if seen in case.observed else size for seen, size in zip(stage.sees, mass.shape, strict=False)]
            grid = dict(zip(stage.sees, np.indices(shape).reshape(len(shape), np.prod(shape, dtype=int)), strict=True))
            known = {seen: states for seen, states in grid.items() if seen not in case.observed}
            rows = tuple(states + case.observed.get(seen, 0) for seen, states in grid.items())
        chosen = [options[option] for option in np.ravel(solved.choices[index][..., 0][rows])]
        worth = np.where(mass > 0, value, np.nan)[..., 0][rows].reshape(len(chosen), len(options))
        if not known:
            policy[name], utilities[name] = chosen[0], pd.Series(worth[0], options, name=name)
            continue
        labels = case.index(known)
        by_row = pd.Series(np.array(chosen, object), labels, name=name)
        policy[name] = merge_bins(by_row) if isinstance(labels, pd.IntervalIndex) else by_row
        utilities[name] = pd.DataFrame(worth, labels, options)
    return Decision(policy, total, utilities)
