"""The files that a fit leaves: its tables, a report that answers first, and a record of how it was made."""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from graphs.formats.sheets import to_csv
from zoo.fitting import answers
from zoo.fitting.checks import predictive_checks
from zoo.fitting.estimates import Estimates
from zoo.fitting.rivals import advantages
from zoo.results.methods import methods
from zoo.results.pages import page, shown
from zoo.results.pictures import saved_pictures
from zoo.results.records import check_folder, files_to_write, record, writing_result

FEW_RESPONSES = 10
HEADINGS = {
    "estimate": "posterior mean",
    "low": "2.5%",
    "high": "97.5%",
    "p_positive": "P(above 0)",
    "ess": "effective draws",
}


class Together(NamedTuple):
    """What a hierarchical fit adds."""

    group: pd.DataFrame
    results: pd.DataFrame
    diagnosis: list[str]
    draws: Any


class Cell(NamedTuple):
    text: str
    order: Any = None
    """What it is sorted by, if not its text."""
    is_doubtful: bool = False


def people_rows(fit: Estimates, leads: pd.DataFrame) -> Iterator[list[Cell]]:
    names = fit.likelihood.space.names
    for row, lead in zip(fit.estimates.to_dict("records"), leads.to_dict("records"), strict=True):
        has_numbers = pd.notna(row["log_likelihood"])
        flags = {"at a bound": row["at_bound"].split(), "not identified": row["not_identified"].split()}
        doubts = [f"{flag}: {', '.join(own)}" for flag, own in flags.items() if own]
        doubts += ["no estimates"] if not has_numbers else ["not converged"] * (not row["converged"])
        doubts += ["few responses"] * bool(0 < row["n"] < FEW_RESPONSES)
        doubts += ["no better than chance"] * bool(lead["chance"] <= 0)
        cells = [Cell(str(row[name])) for name in ("subject", *fit.factors)] + [
            Cell("; ".join(doubts), None, bool(doubts))
        ]
        for name in names:
            text = "{} ({} to {})".format(*(shown(row[name + end]) for end in ("", "_low", "_high")))
            cells.append(Cell(text, row[name], any(name in own for own in flags.values())) if has_numbers else Cell(""))
        cells += [
            Cell(shown(value), value, name == "chance" and value <= 0) if pd.notna(value) else Cell("")
            for name, value in lead.items()
        ]
        yield [*cells, Cell(str(row["n"]), row["n"])]


def parameter_table(fit: Estimates) -> pd.DataFrame:
    declared, priors = fit.model.parameters.declared, fit.settings.get("priors", {})
    rows = [
        {
            "parameter": axis.name,
            "symbol": declared[axis.name].symbol,
            "meaning": declared[axis.name].meaning,
            "range": f"{axis.low:g} to {axis.high:g}",
            **({"prior": priors[axis.name]} if priors else {}),
        }
        for axis in fit.likelihood.space.axes
    ]
    return pd.DataFrame(rows)


def save_fit(fit: Estimates, folder: str | os.PathLike[str], replace: bool, together: Together | None = None) -> None:
    check_folder(folder, files_to_write("group fit" if together else "fit"), replace)
    made = record("fit", fit.model, fit.settings | {"free": fit.likelihood.space.names}, folder)
    made |= {"data": fit.data.understood, "warnings": fit.warnings}

    leads, checks = advantages(fit), predictive_checks(fit)
    found = []
    if checks:
        named = leads.set_axis(fit.data.subjects[leads.index])
        found.append(answers.against_rivals(fit.model.name, named, "log_evidence" not in fit.estimates, fit.unit))
        found += [answers.trust(fit, together is not None)] if len(fit.likelihood.space) else []
        found += filter(None, [together and answers.differences(together.results, together.group)])
        found.append(answers.reproduces(checks))

    with writing_result(folder, made, replace, fit.data) as draft:
        to_csv(fit.estimates.join(leads.add_prefix("lead_over_")), draft / "estimates.csv")
        to_csv(fit.beliefs, draft / "beliefs.csv")
        if checks:
            to_csv(checks.table, draft / "checks.csv")
        if together:
            to_csv(together.group.reset_index(), draft / "group.csv")
            to_csv(together.results.reset_index(), draft / "results.csv")
            together.draws.to_netcdf(draft / "posterior.nc", engine="h5netcdf")
        (draft / "methods.txt").write_text(methods(made) + "\n", "utf-8")
        headings = [
            "subject",
            *fit.factors,
            "doubts",
            *fit.likelihood.space.names,
            *(f"lead over {n}" for n in leads),
            "responses",
        ]
        content = {
            "name": fit.model.name,
            "record": made,
            "answers": [(answer, saved_pictures(answer.figure, answer.key, draft)) for answer in found],
            "diagnosis": together.diagnosis if together else [],
            "results": together and together.results.drop(columns=["sd", "ess"]).rename(columns=HEADINGS),
            "group": together and together.group.drop(columns=["sd", "typical"]).rename(columns=HEADINGS),
            "parameters": parameter_table(fit),
            "people": {"columns": headings, "rows": list(people_rows(fit, leads))},
            "methods": methods(made),
        }
        (draft / "report.html").write_text(page("fit.html", **content), "utf-8")
