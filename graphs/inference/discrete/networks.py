"""Inference on a discrete network: from labelled evidence, through an engine, to a labelled posterior."""

from collections.abc import Callable
from dataclasses import replace

import jax
import numpy as np
from jaxtyping import Bool

from graphs.core.arrays import Array, float64
from graphs.core.errors import ModelError
from graphs.core.limits import MOST_NUMBERS, TooLargeError, check_memory
from graphs.core.threads import on_all_cores
from graphs.declare.network import Network
from graphs.inference.discrete.exact import Exact
from graphs.inference.discrete.loopy import Loopy
from graphs.inference.evidence import Evidence
from graphs.inference.posterior import NetworkPosterior
from graphs.inference.problem import Beliefs, Problem
from graphs.inference.scheme import Scheme

CELLS_A_CHUNK = 2**21
"""Cases are solved in chunks of about this many numbers, which bounds memory and keeps it near the cache."""
MOST_VALUES_SHOWN = 20


def pose(network: Network, evidence: Evidence) -> Problem:
    blueprint = network.blueprint
    states = sum(size * (evidence.steps if blueprint.repeats(name) else 1) for name, size in blueprint.sizes.items())
    check_memory(2 * states * evidence.cases, f"Posteriors for {evidence.cases:,} cases of {evidence.steps:,} steps")
    inputs = {node.name: evidence.series[node.name] for node in blueprint.of_kind("input")}
    numbers = network.tables_given(inputs)
    problem = Problem.pose(blueprint, evidence.steps, numbers, network.parameters.batch(), evidence.series)
    seen, offset = dict(problem.seen), problem.offset
    for name, likelihoods in evidence.soft.items():
        peaks = likelihoods.max(1, keepdims=True)
        seen[name], offset = seen[name] * likelihoods / peaks, offset + np.log(peaks).sum((0, 1))
    return replace(problem, seen=seen, offset=offset) if evidence.soft else problem


def in_chunks(solve: Callable[[Problem], Beliefs], problem: Problem, scheme: Scheme) -> Beliefs:
    cases = problem.cases
    cells = 1 if cases == 1 and scheme.is_exact else scheme.cells(problem)
    if (size := max(1, CELLS_A_CHUNK // cells)) >= cases:
        return solve(problem)

    def solve_from(start: int) -> Beliefs:
        count = min(size, cases - start)
        beliefs = replace(solve(problem.select(slice(start, start + count))), messages=None)
        return jax.tree.map(lambda array: np.broadcast_to(array, (*array.shape[:-1], count)), beliefs)

    at_once = MOST_NUMBERS // (size * cells)
    chunks = list(on_all_cores(solve_from, range(0, cases, size), "solving cases", at_once))
    return jax.tree.map(lambda *parts: np.concatenate(parts, axis=-1), *chunks)


def impossible(problem: Problem) -> Bool[Array, " #case"]:
    """Cases whose evidence has probability 0, which an approximation would answer regardless."""
    positive = all(table.min() > 0 for table in problem.tables.values())
    if positive and all(logs.min() > -np.inf for logs in problem.signals.values()):
        return np.zeros(1, bool)
    try:
        return in_chunks(Exact().solve, problem, Exact()).log_evidence == -np.inf
    except TooLargeError:
        # Propagating the zeros finds most contradictions, and never reports a false one.
        return in_chunks(Loopy(iterations=10).solve, problem, Loopy()).log_evidence == -np.inf


def refuse_impossible(flags: Bool[Array, " #case"], network: Network, evidence: Evidence) -> None:
    if not flags.any():
        return
    case, blueprint = int(np.argmax(flags)), network.blueprint
    stated = [
        f"{blueprint.label((name, step))}={blueprint[name].states[value] if name in blueprint.sizes else value}"
        for name, series in evidence.series.items()
        for step, value in enumerate(series[:, case % series.shape[1]].tolist())
        if (value >= 0 if name in blueprint.sizes else not np.isnan(value))
    ]
    stated += [f"the soft evidence on {name}" for name, own in evidence.soft.items() if (own[..., case] == 0).any()]
    shown = ", ".join(stated[:MOST_VALUES_SHOWN]) + (", ..." if len(stated) > MOST_VALUES_SHOWN else "")
    others = f" So is that in {flags.sum() - 1} more rows." if flags.sum() > 1 else ""
    raise ModelError(
        f"The evidence{evidence.row(case)} is impossible: the model gives probability 0 to {shown}.{others}"
    )


@float64
def infer_network(network: Network, evidence: Evidence, scheme: Scheme, filtered: bool = False) -> NetworkPosterior:
    problem, scheme = pose(network, evidence), scheme.at(network.parameters.batch())
    blueprint = problem.blueprint
    if not blueprint.sizes:
        raise ModelError("The network has no discrete node to infer.")
    if not scheme.is_exact:
        refuse_impossible(impossible(problem), network, evidence)
    families = tuple(key for key, _, _ in blueprint.rules("signal", "utility"))
    direction = scheme.filter if filtered else scheme.solve
    beliefs = in_chunks(lambda part: direction(part, families), problem, scheme)
    ruled_out = beliefs.log_evidence == -np.inf
    if "ess" in beliefs.diagnostics and ruled_out.any():
        raise ModelError(
            f"No sample agreed with the evidence{evidence.row(int(np.argmax(ruled_out)))}. "
            "Ask for more samples, or use the method 'exact' or 'loopy'."
        )
    refuse_impossible(ruled_out, network, evidence)
    if not scheme.is_exact and any(np.isnan(np.asarray(marginal)).any() for marginal in beliefs.marginals.values()):
        raise ModelError(f"The scheme '{scheme.name}' gave weights that are negative, NaN, or all 0.")
    beliefs = replace(beliefs, log_evidence=beliefs.log_evidence + problem.offset)
    return NetworkPosterior(scheme.name, blueprint, network.parameters, evidence, beliefs, filtered)
