"""The files that a selection leaves."""

import os
from collections.abc import Mapping

import numpy as np
import pandas as pd

from graphs.formats.sheets import to_csv
from zoo.fitting.answers import Answer
from zoo.fitting.estimates import Estimates
from zoo.results.figures import Figure, Panel, intervals, line, points
from zoo.results.pages import page
from zoo.results.pictures import saved_pictures
from zoo.results.records import describe, record, writing_result


def verdict(table: pd.DataFrame) -> list[str]:
    ranked = table[table["status"] == "ok"]
    if len(ranked) < 2:
        return [f"{len(ranked)} of the models could be ranked."]
    (first, best), (second, next_best) = ranked.iloc[:2].iterrows()
    error = np.hypot(next_best["behind_se"], np.hypot(best["sampling_error"], next_best["sampling_error"]))
    lead = "clearly" if -next_best["behind"] > max(2 * error, np.log(3)) else "but not clearly"
    spread = "one person is too few for a standard error" if np.isnan(error) else f"standard error {error:,.1f}"
    commonest = ranked["frequency"].idxmax()
    return [
        f"{first} explains the data best, {lead}: {second} is "
        f"{-next_best['behind']:,.1f} behind in log evidence ({spread}).",
        f"If people differ in their model, {commonest} is the commonest: an estimated "
        f"{ranked['frequency'][commonest]:.0%} follow it, and its protected exceedance probability is "
        f"{ranked['protected_exceedance'][commonest]:.2f}.",
        f"By BIC, {ranked['bic'].idxmin()} is the best.",
    ]


def figure(table: pd.DataFrame, evidence: pd.DataFrame) -> Figure | None:
    ranked = table[table["status"] == "ok"]
    if len(ranked) < 2:
        return None
    behind, margin, shares = ranked["behind"], 2 * ranked["behind_se"].fillna(0), ranked["frequency"]
    panels = [
        Panel(
            "Evidence",
            "log evidence behind the best",
            "",
            [intervals(ranked.index, behind, behind - margin, behind + margin)],
        ),
        Panel("People", "expected share who follow it", "", [intervals(ranked.index, shares, 0 * shares, shares)]),
    ]
    for rival in ranked.index[1:4]:
        lead = np.sort(evidence[ranked.index[0]] - evidence[rival])
        layers = [points(np.arange(1, len(lead) + 1), lead), line([1, max(len(lead), 2)], [0, 0])]
        panels.append(Panel(f"Against {rival}", "people, sorted", "lead of the best model", layers))
    caption = (
        "Each model's distance from the best, with two standard errors; how common it is; "
        "and the best one's lead for each person."
    )
    return Figure("Selection", caption, panels)


def save_selection(
    table: pd.DataFrame,
    tests: pd.DataFrame,
    fits: Mapping[str, Estimates],
    evidence: pd.DataFrame,
    notes: list[str],
    folder: str | os.PathLike[str],
    replace: bool,
) -> None:
    first = next(iter(fits.values()))
    settings = {
        "models": list(fits),
        "starts": first.settings["starts"],
        "seed": first.settings["seed"],
        "notes": notes,
    }
    made = record("selection", first.model, settings | {"data_sha256": first.data.digest}, folder)
    made |= {"rivals": [describe(own.model, folder) | {"free": own.likelihood.space.names} for own in fits.values()]}
    estimates = pd.concat({name: own.estimates for name, own in fits.items()}, names=["model", None]).droplevel(1)
    answer = Answer("selection", "Which model explains the data best?", verdict(table), figure(table, evidence))
    with writing_result(folder, made, replace, first.data) as draft:
        for name, own in {"selection": table, "estimates": estimates, "evidence": evidence}.items():
            to_csv(own.reset_index(), draft / f"{name}.csv")
        to_csv(tests, draft / "tests.csv")
        pictures = saved_pictures(answer.figure, answer.key, draft)
        content = {"answer": answer, "pictures": pictures, "table": table, "tests": tests, "notes": notes}
        (draft / "report.html").write_text(page("selection.html", data=first.data.understood, **content), "utf-8")
