"""The files that a fit leaves: estimates, beliefs, a report with predictive checks, and a record of how it was made."""

from __future__ import annotations

import base64
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from graphs.core.arrays import Array, draw, float64
from graphs.drawing.style import image_bytes
from graphs.formats.sheets import to_csv
from zoo.fitting.estimates import Estimates
from zoo.results.figures import Figure, Panel, bars, line, points
from zoo.results.pages import page
from zoo.results.plots import plot
from zoo.results.records import FILES, check_folder, record, writing_result

REPLICATES = 20


@float64
def replicated(fit: Estimates) -> dict[str, Array]:
    """(replicate, row) responses, each drawn given the real trials before it, at parameters from the posterior."""
    rng, roles = np.random.default_rng(fit.settings["seed"]), [role for role in fit.data.roles if role.response]
    runs = [fit.follow(own) for own in fit.plausible_points(rng, REPLICATES)]
    return {
        role.name: np.array([draw(run[f"p_{role.name}"][..., 0].T, rng.random(len(fit.data.rows))) for run in runs])
        for role in roles
    }


def predictive_figures(fit: Estimates) -> Iterator[Figure]:
    rows, usable = fit.data.rows, fit.estimates["log_likelihood"].notna().to_numpy()
    for name, drawn in replicated(fit).items():
        role, given = (
            next(own for own in fit.data.roles if own.name == name),
            (rows[name] >= 0).to_numpy() & usable[rows["person"]],
        )
        if not given.any():
            continue
        seen, drawn, own = rows[name].to_numpy()[given], drawn[:, given], rows[given]
        usual = np.bincount(seen).argmax()
        what = f"mean {name}" if role.scale else f"share with {name} {role.codes[usual]}"
        score = np.array(role.codes, float) if role.scale else (np.arange(len(role.codes)) == usual) * 1.0
        by_trial, by_person = (
            pd.DataFrame(score[np.vstack([seen, drawn])].T).groupby(own[key].to_numpy()).mean()
            for key in ("position", "person")
        )
        shares = np.array([np.bincount(codes, minlength=len(role.codes)) / len(codes) for codes in (seen, *drawn)])
        trials, model = by_trial.index.to_numpy() + 1, by_trial.iloc[:, 1:].to_numpy()
        ends = [by_person.min(axis=None), by_person.max(axis=None)]
        yield Figure(
            f"Predictive check of {name}",
            f"The data beside {REPLICATES} replicates, with two standard deviations. "
            "Each replicate draws parameters from "
            "the posterior, or its Gaussian approximation, and then each response given the real trials before it.",
            [
                Panel(
                    "Over time",
                    "row of a person's data",
                    what,
                    [line(trials, model.mean(1), "model", 2 * model.std(1)), points(trials, by_trial[0], "data")],
                ),
                Panel(
                    "Responses",
                    name,
                    "share",
                    [
                        bars(role.codes, shares[1:].mean(0), "model", 2 * shares[1:].std(0)),
                        bars(role.codes, shares[0], "data"),
                    ],
                ),
                Panel(
                    "By person",
                    f"{what}: model",
                    "data",
                    [points(by_person.iloc[:, 1:].mean(axis=1), by_person[0]), line(ends, ends)],
                ),
            ],
        )


def estimates_figure(fit: Estimates) -> Figure:
    panels = []
    for axis in fit.likelihood.space.axes:
        values = np.sort(fit.estimates[axis.name].dropna())
        panels.append(
            Panel(
                "",
                axis.name,
                "share of people at or below",
                [points(values, np.arange(1, len(values) + 1) / len(values))],
                (0, 1.03),
                log="x" if axis.log else "",
            )
        )
    return Figure("Estimates", "The distribution of each parameter's estimates over people.", panels)


def save_fit(
    fit: Estimates, folder: str | os.PathLike[str], replace: bool, group: pd.DataFrame | None = None, draws: Any = None
) -> None:
    check_folder(folder, FILES["fit" if group is None else "group fit"], replace)
    fitted = fit.estimates["log_likelihood"].notna().any()
    figures = [*([estimates_figure(fit)] if fitted and len(fit.likelihood.space) else []), *predictive_figures(fit)]
    pictures = [(figure, base64.b64encode(image_bytes(plot(figure), "svg")).decode()) for figure in figures]
    made = record("fit", fit.model, fit.settings | {"free": fit.likelihood.space.names})
    made |= {"data_sha256": fit.data.digest, "data": fit.data.understood, "warnings": fit.warnings}
    errors = [f"{name}_{part}" for name in fit.likelihood.space.names for part in ("se", "low", "high")]
    people = fit.estimates.drop(columns=errors)
    with writing_result(folder, made, replace) as draft:
        to_csv(fit.estimates, draft / "estimates.csv")
        to_csv(fit.beliefs, draft / "beliefs.csv")
        (draft / "report.html").write_text(
            page("fit.html", fit=fit, people=people, pictures=pictures, record=made, group=group), "utf-8"
        )
        if group is not None:
            to_csv(group.reset_index(), draft / "group.csv")
            draws.to_netcdf(draft / "posterior.nc", engine="h5netcdf")
