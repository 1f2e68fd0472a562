"""Agents from and to the arrays that SPM and pymdp use: A, B, C, D, E, their counts a, b, d, e, and policies V."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from graphs.agents.active_inference.mind import ActiveInference
from graphs.agents.agent import Agent
from graphs.core.arrays import Array, normalise
from graphs.core.errors import ModelError
from graphs.declare.learning import Counts
from graphs.declare.network import Network
from graphs.declare.nodes import first, previous
from graphs.declare.parameters import Parameter, Reader
from graphs.inference.discrete.marginal import Marginal

Arrays = Sequence[Array] | None


def as_table(letter: str, array: Float[Array, " state *parents"]) -> Float[np.ndarray, "*parents state"]:
    """SPM's axes, with the node's states first, as ours: normalised, and with the states last."""
    return np.moveaxis(np.asarray(array if letter == "C" else normalise(array)), 0, -1)


def from_arrays(
    *,
    V: Int[Array, "policy move factor"],
    A: Arrays = None,
    B: Arrays = None,
    C: Arrays = None,
    D: Arrays = None,
    E: Float[Array, " policy"] | None = None,
    a: Arrays = None,
    b: Arrays = None,
    d: Arrays = None,
    e: Float[Array, " policy"] | None = None,
    alpha: float = 512.0,
    beta: float = 1.0,
    eta: float = 1.0,
    zeta: float = 3.0,
    tau: float = 4,
    erp: float = 4,
    factors: Mapping[str, Sequence[Hashable]] | None = None,
    outcomes: Mapping[str, Sequence[Hashable]] | None = None,
) -> Agent:
    """An active-inference agent from SPM's arrays, numbered from 0.

    `V` is (policy, move, factor); `A[g]` is (outcome, states...); `B[f]` is (next, previous, control); `C[g]` is
    (outcome) or (outcome, step). Where counts are given the agent uses and updates them, and the capital array only
    drives the world. Each capital array becomes a parameter, `A1`, `A2` and so on, so that it can change by trial.
    """
    A, B, plans = A or a, B or b, np.asarray(V, dtype=int)
    if not A or not B:
        raise ModelError("An agent needs likelihoods (A or a) and transitions (B or b).")
    if plans.ndim != 3 or plans.shape[2] != len(B) or not plans.size:
        raise ModelError(f"V must have the axes (policy, move, factor) with {len(B)} factors, not shape {plans.shape}.")
    steps, sizes = plans.shape[1] + 1, [len(own) for own in B]
    D, C = D or [np.ones(size) for size in sizes], C or [np.zeros(len(own)) for own in A]
    for letter, given, model in (("C", C, A), ("D", D, B), ("a", a, A), ("b", b, B), ("d", d, B)):
        if given is not None and len(given) != len(model):
            raise ModelError(f"{letter} must hold {len(model)} arrays, not {len(given)}.")
    factors = factors or {f"state{f + 1}": range(1, size + 1) for f, size in enumerate(sizes)}
    outcomes = outcomes or {f"outcome{g + 1}": range(1, len(own) + 1) for g, own in enumerate(A)}
    controls = {f"{name}_control": np.shape(own)[-1] for name, own in zip(factors, B, strict=True)}
    arrays = {"A": A, "B": B, "D": D, "C": [np.reshape(own, (len(own), -1)) for own in C]}
    parameters = {
        f"{letter}{index + 1}": Parameter(as_table(letter, _checked(f"{letter}{index + 1}", own)))
        for letter, listed in arrays.items()
        for index, own in enumerate(listed)
    }

    def network(name: str, counts: Mapping[str, Arrays], **more: Parameter) -> Network:
        net = Network(name, steps=steps, **parameters, **more)

        def rule(letter: str, index: int) -> dict[str, Any]:
            listed = counts.get(letter.lower())
            if listed is None:
                return {"table": lambda p: getattr(p, f"{letter}{index + 1}")}
            own = _checked(f"{letter.lower()}{index + 1}", listed[index])
            return {
                "table": as_table(letter, own),
                "learning": Counts(own.sum(0), rate=1.0 if letter == "D" else lambda p: p.eta),
            }

        for control, size in controls.items():
            net.decision(control, range(1, size + 1))
        for f, (factor, states) in enumerate(factors.items()):
            parents = [previous(factor), previous(f"{factor}_control")]
            net.chance(factor, states, parents=parents, first=first(**rule("D", f)), **rule("B", f))
        for g, (outcome, states) in enumerate(outcomes.items()):
            net.chance(outcome, states, parents=list(factors), observed=True, **rule("A", g))
        return net

    beliefs = network(
        "beliefs",
        {"a": a, "b": b, "d": d},
        alpha=Parameter(alpha, (0, np.inf), "action precision", "α"),
        beta=Parameter(beta, (1e-12, np.inf), "inverse of the expected policy precision", "β"),
        eta=Parameter(eta, (0, np.inf), "learning rate", "η"),
        zeta=Parameter(min(zeta, 1e300), (0, np.inf), "Occam window for policies", "ζ"),
        E=Parameter(np.ones(len(plans)) if E is None else np.ravel(E), (0, np.inf), "policy prior"),
    )
    for g, (outcome, own) in enumerate(zip(outcomes, arrays["C"], strict=True)):
        if 1 < own.shape[1] < steps:
            raise ModelError(f"C{g + 1} must have one column, or one for each of the {steps} steps.")
        timed = own.shape[1] > 1
        if timed and "step" not in beliefs.blueprint.nodes:
            beliefs.input("step", range(steps))

        def preference(p: Reader, name: str = f"C{g + 1}", timed: bool = timed) -> Array:
            return jnp.asarray(getattr(p, name))[jnp.asarray(p.step, int) if timed else 0]

        beliefs.utility(f"{outcome}_preference", preference, parents=[outcome, *["step"] * timed])
    mind = ActiveInference(
        {str(k + 1): dict(zip(controls, (plan.T + 1).tolist(), strict=True)) for k, plan in enumerate(plans)},
        action_precision=lambda p: p.alpha,
        policy_precision=lambda p: 1 / p.beta,
        occam_window=lambda p: p.zeta,
        policy_prior=(lambda p: p.E) if e is None else _checked("e", np.ravel(e)),
        habits=None if e is None else Counts(float(np.sum(e)), rate=lambda p: p.eta),
        scheme=Marginal(tau=4 if tau == 4 else tau, erp=4 if erp == 4 else erp),
    )
    return Agent(network("world", {}), beliefs, mind)


def _checked(name: str, array: Array) -> np.ndarray:
    numbers = np.asarray(array, dtype=float)
    if not np.isfinite(numbers).all() or (name[0] != "C" and (numbers < 0).any()):
        raise ModelError(f"{name} holds NaN, infinity or a negative number.")
    return numbers
