"""Which model explains the data best: by its evidence, with BIC, likelihood ratios and random effects beside it."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from graphs.core.arrays import float64
from graphs.core.errors import ModelError, listing
from zoo.data.data import Data
from zoo.data.intake import read_for
from zoo.fitting import psis
from zoo.fitting.answers import CLEAR_LEAD
from zoo.fitting.fit import Fit, fit
from zoo.fitting.hierarchy import ENOUGH_FOR_QUICK, evidence_table, sampled
from zoo.fitting.nesting import ratio_tests
from zoo.fitting.population import NoLikelihoodError
from zoo.fitting.random_effects import random_effects
from zoo.fitting.selection_report import save_selection
from zoo.fitting.study_design import units_of
from zoo.simulation.cluster import connected
from zoo.tasks.spec import ModelSpec

SMALL_ERROR, LARGEST_ERROR = 0.06, 0.2
"""Of one person's log evidence, from sampling. Over people it adds up as the standard error of a lead does."""
BEST_POINTS = 2
FEWEST_TO_LEAVE_OUT, MOST_LEFT_OUT = 10, 3


@dataclass
class Selection:
    """Rival models on the same data.

    Attributes:
        table: One row a model, best first.
        tests: One row for each nested pair.
        fits: Each model's fit by maximum likelihood.
        evidence: Each person's log evidence under each model's fitted population.
    """

    table: pd.DataFrame
    tests: pd.DataFrame
    fits: dict[str, Fit]
    notes: list[str]
    evidence: pd.DataFrame

    def save(self, folder: str | os.PathLike[str], *, replace: bool = False) -> None:
        """Write the tables, `report.html` with its figures, and `record.json`."""
        save_selection(self.table, self.tests, self.fits, self.evidence, self.notes, folder, replace)

    def __repr__(self) -> str:
        return "\n".join([self.table.to_string(), *([self.tests.to_string()] if len(self.tests) else []), *self.notes])

    def _repr_html_(self) -> str:
        return self.table._repr_html_()


class Evidence(NamedTuple):
    total: float
    """The log probability of all responses, with every person and the population integrated out."""
    error: float
    people: pd.DataFrame
    is_adrift: bool = False


def assessed(
    model: ModelSpec, data: Data, condition: str | None, starts: int, seed: int, cluster: Any
) -> tuple[Fit, Evidence | None]:
    """A model's maxima, and its evidence unless it has no likelihood for someone."""
    evidence = origins = None
    if model.free_parameters:
        with contextlib.suppress(NoLikelihoodError):
            units = units_of(data, condition=condition)
            within = SMALL_ERROR * np.sqrt(len(units.people))
            hierarchy = sampled(model, units, ENOUGH_FOR_QUICK, starts, seed, None, None, cluster, within)
            evidence = Evidence(*hierarchy.log_evidence, evidence_table(hierarchy, units), hierarchy.is_adrift)
            origins = hierarchy.best_points(BEST_POINTS)
    fitted = fit(
        model,
        data.by_session(),
        estimate="ml",
        profile=False,
        starts=starts,
        seed=seed,
        cluster=cluster,
        origins=origins,
    )
    maxima = fitted.estimates[fitted.estimates["n"] > 0].set_index("subject")["log_likelihood"]
    if maxima.isna().any():
        return fitted, None
    if not model.free_parameters:
        logs = maxima.groupby(level=0, sort=False).sum()
        evidence = Evidence(logs.sum(), 0.0, pd.DataFrame({"log_evidence": logs, "loo": logs, "pareto_k": 0.0}))
    return fitted, evidence


def select(
    data: Any,
    models: Sequence[ModelSpec] | Mapping[str, ModelSpec],
    layout: Any = None,
    *,
    condition: str | None = None,
    loo: bool = True,
    starts: int = 8,
    seed: int = 0,
    cluster: Any = None,
) -> Selection:
    """Rank models by their evidence, each with a population of its own.

    Args:
        data: As `Model.fit` takes them.
        models: The rivals, in a list or by name.
        layout: A `zoo.Layout`, or the path of its file.
        condition: The column that names each of a person's sessions, which then have parameters of their own.
        loo: Whether the table also scores each person with the population fitted to the others.
        starts: Starting points for each person.
        seed: Of the random numbers.
        cluster: `local`, a Dask scheduler's address, or a Dask client.
    """
    return rank(
        read_rivals(data, models, layout, condition), condition, loo=loo, starts=starts, seed=seed, cluster=cluster
    )


def read_rivals(
    data: Any, models: Sequence[ModelSpec] | Mapping[str, ModelSpec], layout: Any, condition: str | None
) -> dict[str, tuple[ModelSpec, Data]]:
    """By name, each model with the data as it takes them."""
    listed = list(models.values() if isinstance(models, Mapping) else models)
    named = dict(zip(models if isinstance(models, Mapping) else (own.name for own in listed), listed, strict=True))
    if len(named) < max(2, len(listed)):
        raise ModelError("Selection needs at least two models, with different names.")
    rivals = dict(zip(named, read_for(listed, data, layout, condition=condition), strict=True))
    people = {name: read for name, (_, read) in rivals.items()}
    responses = {
        name: sorted(role.name for role in own.roles if role.response and (own.rows[role.name] >= 0).any())
        for name, own in people.items()
    }
    if len({(tuple(own), people[name].responses.sum()) for name, own in responses.items()}) > 1:
        raise ModelError(
            "The models must explain the same responses, but "
            f"{'; '.join(f'{n} explains {listing(own)}' for n, own in responses.items())}."
        )
    return rivals


