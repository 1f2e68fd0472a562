"""Small random decision networks, with a brute-force joint that is built from their recipe and not from them."""

import itertools

import numpy as np

import graphs
from graphs.declare.nodes import Parent

TREMBLE = 1e-20


def some(rng, options, share=0.5):
    return [option for option in options if rng.random() < share]


class RandomNetwork:
    """Every node is binary. Variables are (name, step), and each is one axis of the joint.

    `memory` is "recalls", "forgets" or "mixed".
    """

    def __init__(self, seed, memory, steps=None, stakes=1.0):
        rng = np.random.default_rng([seed, len(memory)])
        self.steps = steps or int(rng.integers(2, 4) if memory == "recalls" else rng.integers(1, 3))
        has_second = memory == "mixed" or (self.steps < 3 and rng.random() < 0.5)
        self.steps = 1 if has_second and memory != "recalls" else self.steps
        before = [Parent(name, 1) for name in ("state", "act", "feedback")] if self.steps > 1 else []

        def now(*names):
            return [Parent(name) for name in names]

        self.recipe = {
            "kind": ("hidden", []),
            "state": ("hidden", some(rng, before[:2], 0.7) + some(rng, now("kind"))),
            "cue": ("observed", now("state") + some(rng, now("kind"))),
            "act": ("decision", some(rng, now("cue"), 0.8) + some(rng, before[1:], 0.4)),
            "feedback": ("observed", some(rng, now("state", "act"), 0.8)),
            "again": ("decision", some(rng, now("cue", "act", "feedback"))),
            "gain": ("utility", now("state", "act") + now("again") * has_second),
            "bonus": ("utility", some(rng, now("kind", "feedback"), 0.7)),
        }
        if not has_second:
            del self.recipe["again"]
        self.recalls = {"act": memory == "recalls", "again": memory != "forgets"}
        self.net, self.tables = graphs.Network(steps=self.steps, tilt=graphs.Parameter(0.0, (0, 1))), {}
        with self.net.editing():
            for name, (kind, parents) in self.recipe.items():
                self.declare(rng, name, kind, parents, stakes)
        self.unroll()

    def declare(self, rng, name, kind, parents, stakes):
        if kind == "decision":
            return self.net.decision(name, [0, 1], sees=parents, recalls=self.recalls[name])
        present = [parent for parent in parents if not parent.lag]
        for key, listed in ((name, parents), ((name, 0), present)):
            shape = [2] * len(listed)
            if kind == "utility":
                self.tables[key] = stakes * rng.normal(size=shape)
            else:
                chance = np.where(rng.random(shape) < 0.15 * bool(shape), 0.0, rng.uniform(0.1, 0.9, shape))
                self.tables[key] = np.stack([chance, 1 - chance], -1)
        if present == parents:
            self.tables[name, 0] = self.tables[name]
        table = self.tables[name]
        declared = (lambda p: table * (1 + 0 * p.tilt)) if rng.random() < 0.5 else table
        if kind == "utility":
            return self.net.utility(name, declared, parents=parents)
        first = None if present == parents else graphs.first(self.tables[name, 0], present)
        settings = {"parents": parents, "first": first, "once": name == "kind", "observed": kind == "observed"}
        return self.net.chance(name, [0, 1], declared, **settings)

    def unroll(self):
        def variable(name, step):
            return name, 0 if name == "kind" else step

        uses = [(name, step) for step in range(self.steps) for name in self.recipe if name != "kind" or not step]
        self.variables = [use for use in uses if self.recipe[use[0]][0] != "utility"]
        self.chance, self.utility, self.knows, recalled = np.ones([2] * len(self.variables)), 0.0, {}, []
        for name, step in uses:
            kind, parents = self.recipe[name]
            scope = [variable(parent.name, step - parent.lag) for parent in parents if step >= parent.lag]
            table = self.tables.get(name if step else (name, 0))
            if kind == "decision":
                self.knows[name, step] = list(dict.fromkeys(recalled * self.recalls[name] + scope))
                recalled += [*scope, (name, step)]
            elif kind == "utility":
                self.utility = self.utility + self.spread(table, scope)
            else:
                self.chance = self.chance * self.spread(table, [*scope, (name, step)])

    def spread(self, table, scope):
        axes = [self.variables.index(variable) for variable in scope]
        shape = [2 if axis in axes else 1 for axis in range(len(self.variables))]
        return np.transpose(table, np.argsort(axes)).reshape(shape)

    def summed(self, joint, scope):
        return np.einsum(joint, range(len(self.variables)), [self.variables.index(variable) for variable in scope])

    def joint(self, policies, tremble=0.0):
        """Each policy holds the option for each state of what its decision knows."""
        joint = self.chance
        for decision, policy in policies.items():
            joint = joint * self.spread(np.eye(2)[policy] + tremble, [*self.knows[decision], decision])
        return joint

    def earned(self, policies):
        return (self.joint(policies) * self.utility).sum()

    def option_values(self, decision, policies):
        """For each state of what a decision knows; the others follow their policies, or else are random."""
        joint = self.joint({other: policy for other, policy in policies.items() if other != decision}, TREMBLE)
        scope = [*self.knows[decision], decision]
        return self.summed(joint * self.utility, scope) / self.summed(joint, scope).clip(1e-300)

    def backward_induction(self):
        policies = {}
        for decision in reversed(self.knows):
            policies[decision] = self.option_values(decision, policies).argmax(-1)
        return policies

    def best_of_all_policies(self):
        *listed, last = self.knows
        shapes = [[2] * len(self.knows[decision]) for decision in listed]
        every = [
            [np.reshape(own, shape) for own in itertools.product([0, 1], repeat=2 ** len(shape))] for shape in shapes
        ]
        tried = (dict(zip(listed, policies, strict=True)) for policies in itertools.product(*every))
        return max((own | {last: self.option_values(last, own).argmax(-1)} for own in tried), key=self.earned)

    def as_arrays(self, decided):
        """The policies that `decide` found. One that lists no row for something takes option 0 there."""
        policies = {}
        for (name, step), known in self.knows.items():
            found, policy = decided.policy[f"{name}[{step}]"], np.zeros([2] * len(known), int)
            labels = [own if own == "kind" else f"{own}[{when}]" for own, when in known]
            rows = (
                found.reset_index(name="choice").to_dict("records") if hasattr(found, "index") else [{"choice": found}]
            )
            for row in rows:
                policy[tuple(row.get(label, slice(None)) for label in labels)] = row["choice"]
            policies[name, step] = policy
        return policies

    def states(self, table):
        """Each variable's state on each trial of a simulation."""
        column = {name: table.get(f"true_{name}", table.get(name)) for name, _ in self.variables}
        return {(name, step): column[name].to_numpy(int)[step :: self.steps] for name, step in self.variables}
