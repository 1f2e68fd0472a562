"""What a fit's report says first: each question, with its answer in a sentence and a figure."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from graphs.core.errors import listing
from zoo.fitting.checks import Checks
from zoo.fitting.estimates import Estimates
from zoo.results.figures import Figure, Panel, bars, intervals, line, points

CLEAR_LEAD = np.log(3)
"""In log evidence: odds of 3 to 1."""
NARROW = 0.5
"""An interval that is at most this share of the prior's tells much about a person."""
RELIABLE = 0.5
CONTRASTS = ("difference", "slope", "interaction")
MOST_DRAWN = 150
MOST_NAMED = 12


class Answer(NamedTuple):
    key: str
    question: str
    sentences: list[str]
    figure: Figure | None


def against_rivals(name: str, advantages: pd.DataFrame, is_by_bic: bool, unit: str) -> Answer:
    sentences, panels = [], []
    for rival, column in advantages.items():
        lead = np.sort(column.dropna())
        total, error = lead.sum(), lead.std(ddof=1) * len(lead) ** 0.5 if len(lead) > 1 else 0.0
        verdict = (
            "beats"
            if total > max(2 * error, CLEAR_LEAD)
            else "loses to"
            if -total > max(2 * error, CLEAR_LEAD)
            else "is not clearly different from"
        )
        sentences.append(
            f"{name} {verdict} {rival}. It is ahead for {(lead > 0).sum():,} of {len(lead):,} {unit} (clearly for "
            f"{(lead > CLEAR_LEAD).sum():,}), and its total lead is {total:,.1f} (standard error {error:,.1f})."
        )
        if rival == "chance" and 0 < len(behind := column.index[column < 0]) <= MOST_NAMED:
            sentences.append(f"Chance does better for {listing(behind.unique())}.")
        ranks = np.arange(1, len(lead) + 1)
        layers = [points(ranks, lead), line([1, max(len(lead), 2)], [0, 0])]
        panels.append(Panel(f"Against {rival}", f"{unit}, sorted", "lead in log evidence", layers))
    measure = "half the difference in BIC" if is_by_bic else "the difference in log evidence under the priors"
    caption = (
        f"Above the line, {name} explains the responses better. The lead is {measure}; a clear one has odds of 3 to 1."
    )
    return Answer(
        "rivals", "Does the model beat chance and the baselines?", sentences, Figure("Rivals", caption, panels)
    )


def trust(fit: Estimates, is_together: bool) -> Answer:
    """A population narrows everyone's interval, so there the yardstick is how much people differ."""
    table, space, unit = fit.estimates.dropna(subset="log_likelihood"), fit.likelihood.space, fit.unit
    sentences, panels = [], []
    for place, axis in enumerate(space.axes):
        estimate, low, high = (table[axis.name + end].to_numpy() for end in ("", "_low", "_high"))
        if is_together:
            spread = fit.plausible[:, place, table.index].std()
            is_narrow = axis.free(high) - axis.free(low) <= 2 * 1.96 * spread * RELIABLE**0.5
            measure = "its posterior has under half the variance that there is over everyone"
        else:
            scale = np.log if axis.log else np.asarray
            usual = np.ptp(scale(axis.value(space.quantiles(axis, np.array([0.025, 0.975])))))
            is_narrow = scale(high) - scale(low) <= NARROW * usual
            measure = "its interval is under half as wide as the prior's"
        flags = (table["at_bound"] + " " + table["not_identified"]).str.split()
        is_flagged = np.array([axis.name in names for names in flags])
        share = (is_narrow & ~is_flagged).mean()
        verdict = "well measured" if share >= 0.75 else "measured in part" if share >= 0.25 else "poorly measured"
        flagged = f", and it is flagged for {is_flagged.sum():,}" if is_flagged.any() else ""
        sentences.append(
            f"{axis.name} is {verdict} in single {unit}: {measure} for {is_narrow.sum():,} of {len(table):,}{flagged}."
        )
        order = np.argsort(estimate)[np.unique(np.linspace(0, len(table) - 1, MOST_DRAWN).round().astype(int))]
        ranks = np.argsort(np.argsort(estimate))[order] + 1
        layers = [
            points(ranks, estimate[order], "estimate"),
            points(np.tile(ranks, 2), np.r_[low[order], high[order]], "ends of the 95% interval"),
        ]
        panels.append(Panel("", f"{unit}, sorted", axis.name, layers, log="y" if axis.log else ""))
    caption = "Each person's estimate and interval. A recovery study shows how well the design can measure each."
    return Answer("estimates", "Which estimates can be trusted?", sentences, Figure("Estimates", caption, panels))