def of_the_maxima(fitted: Fit) -> dict[str, Any]:
    own = fitted.estimates[fitted.estimates["n"] > 0]
    return {
        "parameters": len(fitted.likelihood.space),
        "people": own.dropna(subset="log_likelihood")["subject"].nunique(),
        "responses": own["n"][own["log_likelihood"].notna()].sum(),
        "not_converged": (~own["converged"]).sum(),
        "log_likelihood": own["log_likelihood"].sum(skipna=False),
        "bic": own["bic"].sum(skipna=False),
        "mean_bic": own["bic"].mean(skipna=False),
    }


def spread_behind(by_person: pd.DataFrame, best: Any) -> pd.Series:
    """The standard error of each model's total distance from the best, as it would vary between samples of people."""
    return by_person.sub(by_person[best], axis=0).std() * np.sqrt(len(by_person))


def of_the_evidence(found: Mapping[str, Evidence], loo: bool) -> pd.DataFrame:
    totals, errors = (pd.Series({name: own[place] for name, own in found.items()}) for place in (0, 1))
    by_person, left_out, shapes = (
        pd.DataFrame({name: own.people[column] for name, own in found.items()})
        for column in ("log_evidence", "loo", "pareto_k")
    )
    frequency, exceedance = random_effects(by_person.to_numpy())
    columns = {
        "log_evidence": totals,
        "behind": totals - totals.max(),
        "behind_se": spread_behind(by_person, totals.idxmax()),
        "sampling_error": errors,
        "best_for": by_person.idxmax(axis=1).value_counts().reindex(totals.index, fill_value=0),
        "frequency": frequency,
        "protected_exceedance": exceedance,
    }
    if loo:
        columns["loo"], columns["loo_behind"] = left_out.sum(), left_out.sum() - left_out.sum().max()
        columns["loo_behind_se"] = spread_behind(left_out, left_out.sum().idxmax())
        columns["loo_unreliable"] = (shapes > psis.UNRELIABLE_SHAPE).mean()
    return pd.DataFrame(columns)


def decisive_people(evidence: pd.DataFrame, totals: pd.Series) -> list[str]:
    """A note if the best model's lead rests on the few people who favour it most."""
    if len(evidence.columns) < 2 or len(evidence) < FEWEST_TO_LEAVE_OUT:
        return []
    best, *rivals = evidence.columns
    for count in range(1, min(MOST_LEFT_OUT, len(evidence) // FEWEST_TO_LEAVE_OUT) + 1):
        for rival in rivals:
            leads = (evidence[best] - evidence[rival]).nlargest(count)
            if leads.sum() > totals[best] - totals[rival] + CLEAR_LEAD:
                who = f"{'subjects' if count > 1 else 'subject'} {listing(leads.index)}"
                return [f"The lead of '{best}' rests on {who}, without whom '{rival}' is ahead. Look at those data."]
    return []


@float64
def rank(
    rivals: Mapping[str, tuple[ModelSpec, Data]],
    condition: str | None,
    *,
    loo: bool,
    starts: int,
    seed: int,
    cluster: Any = None,
) -> Selection:
    with connected(cluster) as client:
        results = {name: assessed(*rival, condition, starts, seed, client) for name, rival in rivals.items()}
    fits = {name: fitted for name, (fitted, _) in results.items()}
    found = {name: evidence for name, (_, evidence) in results.items() if evidence}
    table = pd.DataFrame({"status": {name: "ok" if name in found else "failed" for name in fits}})
    table = table.join(of_the_evidence(found, loo)) if found else table
    table = table.join(pd.DataFrame.from_dict({name: of_the_maxima(own) for name, own in fits.items()}, "index"))
    table = (table.sort_values("behind", ascending=False, kind="stable") if found else table).rename_axis("model")

    notes = list(dict.fromkeys(doubt for _, data in rivals.values() for doubt in data.doubts))
    for name in fits:
        if name not in found:
            notes.append(f"'{name}' failed: its likelihood is not finite for some people, so it is not ranked.")
        elif found[name].is_adrift:
            notes.append(
                f"The population of '{name}' kept moving to more extreme values, so its log evidence did not settle "
                "and may be far too low. Fix a parameter that most people have at a bound."
            )
        elif found[name].error > LARGEST_ERROR * np.sqrt(len(found[name].people)):
            notes.append(f"The log evidence of '{name}' is uncertain by {found[name].error:.2g} from sampling alone.")
    tests, failures = ratio_tests({name: fits[name] for name in found})
    notes += failures + ["A likelihood-ratio test at a parameter's bound is conservative."] * bool(len(tests))
    evidence = pd.DataFrame({name: found[name].people["log_evidence"] for name in table.index if name in found})
    notes += decisive_people(evidence, table["log_evidence"]) if found else []
    return Selection(table, tests, fits, notes, evidence.rename_axis("subject"))
