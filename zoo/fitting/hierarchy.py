"""Fits everyone together, with groups, covariates and a within-person condition inside the model."""

import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp

from graphs.core.arrays import float64
from graphs.core.errors import ModelError, check_count
from graphs.core.limits import check_memory
from graphs.core.threads import on_all_cores, one_blas_thread
from zoo.data.data import Data
from zoo.fitting import psis
from zoo.fitting.estimates import DRAWS_KEPT, PersonFit, responders
from zoo.fitting.fit import Fit, prior_settings
from zoo.fitting.importance import normalised, quantiles, resampled
from zoo.fitting.likelihood import Likelihood
from zoo.fitting.marginal import Person, Populations, drawn_places, pooled
from zoo.fitting.mixed_model import EFFECT_SD, SPREAD_SD
from zoo.fitting.population import LEEWAY, Hierarchy
from zoo.fitting.posterior import INTERVAL, Evaluator, summary
from zoo.fitting.study_design import Contrast, StudyDesign, Units, units_of
from zoo.simulation.cluster import connected
from zoo.tasks.spec import ModelSpec

ENOUGH_DRAWS, ENOUGH_FOR_QUICK = 400, 100
PILOT_PEOPLE, LEAST_STRIDE, PILOT_ERROR = 48, 6, 3.0
FAR_OUT = 3 * max(EFFECT_SD, SPREAD_SD)
BETWEEN, WITHIN, RELIABILITY = "SD between people", "SD between sessions", "retest reliability"


@dataclass(repr=False)
class GroupFit(Fit):
    """`estimates` holds each person's posterior medians, in each condition.

    Attributes:
        group: One row for each parameter and term, on the unbounded scale.
        results: The same on each parameter's own scale: every group's typical value, and every difference.
        diagnosis: How far to trust the fit, in plain words.
        draws: Equally weighted draws, in ArviZ's layout.
        evidence: For each person, the log probability of their responses under the fitted population, and when they
            are left out of it.
    """

    group: pd.DataFrame = field(default_factory=pd.DataFrame)
    results: pd.DataFrame = field(default_factory=pd.DataFrame)
    diagnosis: list[str] = field(default_factory=list)
    draws: xr.DataTree = field(default_factory=xr.DataTree)
    evidence: pd.DataFrame = field(default_factory=pd.DataFrame)

    def save(self, folder: str | os.PathLike[str], *, replace: bool = False) -> None:
        """Write what `Fit.save` does, with `group.csv`, `results.csv` and `posterior.nc`."""
        from zoo.fitting.report import Together, save_fit

        save_fit(self, folder, replace, Together(self.group, self.results, self.diagnosis, self.draws))

    def to_arviz(self) -> Any:
        """The draws as ArviZ's own object. The log likelihood has one entry a person, who is integrated out."""
        import arviz

        return arviz.from_datatree(self.draws) if arviz.__version__.startswith("0.") else self.draws

    def loo(self) -> pd.DataFrame:
        """Leave-one-out with one person as its unit."""
        return self.evidence[["loo", "pareto_k"]]

    def __repr__(self) -> str:
        notes = dict.fromkeys([*self.diagnosis, *self.warnings])
        return "\n".join([self.results.drop(columns="meaning").to_string(), *notes])


def described(hierarchy: Hierarchy, rows: Mapping[tuple[str, str], tuple[str, np.ndarray]]) -> pd.DataFrame:
    """From each row's meaning and its value in every draw."""
    weights, values = hierarchy.weights, np.column_stack([draws for _, draws in rows.values()])
    mean = weights @ values
    low, _, high = np.array([quantiles(column, weights, INTERVAL) for column in values.T]).T
    is_signed = [meaning.startswith(("difference", "slope", "interaction")) for meaning, _ in rows.values()]
    columns = {
        "estimate": mean,
        "sd": np.sqrt(weights @ (values - mean) ** 2),
        "low": low,
        "high": high,
        "p_positive": np.where(is_signed, (weights @ (values > 0)).round(4), np.nan),
        "ess": hierarchy.effective_draws(values),
        "meaning": [meaning for meaning, _ in rows.values()],
    }
    return pd.DataFrame(columns, pd.MultiIndex.from_tuples(rows, names=["parameter", "term"]))


