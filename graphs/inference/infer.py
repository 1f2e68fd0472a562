"""One entry point for inference on every kind of model."""

from collections.abc import Mapping
from typing import Any

from graphs.core.errors import ModelError
from graphs.declare.cpds import DiscreteBayesianNetwork
from graphs.declare.network import Network, as_network, believed
from graphs.inference.discrete.networks import infer_network
from graphs.inference.evidence import read_evidence
from graphs.inference.methods import NETWORK_SCHEMES, choose, network_schemes
from graphs.inference.posterior import Posterior


def schemes(model: Any, evidence: Any = None) -> Mapping[str, Any]:
    """The methods that suit a model, the most trustworthy first, with the model's own settings where it has them."""
    target = believed(model)
    if isinstance(target, DiscreteBayesianNetwork):
        suitable = network_schemes(target.blueprint) if isinstance(target, Network) else NETWORK_SCHEMES
        return suitable | dict(getattr(model, "schemes", {}))
    # NumPyro is imported only for models that need it.
    from graphs.declare.programs import StateSpace
    from graphs.inference.continuous import program, state_space, static_programs

    if isinstance(target, StateSpace):
        own = getattr(model, "schemes", {})
        return state_space.filters(target.dynamics) | {name: own[name] for name in own if name != "exact"}
    if program.is_program(target):
        first = evidence.head(1) if hasattr(evidence, "head") else evidence
        return static_programs.suitable(program.programs(target, first)[0])
    raise ModelError(
        f"Expected a network, an agent, a state-space model or a NumPyro function, not {type(target).__name__}."
    )


def infer(
    model: Any,
    evidence: Any = None,
    method: Any = "exact",
    *,
    seed: int | None = None,
    steps: int | None = None,
    filtered: bool | None = None,
    **settings: Any,
) -> Posterior:
    """The posterior over every node.

    `evidence` maps nodes to states, or is a DataFrame with one case a row and empty cells for the unobserved.
    In place of a state, a mapping from each state to its likelihood is soft evidence.
    A node that repeats takes a list, or one entry a step named as `mood[0]`. With `filtered`, the belief at each
    step uses only the evidence up to it; that is the default for a state-space model, and not for a network.
    Further arguments are settings of the method, such as `samples`.
    """
    scheme, target = choose(schemes(model, evidence), method, seed, **settings), believed(model)
    if isinstance(target, DiscreteBayesianNetwork):
        network = as_network(target)
        return infer_network(network, read_evidence(network, evidence, steps), scheme, bool(filtered))
    from graphs.inference.continuous import program, state_space, static_programs

    if program.is_program(target):
        return static_programs.infer_program(target, evidence, scheme)
    return state_space.infer_state_space(target, evidence, scheme, steps, filtered is not False)
