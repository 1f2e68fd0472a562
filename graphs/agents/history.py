"""Inference on successive trials, while the tables learn."""

from typing import Any

import jax
import numpy as np
import pandas as pd

from graphs.agents import loop
from graphs.agents.memory import widened
from graphs.agents.observer import Observer
from graphs.agents.records import Given
from graphs.agents.setup import Setup
from graphs.agents.world import NetworkWorld
from graphs.core.arrays import Array, float64, to_numpy
from graphs.core.compiling import compiled
from graphs.core.errors import ModelError
from graphs.declare import tables
from graphs.declare.network import as_network
from graphs.declare.parameters import Values
from graphs.inference.discrete.networks import refuse_impossible
from graphs.inference.evidence import read_evidence
from graphs.inference.infer import schemes
from graphs.inference.methods import choose
from graphs.inference.posterior import NetworkPosterior
from graphs.inference.problem import Beliefs
from graphs.inference.scheme import Scheme

OBSERVER = Observer()


@compiled(0, 1)
def _history(setup: Setup, scheme: Scheme, values: Values, given: Given) -> tuple[Beliefs, dict[str, Array]]:
    episodes = loop.run(setup, scheme, values, given, wanted=["smoothed"])
    return episodes.by_trial["smoothed"], {key: counts[-1, ..., 0] for key, counts in episodes.memory.items()}


class History(NetworkPosterior):
    """A posterior with one row a trial, and in `counts` what each learned table holds after the last."""

    counts: dict[str, pd.DataFrame]


@float64
def learn(
    model: Any, trials: pd.DataFrame, method: Any = "exact", *, steps: int | None = None, **settings: Any
) -> History:
    """Infer on successive trials, one a row, while the tables that are declared to learn do so."""
    scheme, network = choose(schemes(model), method, **settings), as_network(model)
    if not isinstance(trials, pd.DataFrame) or trials.empty:
        raise ModelError("Give the trials as a DataFrame with one row a trial and one column an observation.")
    evidence = read_evidence(network, trials, steps)
    if evidence.soft:
        raise ModelError(f"`learn` takes no soft evidence. Declare a signal below '{min(evidence.soft)}' instead.")
    if not scheme.traceable:
        raise ModelError(f"`learn` cannot use '{scheme.name}', which is random. Use 'exact'.")
    shape = (evidence.steps, len(trials))
    states = {name: np.broadcast_to(series, shape).T[..., None] for name, series in evidence.series.items()}
    given = Given(np.zeros((len(trials), evidence.steps, 1), bool), states)
    world = NetworkWorld(network.blueprint)
    visible = tuple(name for name in states if name not in world.decisions)
    setup = Setup(world, network.blueprint, OBSERVER, network.parameters, tuple(world.decisions), visible, world.inputs)

    smoothed, counts = to_numpy(_history(setup, scheme, network.parameters.batch(), given))
    beliefs = jax.tree.map(lambda array: np.moveaxis(array[..., 0], 0, -1), smoothed)
    refuse_impossible(beliefs.log_evidence == -np.inf, network, evidence)
    blueprint = widened(network.blueprint)
    history = History(scheme.name, blueprint, network.parameters, evidence, beliefs, filtered=False)
    rules = {key: tables.axes(blueprint, node, rule) for key, node, rule in blueprint.rules("chance")}
    history.counts = {key: tables.labelled(table, rules[key]) for key, table in counts.items()}
    return history