def cell_means(design: StudyDesign, contrast: Contrast, effects: np.ndarray) -> np.ndarray:
    """(..., cell), from (..., term) effects."""
    return effects @ np.vstack([design.matrix(cell) for cell in contrast.cells]).T


def tables(hierarchy: Hierarchy, design: StudyDesign) -> tuple[pd.DataFrame, pd.DataFrame]:
    """On the unbounded scale, and on each parameter's own."""
    populations, unbounded, natural, typical = hierarchy.populations, {}, {}, {}
    for place, axis in enumerate(hierarchy.space.axes):
        effects, between, within = (array[..., place] for array in populations)
        for contrast in design.effects():
            draws = cell_means(design, contrast, effects) @ contrast.weights
            unbounded[axis.name, contrast.name] = contrast.meaning, draws
            # A difference that is averaged over other factors leads from the reference to no one cell.
            if contrast.name == "mean" or not (
                design.interactions and len(design.factors) + len(design.covariates) > 1
            ):
                shifted = effects[:, 0] + (draws if contrast.name != "mean" else 0)
                typical[axis.name, contrast.name] = axis.value(np.array(hierarchy.weights @ shifted)).item()
        for contrast in design.results():
            draws = np.asarray(axis.value(cell_means(design, contrast, effects).clip(-500, 500))) @ contrast.weights
            natural[axis.name, contrast.name] = contrast.meaning, draws
        unbounded[axis.name, BETWEEN] = "spread of people's own means", between
        if hierarchy.coordinates.has_sessions:
            reliability = "share of the variance that is between people", between**2 / (between**2 + within**2)
            unbounded[axis.name, WITHIN] = "spread of a person's sessions, beside the condition's effect", within
            unbounded[axis.name, RELIABILITY] = natural[axis.name, RELIABILITY] = reliability
    group = described(hierarchy, unbounded)
    group.insert(5, "typical", pd.Series(typical))
    return group, described(hierarchy, natural)


