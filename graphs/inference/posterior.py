"""What `infer` returns."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Shaped

from graphs.core.arrays import Array, Numeric, float64
from graphs.core.errors import ModelError, unknown
from graphs.declare import tables
from graphs.declare.blueprint import Blueprint
from graphs.declare.nodes import DISCRETE, Node, Rule
from graphs.declare.parameters import Parameters, Reader, Values
from graphs.inference.discrete.factor_graph import WITHOUT_EVIDENCE
from graphs.inference.distributions import Mixture
from graphs.inference.evidence import Evidence, locate
from graphs.inference.problem import Beliefs

FEW_EFFECTIVE_SAMPLES = 100
MOST_AT_EDGE = 1e-6
SOUND = {
    "converged": True,
    "collapsed": False,
    "ess": np.inf,
    "divergences": 0,
    "edge_mass": 0.0,
    "coarse": False,
    "heavy_tails": False,
}


class Posterior(Mapping[str, Any]):
    """Beliefs by node, with the evidence and the engine's own account of how far to trust them.

    A discrete node gives a Series over its states, or a DataFrame with one row a case, a step, or both.
    A continuous node gives a `Continuous`.
    """

    def __init__(
        self,
        method: str,
        index: pd.Index | None,
        log_evidence: Float[Array, " #case"] | None,
        diagnostics: dict[str, Array],
    ) -> None:
        self.method = method
        self.index = index
        self._log_evidence = None if WITHOUT_EVIDENCE in diagnostics else log_evidence
        self.diagnostics = diagnostics

    @abstractmethod
    def hidden(self, name: str) -> Bool[Array, " row"]:
        """For each row of a node's belief, whether the node was unobserved there."""

    @property
    def compared(self) -> list[str]:
        """The nodes by which methods are judged."""
        return list(self)

    def _per_case(self, values: Shaped[Array, " #case"] | None) -> Any:
        if values is None:
            return None
        return values.item() if self.index is None else pd.Series(np.resize(values, len(self.index)), self.index)

    @property
    def log_evidence(self) -> float | pd.Series | None:
        return self._per_case(self._log_evidence)

    @property
    def converged(self) -> bool | pd.Series | None:
        """Whether an iterative engine settled; None for the others."""
        return self._per_case(self.diagnostics.get("converged"))

    @property
    def iterations(self) -> int | pd.Series | None:
        return self._per_case(self.diagnostics.get("iterations"))

    @property
    def ess(self) -> float | pd.Series | None:
        """A sampler's effective sample size; None for the others."""
        return self._per_case(self.diagnostics.get("ess"))

    @property
    def collapsed(self) -> bool | pd.Series | None:
        """Whether a particle filter was left with only a few particles; None for the others."""
        return self._per_case(self.diagnostics.get("collapsed"))

    @property
    def edge_mass(self) -> float | pd.Series | None:
        """The most mass that ever lay in a grid's outermost cells; None for the others."""
        return self._per_case(self.diagnostics.get("edge_mass"))

    @property
    def warnings(self) -> list[str]:
        """Reasons, in plain words, to doubt this answer."""

        def among(flags: Bool[Array, " #case"]) -> str:
            return "" if self.index is None else f" in {int(flags.sum())} of {flags.size} cases"

        diagnostics = {name: self.diagnostics.get(name, np.array(default)) for name, default in SOUND.items()}
        doubts = {
            "did not converge": ~np.asarray(diagnostics["converged"], bool),
            "collapsed onto a few particles": diagnostics["collapsed"],
            f"has under {FEW_EFFECTIVE_SAMPLES} effective samples": diagnostics["ess"] < FEW_EFFECTIVE_SAMPLES,
            "had divergent transitions": diagnostics["divergences"] > 0,
            "has mass at the edge of its grid": diagnostics["edge_mass"] > MOST_AT_EDGE,
            "has cells too wide for a site that is computed from others": diagnostics["coarse"],
            "found tails so heavy that a mean or an SD says nothing": diagnostics["heavy_tails"],
        }
        return [f"'{self.method}' {doubt}{among(flags)}." for doubt, flags in doubts.items() if flags.any()]

    def to_frame(self, nodes: Iterable[str] | None = None) -> pd.DataFrame:
        """All beliefs as one tidy table: a row for each state, or for each summary of a continuous node."""
        parts = []
        for name in nodes or self:
            belief = self[name]
            table = belief if isinstance(belief, pd.Series | pd.DataFrame) else belief.summary()
            wide = table.to_frame().T if isinstance(table, pd.Series) else table
            long = wide.rename_axis(columns="state").stack().rename("value").reset_index()
            if isinstance(table, pd.Series):
                long = long[["state", "value"]]
            else:
                long = long.rename(columns={"level_0": "case"})
            parts.append(long.assign(node=name))
        frame = pd.concat(parts, ignore_index=True)
        labels = [column for column in frame if column not in ("node", "state", "value")]
        return frame[[*labels, "node", "state", "value"]].astype({"step": "Int64"} if "step" in frame else {})

    def __repr__(self) -> str:
        cases = "" if self.index is None else f" for {len(self.index)} cases"
        return " ".join([f"<Posterior by '{self.method}' over {len(self)} nodes{cases}>", *self.warnings])

    def _repr_html_(self) -> str:
        return (
            self.to_frame()
            .style.hide()
            .format(precision=4, escape="html")
            .set_caption(" ".join(self.warnings))
            .to_html(max_rows=200)
        )


def rows(index: pd.Index | None, steps: int | None, level: str = "step") -> pd.Index | None:
    """The labels for one row a case, a step, or both."""
    if steps is None:
        return index
    if index is None:
        return pd.RangeIndex(steps, name=level)
    levels = [index.get_level_values(position).repeat(steps) for position in range(index.nlevels)]
    names = [name or "case" for name in index.names]
    return pd.MultiIndex.from_arrays([*levels, np.tile(np.arange(steps), len(index))], names=[*names, level])


