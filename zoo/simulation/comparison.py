"""The result of comparing methods on an agent, as tables, sentences and one figure."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from graphs.drawing.style import image_bytes, save
from zoo.results.figures import Figure, Panel, intervals, line
from zoo.results.plots import plot

BELIEF_ERROR = "belief error"
CLEAR = 3.0
"""In standard errors. It is over two, since many measures are looked at."""
NOTABLE = 0.005
"""As a share of a measure's size, or of 1 if that is less. Paired agents show far smaller differences clearly."""
MOST_MEASURES_SHOWN, ALIKE = 2, 0.1
MOST_RANGES_SHOWN = 3


def size(table: pd.DataFrame) -> pd.Series:
    scale = np.maximum(table[["value", "exact"]].abs().max(axis=1), 1)
    return (abs(table["difference"]) / scale).fillna(0.0)


def is_clear(table: pd.DataFrame) -> pd.Series:
    return (abs(table["difference"]) > CLEAR * table["se"]) & (size(table) > NOTABLE)


def standing(table: pd.DataFrame) -> pd.Series:
    """Clear differences first, and then by size."""
    return size(table).round(2) + is_clear(table)


@dataclass(repr=False)
class MethodComparison:
    """Every table is against the `reference`, which is `exact` wherever the model has that.

    Attributes:
        beliefs: For each method, its errors on the trials that the model meets under its own method.
        by_node: The same for each hidden node.
        by_trial: For each trial and method, the mean over agents of the largest error.
        behaviour: For each method and measure, its `value`, the `exact` one, their `difference`, and its paired `se`.
        ranges: The same at each setting of the parameters, with the mean belief error as a further measure.
    """

    model: str
    reference: str
    beliefs: pd.DataFrame
    by_node: pd.DataFrame
    by_trial: pd.DataFrame | None = None
    behaviour: pd.DataFrame | None = None
    ranges: pd.DataFrame | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def sentences(self) -> list[str]:
        if self.behaviour is None:
            return []
        return [text for method in self.beliefs.index if method != self.reference for text in self._about(method)]

    def _about(self, method: str) -> Iterator[str]:
        assert self.behaviour is not None
        errors, own = self.beliefs.loc[method], self.behaviour.loc[method]
        text = "Under {}, beliefs are off by {mean_error:.2g} on average and {max_error:.2g} at most".format(
            method, **errors
        )
        if is_clear(own).any():
            row = own.loc[name := standing(own).idxmax()]
            yield f"{text}, and {name} is {row['value']:.3g} against {row['exact']:.3g} (SE {row['se']:.2g})."
        else:
            yield f"{text}, and no measure of behaviour clearly differs."
        if self.ranges is None:
            return
        over = self.ranges.loc[method].drop(BELIEF_ERROR, level="measure")
        is_apart = is_clear(over).groupby(over.index.names[1:]).any()
        if not is_apart.any():
            yield f"Its behaviour clearly differs at none of the {len(is_apart)} settings."
            return
        row, (name, *setting) = over.loc[standing(over).idxmax()], standing(over).idxmax()
        where = ", ".join(
            f"{parameter} = {value:.3g}" for parameter, value in zip(is_apart.index.names, setting, strict=True)
        )
        yield (
            f"Its behaviour clearly differs at {is_apart.sum()} of the {len(is_apart)} settings, and most at {where}, "
            f"where {name} is {row['value']:.3g} against {row['exact']:.3g} (SE {row['se']:.2g})."
        )

    def _most_changed(self, table: pd.DataFrame) -> list[str]:
        """Without those that only restate another."""
        sizes = standing(table).groupby("measure", sort=False).max().drop(BELIEF_ERROR, errors="ignore")
        changes = abs(table["difference"]).fillna(0.0).unstack("measure")
        chosen: list[str] = []
        for name in sizes.sort_values(ascending=False, kind="stable").index:
            if not any(
                np.allclose(changes[name], changes[other], rtol=0, atol=ALIKE * changes[other].max())
                for other in chosen
            ):
                chosen.append(name)
        return chosen[:MOST_MEASURES_SHOWN]

    @property
    def most_changed(self) -> pd.DataFrame:
        """The rows of `ranges` for the belief error, and for the measures that change most."""
        assert self.ranges is not None
        return self.ranges[self.ranges.index.isin([BELIEF_ERROR, *self._most_changed(self.ranges)], "measure")]

    def _range_panels(self, methods: list[str], columns: int) -> Iterator[Panel]:
        """Along each parameter, averaged over any others."""
        assert self.ranges is not None
        for parameter in self.ranges.index.names[2:][:MOST_RANGES_SHOWN]:
            table = self.ranges.groupby(["measure", "method", parameter]).mean()
            for name in (BELIEF_ERROR, *self._most_changed(self.ranges))[:columns]:
                by_method = {method: table.loc[name, method] for method in methods}
                layers = [
                    line(own.index, own["value"], method, 2 * own["se"].to_numpy()) for method, own in by_method.items()
                ]
                first = by_method[methods[0]]
                layers += [] if name == BELIEF_ERROR else [line(first.index, first["exact"], self.reference)]
                is_log = first.index[0] > 0 and not np.allclose(np.diff(first.index, 2), 0)
                label = "mean belief error" if name == BELIEF_ERROR else name
                yield Panel("", parameter, label, layers, log="x" if is_log else "")

    @property
    def figure(self) -> Figure | None:
        """None for a graph that no agent observes."""
        if self.by_trial is None or self.behaviour is None:
            return None
        methods = [method for method in self.beliefs.index if method != self.reference] or [self.reference]
        errors = [line(self.by_trial.index, self.by_trial[method], method) for method in methods]
        top = max(1.05 * self.by_trial.max(axis=None), 0.01)
        panels = [Panel(f"Beliefs, against {self.reference}", "trial", "mean belief error", errors, (-top / 30, top))]
        for name in self._most_changed(self.behaviour):
            own = self.behaviour.xs(name, level="measure").loc[methods]
            change, margin = own["difference"], 2 * own["se"]
            title = f"{name} ({own['exact'].iloc[0]:.3g} under {self.reference})"
            centre, low, high = (np.r_[0, end] for end in (change, change - margin, change + margin))
            layer = intervals([self.reference, *methods], centre, low, high)
            panels.append(Panel(title, f"difference from {self.reference}", "", [layer]))
        columns = len(panels)
        panels += self._range_panels(methods, columns) if self.ranges is not None else ()
        caption = (
            f"Synthetic agents of {self.model}: the error of their beliefs on the same trials, and the measures of "
            "behaviour that change most on the same random numbers, with two standard errors of the difference."
        )
        return Figure("Exact against approximate", caption, panels, columns)

    def draw(self, path: str | os.PathLike[str] | None = None) -> Any:
        figure = self.figure
        return self.beliefs.draw(path) if figure is None else save(plot(figure), path)

    def __repr__(self) -> str:
        tables = (table.to_string() for table in (self.beliefs, self.behaviour) if table is not None)
        return "\n\n".join([*tables, "\n".join([*self.sentences, *self.notes])]).rstrip()

    def _repr_svg_(self) -> str:
        return image_bytes(self.draw(), "svg").decode()
