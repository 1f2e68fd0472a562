"""How an active-inference agent's outcomes depend on its hidden factors, with the structure that saves work.

Zero counts stay zero, so a constant table with one outcome for each state can never change. Where such a table
also shows a single factor, an outcome pins that factor down, and the other likelihoods need only the rest.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping

import jax.numpy as jnp
import networkx as nx
import numpy as np

from graphs.agents.memory import widened
from graphs.core.arrays import Array, dot, folded, product, total
from graphs.core.compiling import positive_log, stored
from graphs.core.errors import ModelError
from graphs.declare import tables
from graphs.declare.blueprint import Blueprint
from graphs.inference.discrete.contraction import Contraction
from graphs.inference.discrete.sum_product import Factor, expect, flat_outer, spread

DELTA = math.exp(-16)
GATHERS = 8
MOST_PAIRS = 2_000_000
"""Joint states times the joint outcomes that each can give."""


class ObservationModel:
    def __init__(self, beliefs: Blueprint, gaps: frozenset[str]) -> None:
        chance, wide = beliefs.of_kind("chance"), widened(beliefs)
        self.sizes = beliefs.sizes
        self.factors = tuple(node.name for node in chance if not node.observed)
        self.outcomes = [node.name for node in chance if node.observed]
        self.states = math.prod(self.sizes[name] for name in self.factors)
        self.scopes = {name: tuple(p.name for p in wide.discrete_parents(wide[name].rule)) for name in self.outcomes}
        constant = {
            name: Factor(
                tuple(p.name for p in rule.parents), tables.raw_table(beliefs, beliefs[name], rule, None)[..., None]
            )
            for name in self.outcomes
            if not callable((rule := beliefs[name].rule).table) and not beliefs.inputs(rule)
        }
        self.rigid = {
            name: f._replace(values=1.0 * (f.values > 0))
            for name, f in constant.items()
            if ((f.values > 0).sum(-2) == 1).all()
        }
        self.pins = {
            f.scope[0]: name
            for name, f in self.rigid.items()
            if name not in gaps and len(f.scope) == 1 and (f.values.sum(0) <= 1).all()
        }
        self._group()
        self._pair({name: f._replace(values=f.values > 0) for name, f in constant.items()})

    def _group(self) -> None:
        """Outcomes that share an unpinned factor form one likelihood."""
        linked = nx.Graph()
        for name in set(self.outcomes) - set(self.pins.values()):
            scope = self.rigid[name].scope if name in self.rigid else self.scopes[name]
            linked.add_node(name)
            linked.add_edges_from((name, factor) for factor in scope if factor not in self.pins)
        parts = [
            (tuple(f for f in self.factors if f in part), [name for name in self.outcomes if name in part])
            for part in nx.connected_components(linked)
        ]
        self.groups = sorted(parts, key=lambda part: self.outcomes.index(part[1][0]))
        self.parts = [(factor,) for factor in self.pins] + [scope for scope, _ in self.groups]

    def _pair(self, supports: Mapping[str, Factor]) -> None:
        """Index the pairs of joint state and joint outcome that can occur, once by state and once by outcome."""
        widest = math.prod(
            int(supports[n].values.sum(-2).max()) if n in supports else self.sizes[n] for n in self.outcomes
        )
        if self.states * widest > MOST_PAIRS:
            raise ModelError(
                f"Expected free energy sums over {self.states:,} joint states with up to {widest:,} joint "
                "outcomes each, "
                f"and the limit is {MOST_PAIRS:,} pairs. Use fewer or smaller factors and outcomes."
            )
        possible = [
            self.by_state(supports[name])[..., 0] if name in supports else np.ones((self.states, self.sizes[name]))
            for name in self.outcomes
        ]
        pairs = np.array(
            [
                (state, *joint)
                for state in range(self.states)
                for joint in itertools.product(*(np.flatnonzero(p[state]) for p in possible))
            ]
        )
        self.pairs = np.concatenate([pairs, pairs[:1]])  # the last is padding
        self.of_state = _padded_groups(pairs[:, 0])
        self.of_outcome = _padded_groups(np.unique(pairs[:, 1:], axis=0, return_inverse=True)[1].ravel())

    def aligned(self, factors: list[Factor], scope: tuple) -> list[Array]:
        return Contraction.of([f.scope for f in factors], scope, self.sizes).aligned([f.values for f in factors])

    def by_state(self, table: Factor) -> Array:
        """A (parents..., outcome, agent) table as (joint state, outcome, agent)."""
        (view,) = self.aligned([table], self.factors)
        shape = (*(self.sizes[name] for name in self.factors), *view.shape[-2:])
        return (view + np.zeros(shape[:-1])[..., None]).reshape(self.states, *shape[-2:])

    def likelihoods(self, numbers: Mapping[str, Array]) -> dict[str, Factor]:
        return {name: self.rigid.get(name) or Factor(self.scopes[name], numbers[name][0]) for name in self.outcomes}

    def block(self, likelihoods: Mapping[str, Factor], masks: Mapping[str, Array]) -> list[Array]:
        """The likelihood of one step's (outcome, agent) masks, as one array for each of `parts`."""
        seen = {
            name: Factor(f.scope, dot(f.values, spread(masks[name], len(f.scope), len(f.scope) + 1), len(f.scope)))
            for name, f in likelihoods.items()
        }
        pinned = {factor: seen[name].values for factor, name in self.pins.items()}
        arrays = list(pinned.values())
        for scope, names in self.groups:
            free = [
                Factor(tuple(f for f in seen[n].scope if f in scope), expect(seen[n], pinned, scope)) for n in names
            ]
            arrays.append(product(self.aligned(free, scope)))
        return arrays

    def joint(self, likelihoods: Mapping[str, Factor]) -> Array:
        """(pair, agent): the likelihood of each joint outcome that a joint state can give."""
        columns = [
            self.by_state(likelihoods[name])[self.pairs[:, 0], self.pairs[:, 1 + g]]
            for g, name in enumerate(self.outcomes)
        ]
        return stored(jnp.asarray(product(columns)).at[-1].set(0.0))

    def negative_ambiguity(self, joint: Array) -> Array:
        """(joint state, agent)."""
        return stored(total((joint * positive_log(joint + DELTA))[self.of_state], 0))

    def information_gain(self, joint: Array, negative_ambiguity: Array, beliefs: list[Array]) -> Array:
        """(policy, agent), from each factor's (state, policy, agent) beliefs."""
        states = flat_outer(beliefs)
        likely = stored(jnp.where(states > DELTA, states, 0.0))
        # A gather that is read once is fused into its reader.
        parts = np.split(self.of_outcome, min(GATHERS, len(self.of_outcome)))
        predicted = folded(sum(joint[part][:, :, None] * likely[self.pairs[part, 0]] for part in parts))
        return folded(likely * negative_ambiguity[:, None]) - folded(predicted * positive_log(predicted + DELTA))


def _padded_groups(group: Array) -> Array:
    """(member, group) indices into the pairs, filled up with the index of the padding."""
    order, counts = np.argsort(group, kind="stable"), np.bincount(group)
    members = counts.max() if counts.max() <= GATHERS else math.ceil(counts.max() / GATHERS) * GATHERS
    table = np.full((members, len(counts)), len(group))
    table[np.arange(len(group)) - np.repeat(counts.cumsum() - counts, counts), group[order]] = order
    return table
