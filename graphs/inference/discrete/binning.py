"""Lets a decision have a policy over a continuous signal, by cutting the signal into narrow intervals."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pandas as pd

from graphs.core.errors import ModelError
from graphs.declare import tables
from graphs.declare.network import Network
from graphs.inference.evidence import Evidence

BINS = 4000
REACH_IN_SDS = 7


def bin_seen_signals(network: Network, evidence: Evidence) -> tuple[Network, Evidence, set[str]]:
    """Turn each unobserved signal that a decision sees into a chance node over intervals."""
    blueprint, reader = network.blueprint, network.parameters.batch().reader()
    seen = {parent.name for _, _, rule in blueprint.rules("decision") for parent in rule.parents}
    unread = [
        node
        for node in blueprint.of_kind("signal")
        if node.name in seen and np.isnan(evidence.series.get(node.name, np.nan)).any()
    ]
    if not unread:
        return network, evidence, set()
    binned = network.copy()
    with binned.editing():
        for node in unread:
            if blueprint.repeats(node.name) or blueprint.inputs(node.rule):
                raise ModelError(f"A decision sees the signal '{node.name}'. Give its readings as evidence.")
            made = tables.distribution(blueprint, node, node.rule, reader)
            reach = REACH_IN_SDS * np.sqrt(made.variance)
            low = max(np.min(made.mean - reach), np.min(getattr(made.support, "lower_bound", -np.inf)))
            high = min(np.max(made.mean + reach), np.max(getattr(made.support, "upper_bound", np.inf)))
            if not np.isfinite(high - low):
                raise ModelError(f"The signal '{node.name}' has no finite variance. Give its reading as evidence.")
            edges = np.linspace(low, high, BINS + 1)[1:-1]
            shape = network.tables[node.name].shape[1:-1]
            below = jnp.broadcast_to(made.cdf(edges.reshape(-1, *[1] * len(shape))), (len(edges), *shape))
            table = np.moveaxis(np.diff(below, axis=0, prepend=0, append=1).clip(0), 0, -1)
            states = tuple(pd.IntervalIndex.from_breaks([-np.inf, *edges, np.inf]))
            rule = replace(node.rule, table=table, dist=None)
            binned._declared[node.name] = replace(node, kind="chance", states=states, rule=rule)
    names = {node.name for node in unread}
    return binned, replace(evidence, series={k: v for k, v in evidence.series.items() if k not in names}), names


def merge_bins(policy: pd.Series) -> pd.Series:
    """One row for each stretch of the signal over which the choice stays the same."""
    starts = policy[policy != policy.shift()]
    breaks = [interval.left for interval in starts.index]
    return starts.set_axis(pd.IntervalIndex.from_breaks([*breaks, np.inf], name=policy.index.name))