def by_row(series: Shaped[Array, " step *rest #case"], cases: int) -> Shaped[np.ndarray, "*rest row"]:
    """One row for each case and step, with the steps of one case together."""
    full = np.broadcast_to(series, (*series.shape[:-1], cases))
    return np.moveaxis(full, 0, -1).reshape(*series.shape[1:-1], -1)


def label_states(
    states: pd.Index, probabilities: Float[Array, "state row"], index: pd.Index | None, name: str
) -> pd.Series | pd.DataFrame:
    if index is None:
        return pd.Series(probabilities[:, 0], states, name=name, copy=False)
    writeable = isinstance(probabilities, np.ndarray) and probabilities.flags.writeable
    return pd.DataFrame(probabilities.T, index, states, copy=not writeable)


class NetworkPosterior(Posterior):
    def __init__(
        self,
        method: str,
        blueprint: Blueprint,
        values: Parameters,
        evidence: Evidence,
        beliefs: Beliefs,
        filtered: bool,
    ) -> None:
        super().__init__(method, evidence.index, beliefs.log_evidence, beliefs.diagnostics)
        self.blueprint, self.evidence, self.beliefs = blueprint, evidence, beliefs
        self._parameters, self._filtered = values, filtered
        self._cases = evidence.cases

    def __iter__(self) -> Iterator[str]:
        return (node.name for node in self.blueprint.nodes.values() if node.kind != "input")

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, name: object) -> bool:
        return name in list(self)

    def __getitem__(self, name: str) -> Any:
        node, step = locate(self.blueprint, name)
        if node.kind == "input":
            raise unknown("node", name, self, "(an input has no posterior)")
        if step is not None and step >= self.evidence.steps:
            raise ModelError(f"'{name}' is beyond the last step, {self.evidence.steps - 1}.")
        timed = step is None and self.blueprint.temporal and (self._filtered or not node.once)
        index = rows(self.index, self.evidence.steps if timed else None)
        when = slice(None) if step is None else slice(step, step + 1)
        if node.kind not in DISCRETE:
            return self._mixture(node, when, index)
        series = self.beliefs.marginals[node.name]
        already_by_row = len(series) == 1 and series.shape[-1] == self._cases
        flat = series[0] if already_by_row else by_row(series[when], self._cases)
        key = ("states", node.name)
        if key not in self.blueprint.cache:
            self.blueprint.cache[key] = pd.Index(node.states, tupleize_cols=False)
        return label_states(self.blueprint.cache[key].view(), flat, index, node.name)

    @property
    def compared(self) -> list[str]:
        return list(self.blueprint.sizes)  # continuous nodes here only restate their parents

    def hidden(self, name: str) -> Bool[Array, " row"]:
        series = self.evidence.series.get(name, np.full((1, 1), np.nan))
        timed = self.blueprint.temporal and (self._filtered or not self.blueprint[name].once)
        steps = self.evidence.steps if timed else 1
        unseen = ~(series >= 0) if name in self.blueprint.sizes else np.isnan(np.asarray(series))
        return by_row(np.broadcast_to(unseen, (steps, self._cases)), self._cases)

    @cached_property
    def _values(self) -> Values:
        return self._parameters.batch()

    @float64
    def _mixture(self, node: Node, when: slice, index: pd.Index | None) -> Mixture:
        blueprint, series = self.blueprint, self.evidence.series
        joints = [
            (rule, self.beliefs.families[node.key(rule)])
            for rule in node.rules
            if node.key(rule) in self.beliefs.families
        ]
        steps = sum(len(joint) for _, joint in joints)

        def each_rule(quantity: Callable[[Rule, Reader], Numeric], **readings: Array) -> Float[Array, "component row"]:
            """A quantity of each rule's components."""
            parts = []
            for rule, joint in joints:
                inputs = {name: series[name] for name in blueprint.inputs(rule)} | readings
                shape = joint.shape[1:-1]

                def by_component(p: Reader, rule: Rule = rule, shape: tuple[int, ...] = shape) -> Array:
                    return jnp.broadcast_to(quantity(rule, p), shape)

                by_step = tables.per_step(self._values, by_component, inputs)
                selected = np.broadcast_to(by_step, (steps, *shape, self._cases))[when]
                parts.append(by_row(selected, self._cases).reshape(-1, len(selected) * self._cases))
            return np.concatenate(parts)

        def mean(rule: Rule, p: Reader) -> Array:
            return tables.raw_table(blueprint, node, rule, p)

        def variance(rule: Rule, p: Reader) -> Numeric:
            return tables.distribution(blueprint, node, rule, p).variance if rule.dist else 0.0

        def cdf(rule: Rule, p: Reader) -> Array:
            return tables.distribution(blueprint, node, rule, p).cdf(p._at) if rule.dist else mean(rule, p) <= p._at

        def component_cdf(values: Float[Array, " row"]) -> Float[Array, "component row"]:
            return each_rule(cdf, _at=np.broadcast_to(values.reshape(self._cases, -1).T, (steps, self._cases)))

        weights, start = [], 0
        for _, joint in joints:
            padded = np.zeros((steps, int(np.prod(joint.shape[1:-1])), self._cases))
            padded[start : start + len(joint)] = joint.reshape(len(joint), -1, joint.shape[-1])
            weights.append(by_row(padded[when], self._cases))
            start += len(joint)
        seen = np.broadcast_to(series.get(node.name, np.nan), (steps, self._cases))
        readings = by_row(seen[when], self._cases)
        return Mixture(index, np.concatenate(weights), each_rule(mean), each_rule(variance), component_cdf, readings)
