"""How far each method's posterior lies from the exact one."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import rel_entr

from graphs.comparison.drawn_evidence import drawn_evidence
from graphs.core.arrays import Array
from graphs.core.display import drawing
from graphs.core.errors import ModelError, UnsettledError, check_count
from graphs.inference.distributions import Continuous
from graphs.inference.infer import infer, schemes
from graphs.inference.methods import choose, is_method
from graphs.inference.posterior import Posterior

SMALLEST_PROBABILITY = 1e-12
"""Keeps the divergence finite when a sampler never visits a rare state."""
NO_SURPRISE = 1e-9
STRONGER: dict[str, dict[str, Any]] = {
    "nuts": {"draws": 5000},
    "particles": {"particles": 100_000},
    "importance": {"samples": 1_000_000},
}
"""The settings of the reference where there is no exact answer."""


class Comparison(pd.DataFrame):
    """One row a method. `by_node` has the errors of each node, and `reference` names what they are against."""

    _metadata: ClassVar[list[str]] = ["by_node", "reference", "notes"]
    by_node: pd.DataFrame
    reference: str
    notes: list[str]

    def draw(self, path: str | Path | None = None) -> Any:
        return drawing("draw_comparison")(self, path)


def distance(reference: Any, other: Any) -> tuple[Array, Array]:
    """For each row, the largest error in a probability and the divergence KL(reference ‖ other).

    For a continuous node these are the largest error in the distribution function at the reference's deciles, and
    the divergence between Gaussians with the same moments.
    """
    if isinstance(reference, Continuous):
        points = [reference.invert(p) for p in np.arange(1, 10) / 10]
        error = np.max([abs(reference.cdf(point) - other.cdf(point)) for point in points], axis=0)
        (mean, variance), (other_mean, other_variance) = reference.moments(), other.moments()
        floor = SMALLEST_PROBABILITY * (variance + other_variance + (mean - other_mean) ** 2) + 1e-24 * (1 + mean**2)
        ratio = (variance + floor) / (other_variance + floor)
        return error, (ratio - np.log(ratio) - 1 + (mean - other_mean) ** 2 / (other_variance + floor)) / 2
    return state_errors(np.atleast_2d(reference), np.atleast_2d(other))


def state_errors(p: Array, q: Array) -> tuple[Array, Array]:
    """The largest error and the divergence KL(p ‖ q), with the states on the last axis."""
    return np.abs(np.asarray(p - q)).max(-1), rel_entr(p, np.maximum(q, np.minimum(p, SMALLEST_PROBABILITY))).sum(
        -1
    ).clip(0)


def errors_by_node(reference: Posterior, other: Posterior) -> pd.DataFrame:
    """Over the rows in which a node is unobserved; `rows` counts them."""
    found = {}
    for name in (name for name in reference.compared if name in other):
        hidden = reference.hidden(name)
        if hidden.any():
            error, divergence = distance(reference[name], other[name])
            found[name] = error[hidden].max(), divergence[hidden].mean(), hidden.sum()
    return pd.DataFrame.from_dict(found, "index", columns=["max_error", "mean_kl", "rows"]).rename_axis("node")


def summary(reference: Posterior, posterior: Posterior, errors: pd.DataFrame, seconds: float) -> dict[str, Any]:
    found, exact = posterior.log_evidence, reference.log_evidence
    return {
        "max_error": errors["max_error"].max() if len(errors) else np.nan,
        "mean_kl": np.average(errors["mean_kl"], weights=errors["rows"]) if len(errors) else np.nan,
        "log_evidence_error": np.nan if found is None or exact is None else np.max(abs(found - exact)),
        "seconds": seconds,
        "converged": None if posterior.converged is None else bool(np.all(posterior.converged)),
        "ess": np.nan if posterior.ess is None else np.min(posterior.ess),
    }


def labelled(methods: Any, as_scheme: Callable[[Any], Any]) -> dict[str, Any]:
    """Schemes by the names under which they are reported. One that is passed with settings shows them."""
    listed = [methods] if isinstance(methods, str) or is_method(methods) else list(methods)
    if not listed:
        raise ModelError("Name at least one method to compare.")
    schemes = [(method, as_scheme(method)) for method in listed]
    return {own.name if isinstance(method, str | type) else own.label: own for method, own in schemes}


def reference_for(
    model: Any, evidence: Any, suitable: Iterable[str], seed: int, **options: Any
) -> tuple[str, Posterior, list[str]]:
    """The exact posterior, or where that is refused a long run of a sampler; with its name, and the refusal."""
    first, *others = [name for name in ("exact", *STRONGER) if name in suitable]

    def run(method: str) -> tuple[str, Posterior]:
        settings = STRONGER.get(method, {})
        name = method + "".join(f" with {count:,} {setting}" for setting, count in settings.items())
        return name, infer(model, evidence, method, seed=seed + 1, **settings, **options)

    try:
        return *run(first), []
    except UnsettledError as error:
        return *run(others[0]), [str(error)]


def compare(
    model: Any, evidence: Any = None, methods: Sequence[Any] | None = None, *, seed: int | None = None, **options: Any
) -> Comparison:
    """Run each method on the same evidence and measure it against the exact posterior, or else a long sampler run.

    Args:
        model: A graph, an agent, a model of the zoo, or a NumPyro function.
        evidence: As `infer` takes it. Without any, the model's own example serves, or else some is drawn from it.
        methods: Names or schemes. By default all that suit but `circular`, which is a hypothesis and no approximation.
        seed: Of the samplers, and of any evidence that is drawn.
        options: Such as `filtered`, for `infer`.
    """
    notes: list[str] = []
    evidence = getattr(model, "example", None) if evidence is None else evidence
    if evidence is None or (isinstance(evidence, Mapping) and not evidence):
        schemes(model)  # refuses what is no model
        evidence, notes = drawn_evidence(model, seed or 0, options.get("steps"))
    suitable = schemes(model, evidence)
    usual = [name for name in suitable if name != "circular" or getattr(model, "usual_method", None) == name]
    chosen = labelled(usual if methods is None else methods, lambda method: choose(suitable, method, seed))
    reference_name, reference, refusals = reference_for(model, evidence, suitable, seed or 0, **options)
    if refusals and methods is None:
        del chosen["exact"]
    if reference.log_evidence is not None and (abs(np.asarray(reference.log_evidence)) < NO_SURPRISE).all():
        notes.append("Nothing uncertain was observed, so these errors are only those of the prior.")
    rows, by_node, notes = {}, {}, [*notes, *refusals, *reference.warnings]
    for label, scheme in chosen.items():
        try:
            infer(model, evidence.head(1) if isinstance(evidence, pd.DataFrame) else evidence, scheme, **options)
            start = time.perf_counter()
            posterior = infer(model, evidence, scheme, **options)
            seconds = time.perf_counter() - start
        except ModelError as error:
            if methods is not None:
                raise
            notes.append(f"'{label}' was left out. {error}")
            continue
        by_node[label] = errors_by_node(reference, posterior)
        rows[label] = summary(reference, posterior, by_node[label], seconds)
        notes += posterior.warnings
    table = Comparison(pd.DataFrame.from_dict(rows, "index").rename_axis("method"))
    table.by_node = pd.concat(by_node, names=["method"]).drop(columns="rows")
    table.reference, table.notes = reference_name, list(dict.fromkeys(notes))
    return table


def convergence(
    model: Any, evidence: Any = None, counts: Sequence[int] = (100, 1000, 10_000), repeats: int = 20, *, seed: int = 0
) -> pd.Series:
    """By number of particles, the root mean square error of the filter's posterior means against exact."""
    evidence = getattr(model, "example", None) if evidence is None else evidence

    reference = infer(model, evidence, filtered=True)

    def means(posterior: Posterior) -> Array:
        beliefs = (posterior[name] for name in reference.compared)
        return np.concatenate([np.ravel(own.mean if isinstance(own, Continuous) else own) for own in beliefs])

    def squared_error(count: int, own_seed: int) -> float:
        posterior = infer(model, evidence, "particles", filtered=True, particles=count, seed=own_seed)
        return float(np.mean((means(posterior) - exact) ** 2))

    exact, seeds = means(reference), range(seed * repeats, (seed + 1) * check_count("repeats", repeats, 10_000))
    errors = {count: np.mean([squared_error(count, own) for own in seeds]) ** 0.5 for count in counts}
    return pd.Series(errors, name="rmse").rename_axis("particles")