def differences(results: pd.DataFrame, group: pd.DataFrame) -> Answer | None:
    """Whether an effect is credible is read on the scale of the model, and its size on the parameter's own."""
    effects = group[group["meaning"].str.startswith(CONTRASTS)]
    if effects.empty:
        return None
    sentences = []
    for term, rows in effects.groupby("term", sort=False):
        is_clear = (rows["low"] > 0) | (rows["high"] < 0)
        sizes = [
            "{} by {estimate:+.3g} ({low:+.3g} to {high:+.3g})".format(key[0], **results.loc[key])
            for key in rows.index[is_clear]
        ]
        unclear = listing(rows.index[~is_clear].get_level_values(0))
        found = [f"a credible effect on {' and '.join(sizes)}"] * bool(sizes) + [f"no credible effect on {unclear}"] * (
            not is_clear.all()
        )
        _, comma, averaged = rows["meaning"].iloc[0].partition(",")
        sentences.append(f"{term}{comma}{averaged}: {'; '.join(found)}.")
    is_interacting = effects["meaning"].str.startswith("interaction") & (effects["low"] * effects["high"] > 0)
    for parameter in effects.index[is_interacting].unique(0):
        within = results.loc[parameter][
            lambda rows: ~rows.index.isin(effects.index.unique(1)) & rows.index.str.contains(", in ")
        ]
        sizes = [
            "{} is {estimate:+.3g} ({low:+.3g} to {high:+.3g})".format(term, **row) for term, row in within.iterrows()
        ]
        sentences.append(f"For {parameter}, {'; '.join(sizes)}.")
    if len(effects) > 1:
        sentences.append(f"These are {len(effects)} intervals of 95%, with no correction for their number.")

    panels = []
    for title, kinds in (("typical values", ("typical",)), ("differences", CONTRASTS)):
        for parameter, rows in results.groupby("parameter", sort=False):
            shown = rows[rows["meaning"].str.startswith(kinds)].droplevel(0)
            shown = shown[shown.index.isin(effects.index.get_level_values(1))] if kinds is CONTRASTS else shown
            layer = intervals(shown.index, shown["estimate"], shown["low"], shown["high"])
            panels.append(Panel(title.capitalize(), str(parameter), "", [layer]))
    caption = "Posterior means with 95% intervals, on each parameter's own scale."
    return Answer("groups", "Do the groups or conditions differ?", sentences, Figure("Groups", caption, panels))


def check_panels(table: pd.DataFrame) -> Iterator[Panel]:
    for (name, by), rows in table[table["by"] != "everyone"].groupby(["statistic", "by"], sort=False):
        cells, margin = rows["cell"].to_list(), (rows["high"] - rows["model"]).to_numpy()
        if by == "person":
            ends = [rows[["data", "model"]].min(axis=None), rows[["data", "model"]].max(axis=None)]
            yield Panel(f"{name}, by person", "model", "data", [points(rows["model"], rows["data"]), line(ends, ends)])
        elif str(by).startswith("trial"):
            yield Panel(
                "",
                str(by),
                str(name),
                [line(cells, rows["model"], "model", margin), points(cells, rows["data"], "data")],
            )
        else:
            yield Panel(
                "", str(by), str(name), [bars(cells, rows["model"], "model", margin), bars(cells, rows["data"], "data")]
            )


def reproduces(checks: Checks) -> Answer:
    table = checks.table
    is_inside = table["data"].between(table["low"] - 1e-9, table["high"] + 1e-9)
    sentences = [
        f"{row.statistic}: the data have {row.data:.3g}, and the model {row.model:.3g} "
        f"({row.low:.3g} to {row.high:.3g}), so it {'reproduces' if is_inside[row.Index] else 'misses'} this."
        for row in table[table["by"] == "everyone"].itertuples()
    ]
    is_cell = ~table["by"].isin(["everyone", "person"])
    sentences.append(
        f"The data lie within the model's range in {is_inside[is_cell].sum()} of the {is_cell.sum()} other cells."
    )
    figure = Figure(
        "Checks", f"{checks.note} Bands and bars hold about 95% of the replicates.", list(check_panels(table))
    )
    return Answer("checks", "Does the model behave as the people did?", sentences, figure)