def evidence_table(hierarchy: Hierarchy, units: Units) -> pd.DataFrame:
    is_used = np.isfinite(hierarchy.log_weights)
    marginals, log_weights = hierarchy.marginals[:, is_used], hierarchy.log_weights[is_used]
    loo, shapes = zip(
        *(psis.loo(part, log_weights) for part in np.array_split(marginals, 1 + len(marginals) // 64)), strict=True
    )
    columns = {
        "log_evidence": logsumexp(marginals + log_weights, axis=1) - logsumexp(log_weights),
        "loo": np.concatenate(loo),
        "pareto_k": np.concatenate(shapes),
    }
    return pd.DataFrame(columns, units.data.subjects[[own[0] for own in units.people]])


def diagnosis(hierarchy: Hierarchy, group: pd.DataFrame, enough: int) -> tuple[list[str], list[str]]:
    """What is well, and what is not."""
    ess, shape = group["ess"].min(), psis.pareto_shape(hierarchy.log_weights)
    parameter, term = group["ess"].idxmin()
    uncovered = hierarchy.uncovered(hierarchy.guiding(), LEEWAY).sum()
    checks = (
        (
            ess >= enough,
            f"Each group-level quantity has at least {ess:.0f} effective draws.",
            f"'{term}' of {parameter} has only {ess:.0f} effective draws, and {enough} are needed, so do not rely on "
            "the intervals. Fix a parameter that the data say little about.",
        ),
        (
            not uncovered,
            "Every person's points cover their posterior.",
            f"The points of {uncovered} people cover their posterior too thinly, so the errors may be understated.",
        ),
        (
            shape < psis.UNRELIABLE_SHAPE,
            f"The importance weights are stable (Pareto k {shape:.2f}).",
            f"The importance weights have a heavy tail (Pareto k {shape:.2f}), so part of the posterior may be missed. "
            "Ask for more draws.",
        ),
    )
    return [good for passed, good, _ in checks if passed], [bad for passed, _, bad in checks if not passed]


def conflicts(group: pd.DataFrame) -> list[str]:
    """The effects and SDs that lie far out in their priors."""
    is_scaled = group["meaning"].str.startswith(("difference", "slope", "interaction", "spread"))
    return [
        f"'{term}' of {parameter} is far out in its prior, which pulls it towards 0. If the parameter has no bounds, "
        "give it a wider prior."
        for parameter, term in group.index[is_scaled & (abs(group["estimate"]) > FAR_OUT)]
    ]


def person_draws(person: Person, populations: Populations) -> tuple[np.ndarray, np.ndarray]:
    """A (session, draw, parameter) draw for each population, and the weights of the bank's points over them all."""
    places, total = [], np.zeros(len(person.bank))
    for weights in person.weights(populations):
        total += pooled(weights)
        places.append(drawn_places(person.bank.rng, weights))
    return person.by_session(person.bank.points[np.concatenate(places)]), total / total.sum()


def as_tree(hierarchy: Hierarchy, units: Units, places: np.ndarray, points: np.ndarray, keys: list[str]) -> xr.DataTree:
    """One chain, since importance sampling has none. `points` is (unit, draw, parameter)."""
    space, populations, along = hierarchy.space, hierarchy.populations.taken(places), ("chain", "draw")
    labels = units.labels[keys].iloc[np.concatenate(units.people)].astype(str)
    steps = {"chain": [0], "draw": np.arange(len(places))}
    posterior: dict[str, Any] = {n: ((*along, "subject"), own[None]) for n, own in space.values(points.T).items()}
    by_parameter = np.moveaxis(populations.effects, 2, 0)
    effects = [cell_means(units.design, term, by_parameter) @ term.weights for term in units.design.effects()]
    posterior["effect"] = (*along, "term", "parameter"), np.transpose(effects, (2, 0, 1))[None]
    posterior["spread"] = (*along, "parameter"), populations.between[None]
    if hierarchy.coordinates.has_sessions:
        posterior["session_spread"] = (*along, "parameter"), populations.within[None]
    axes = {
        "subject": labels.agg(" ".join, axis=1).to_list(),
        "term": [contrast.name for contrast in units.design.effects()],
        "parameter": space.names,
    }
    people = [str(units.data.subjects[own[0]]) for own in units.people]
    logs = {"responses": ((*along, "person"), hierarchy.marginals[:, places].T[None])}
    return xr.DataTree.from_dict(
        {
            "posterior": xr.Dataset(posterior, steps | axes),
            "log_likelihood": xr.Dataset(logs, steps | {"person": people}),
        }
    )


@one_blas_thread()
def sampled(
    model: ModelSpec,
    units: Units,
    enough: int,
    starts: int,
    seed: int,
    method: Any,
    priors: Any,
    cluster: Any,
    evidence_within: float = 0.0,
) -> Hierarchy:
    likelihood = Likelihood(model, units.data, method, priors=priors)
    if not len(likelihood.space):
        raise ModelError("A hierarchical fit needs at least one free parameter.")
    with connected(cluster) as client:
        evaluate, typical = Evaluator(model, likelihood, client), None
        if evidence_within and (stride := len(units.people) // PILOT_PEOPLE) >= LEAST_STRIDE:
            # Nobody's posterior under the priors is needed, so a pilot says where most people's points should start.
            pilot = Hierarchy(evaluate, units._replace(people=units.people[::stride]), starts, seed)
            pilot.run(ENOUGH_FOR_QUICK, PILOT_ERROR)
            typical = pilot.typical
        hierarchy = Hierarchy(evaluate, units, starts, seed, typical)
        hierarchy.run(enough, evidence_within)
    return hierarchy


@float64
@one_blas_thread()
def fit_group(
    model: ModelSpec,
    data: Data,
    *,
    groups: Sequence[str] = (),
    covariates: Sequence[str] = (),
    condition: str | None = None,
    reference: Mapping[str, Hashable] | None = None,
    interactions: bool = True,
    quick: bool = False,
    priors: Mapping[str, Any] | None = None,
    draws: int | None = None,
    starts: int = 8,
    seed: int = 0,
    method: Any = None,
    cluster: Any = None,
) -> GroupFit:
    """Fit people and their population together.

    Args:
        model: The model, at the values of the parameters that are not fitted.
        data: The data, read with these columns.
        groups: Columns that divide people.
        covariates: Columns with a number for each person. A slope is for one SD.
        condition: The column that names each of a person's sessions.
        reference: For a group or the condition, the level that the others are compared with.
        interactions: Whether groups, the condition and each covariate interact.
        quick: Stop at 100 effective draws in place of 400.
        priors: For the mean of the reference, by parameter.
        draws: The effective draws to reach, if not those.
        starts: Each stands for 32 first points of a person.
        seed: Of the random numbers.
        method: The inference method that the model's mind uses.
        cluster: `local`, a Dask scheduler's address, or a Dask client.
    """
    usual = ENOUGH_FOR_QUICK if quick else ENOUGH_DRAWS
    enough = usual if draws is None else check_count("draws", draws, 10_000, least=10)
    responders(data)
    model = model.with_method(method)
    units = units_of(data, groups, covariates, condition, reference, interactions)
    if len(units.people) < 2:
        raise ModelError("A hierarchical fit needs at least two people with responses.")
    kept = max(2 * enough, DRAWS_KEPT)
    check_memory(3 * kept * len(units.data) * len(model.free_parameters), "These draws")
    hierarchy = sampled(model, units, enough, starts, seed, method, priors, cluster)
    likelihood, space = hierarchy.evaluate.likelihood, hierarchy.space

    group, results = tables(hierarchy, units.design)
    good, bad = diagnosis(hierarchy, pd.concat([group, results]), min(enough, usual) if quick else usual)
    good += [
        "One SD of {} is {sd:.3g}, around a mean of {mean:.3g}.".format(name, **own)
        for name, own in units.scales.items()
    ]
    places = resampled(hierarchy.bank.rng, hierarchy.weights, kept)
    populations = hierarchy.populations.taken(places)
    drawn = list(on_all_cores(lambda person: person_draws(person, populations), hierarchy.people))
    found = {}
    for person, (by_session, weights) in zip(hierarchy.people, drawn, strict=True):
        for unit, points, own in zip(person.units, person.by_session(person.bank.points), by_session, strict=True):
            median, columns = summary(space, points, normalised(np.log(weights.clip(1e-300))), is_alone=False)
            best, evidence = hierarchy.banks[unit].logs.max(), hierarchy.alone[unit]
            found[unit] = PersonFit(median, best, not bad, columns | {"log_evidence": evidence}, own[:DRAWS_KEPT])

    settings = {
        "estimate": "quick hierarchical" if quick else "hierarchical",
        "method": likelihood.responses.scheme.name,
        "seed": seed,
        "starts": starts,
        "groups": list(groups),
        "covariates": list(covariates),
        "covariate_scales": dict(units.scales),
        "condition": condition,
        "reference": {name: levels[0] for name, levels in units.design.factors.items()},
        "interactions": interactions,
        "draws": enough,
        **prior_settings(space),
    }
    settings["priors"] |= {"effects": f"Normal(0, {EFFECT_SD:g})", "SDs": f"HalfNormal({SPREAD_SD:g})"}
    points = np.concatenate([by_session for by_session, _ in drawn])
    return GroupFit.of(
        model,
        likelihood,
        found,
        settings,
        notes=[*bad, *conflicts(group)],
        labels=units.labels.drop(columns="subject"),
        group=group,
        results=results,
        diagnosis=[*bad, *good],
        draws=as_tree(hierarchy, units, places, points, ["subject", *([condition] if condition else [])]),
        evidence=evidence_table(hierarchy, units),
    )
