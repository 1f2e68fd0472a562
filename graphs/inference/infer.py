"""One entry point for inference on every kind of model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from graphs.declare.network import as_network
from graphs.inference.evidence import read_evidence
from graphs.inference.methods import NETWORK_SCHEMES, choose
from graphs.inference.networks import infer_network
from graphs.inference.posterior import Posterior


def schemes(model: Any) -> Mapping[str, Any]:
    """The methods that suit a model, with the model's own settings where it has them."""
    return NETWORK_SCHEMES | dict(getattr(model, "schemes", {}))


def infer(
    model: Any,
    evidence: Any = None,
    method: Any = "exact",
    *,
    seed: int = 0,
    steps: int | None = None,
    filtered: bool = False,
    **settings: Any,
) -> Posterior:
    """The posterior over every node.

    `evidence` maps nodes to states, or is a DataFrame with one case a row and empty cells for the unobserved.
    A node that repeats takes a list, or one entry a step named as `mood[0]`. With `filtered`, the belief at each
    step uses only the evidence up to it. Further arguments are settings of the method, such as `samples`.
    """
    scheme = choose(schemes(model), method, seed, **settings)
    network = as_network(model)
    return infer_network(network, read_evidence(network, evidence, steps), scheme, filtered)
