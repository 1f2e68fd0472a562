"""Evidence such as a model would meet, drawn from the model itself."""

from typing import Any

import jax
import numpy as np

from graphs.agents.sample import sample
from graphs.core.arrays import float64, to_numpy
from graphs.core.errors import listing
from graphs.declare.cpds import DiscreteBayesianNetwork
from graphs.declare.network import Network, as_network, believed
from graphs.inference.discrete.factor_graph import parent_names
from graphs.inference.evidence import locate

CASES, STEPS = 20, 6
SERIES, SERIES_STEPS = 3, 20


def of_network(network: Network, seed: int, steps: int | None) -> tuple[Any, str]:
    """Of what an agent would see, or else of the nodes that have parents and no children."""
    blueprint, parents = network.blueprint, parent_names(network.blueprint)
    leaves = [node for node in blueprint.of_kind("chance", "signal") if node.name not in parents and node.rule.parents]
    watched = [name for name in blueprint.watched if blueprint[name].kind != "input"]
    if not (names := watched or [node.name for node in leaves]):
        return None, ""
    names += [node.name for node in blueprint.of_kind("decision")]
    cases = sample(network, CASES, seed=seed, steps=steps or (None if blueprint.trial_steps else STEPS))
    shown = [column for column in cases if locate(blueprint, column)[0].name in names]
    return cases[shown], f"{CASES} cases of {listing(names)}"


@float64
def of_state_space(model: Any, seed: int, steps: int) -> tuple[Any, str]:
    dynamics = model.dynamics
    p = dynamics.reader(model.parameters.batch())

    def advance(state: dict[str, Any], key: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        trace = dynamics.run(p, state, key, {})
        after = {name: jax.numpy.asarray(trace[name]["value"], own.dtype) for name, own in state.items()}
        return after, {name: trace[name]["value"] for name in dynamics.observed}

    def series(keys: Any) -> dict[str, Any]:
        first = {name: jax.numpy.asarray(own["value"]) for name, own in dynamics.run(p, None, keys[0], {}).items()}
        return jax.lax.scan(advance, first, keys[1:])[1]

    keys = np.random.default_rng(seed).integers(2**32, size=(SERIES, steps + 1, 2), dtype=np.uint32)
    return to_numpy(
        jax.jit(jax.vmap(series))(keys)
    ), f"{SERIES} series of {steps} steps of {listing(dynamics.observed)}"


@float64
def of_program(function: Any, seed: int) -> tuple[Any, str]:
    """Of the sites that have parents and no children, unless it observes something already."""
    from numpyro.infer.inspect import get_model_relations

    from graphs.inference.continuous.program import Program

    program = Program(function, {})
    if any(site.observed for site in program.sites.values()):
        return None, ""
    parents = get_model_relations(program.model)["sample_sample"]
    sampled = {name: parents[name] for name in program.latent}
    leaves = [name for name, own in sampled.items() if own and not any(name in others for others in parents.values())]
    trace = program.trace(program.model, seed)
    return {name: np.asarray(trace[name]["value"]) for name in leaves}, f"one case of {listing(leaves)}" * bool(leaves)


def drawn_evidence(model: Any, seed: int, steps: int | None) -> tuple[Any, list[str]]:
    """With the note that says so."""
    target = believed(model)
    if isinstance(target, DiscreteBayesianNetwork):
        evidence, what = of_network(as_network(target), seed, steps)
    elif hasattr(target, "dynamics"):
        evidence, what = of_state_space(target, seed, steps or SERIES_STEPS)
    else:
        evidence, what = of_program(target, seed)
    return evidence, [f"No evidence was given, so {what} came from the model itself."] * bool(what)
