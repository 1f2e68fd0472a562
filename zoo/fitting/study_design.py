"""Groups, a condition and covariates as the terms of a linear model, and the contrasts that are reported."""

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from graphs.core.errors import ModelError, listing, unknown
from graphs.inference.evidence import state_number
from zoo.data.cells import numbers, ranked
from zoo.data.data import Data
from zoo.data.order import changes

FEW_LEVELS, MOST_LEVELS = 4, 50
Term = dict[str, int]
"""The level of each factor that a term involves, and 1 for its covariate. The reference level is 0."""


class Contrast(NamedTuple):
    """A weighted sum of cells. Each cell gives every factor's level and every covariate's value, in SDs."""

    name: str
    meaning: str
    cells: list[Term]
    weights: list[float]


@dataclass(frozen=True)
class StudyDesign:
    factors: Mapping[str, list[Hashable]]
    """Each one's levels, with the reference first."""
    covariates: Sequence[str]
    interactions: bool = True

    @property
    def terms(self) -> list[Term]:
        choices = itertools.product(*(range(len(levels)) for levels in self.factors.values()))
        of_factors = [{name: k for name, k in zip(self.factors, levels, strict=True) if k} for levels in choices]
        terms = [term | slope for slope in ({}, *({name: 1} for name in self.covariates)) for term in of_factors]
        order = [*self.factors, *self.covariates]
        terms.sort(key=lambda term: (len(term), [order.index(name) for name in term]))
        return [term for term in terms if self.interactions or len(term) < 2]

    def matrix(self, cells: Mapping[str, Any] | pd.DataFrame, count: int = 1) -> Float[np.ndarray, "cell term"]:
        columns = []
        for term in self.terms:
            column = np.ones(count)
            for name, level in term.items():
                value = np.asarray(cells.get(name, 0))
                column = column * (value == level if name in self.factors else value)
            columns.append(column)
        return np.stack(columns, axis=1)

    def part(self, name: str, level: int) -> str:
        if name not in self.factors:
            return f"{name}: one SD"
        return f"{name}: {self.factors[name][level]} - {self.factors[name][0]}"

    def label(self, cell: Term) -> str:
        return ", ".join(f"{name} {self.factors[name][level]}" for name, level in cell.items())

    def cells(self, names: Sequence[str]) -> list[Term]:
        levels = itertools.product(*(range(len(self.factors[name])) for name in names))
        return [dict(zip(names, own, strict=True)) for own in levels]

    def averaged(self, name: str, meaning: str, corners: Sequence[tuple[Term, float]]) -> Contrast:
        """With equal weight on each level of the factors that the corners leave open."""
        others = self.cells([factor for factor in self.factors if factor not in corners[0][0]])
        meaning += f", averaged over {listing(others[0])}" if others[0] else ""
        cells = [cell | rest for cell, _ in corners for rest in others]
        return Contrast(name, meaning, cells, [sign / len(others) for _, sign in corners for _ in others])

    def difference(self, term: Term, within: Term | None = None) -> Contrast:
        """A difference from the reference, or a difference of such differences."""
        corners = []
        for is_raised in itertools.product((0, 1), repeat=len(term)):
            cell = {name: level * raised for (name, level), raised in zip(term.items(), is_raised, strict=True)}
            corners.append((cell | (within or {}), (-1.0) ** (len(term) - sum(is_raised))))
        name = " × ".join(self.part(*entry) for entry in term.items())
        kind = "interaction" if len(term) > 1 else "difference" if term.keys() <= self.factors.keys() else "slope"
        return self.averaged(name + (f", in {self.label(within)}" if within else ""), kind, corners)

    def effects(self) -> list[Contrast]:
        """One for each term."""
        reference = dict.fromkeys(self.factors, 0)
        meaning = f"mean of the reference: {self.label(reference)}" if self.factors else "mean of everyone"
        return [Contrast("mean", meaning, [reference], [1.0]), *map(self.difference, self.terms[1:])]

    def results(self) -> Iterator[Contrast]:
        """Each cell's typical value, each effect, each other pair of levels, and each difference within a cell."""
        for cell in self.cells(list(self.factors)):
            yield Contrast(self.label(cell) or "everyone", "typical value", [cell], [1.0])
        yield from map(self.difference, self.terms[1:])
        for name, levels in self.factors.items():
            for first, second in itertools.combinations(range(1, len(levels)), 2):
                corners = [({name: second}, 1.0), ({name: first}, -1.0)]
                yield self.averaged(f"{name}: {levels[second]} - {levels[first]}", "difference", corners)
        for term in (term for term in self.terms if len(term) == 1 and self.interactions):
            others = self.cells([name for name in self.factors if name not in term])
            yield from (self.difference(term, cell) for cell in others if cell)


class Units(NamedTuple):
    """A unit is one person in one session."""

    data: Data
    """With one subject a unit."""
    labels: pd.DataFrame
    """Each unit's subject, condition and groups."""
    people: list[Int[np.ndarray, " session"]]
    """Each person's units, of those that have responses."""
    matrix: Float[np.ndarray, "unit term"]
    design: StudyDesign
    scales: Mapping[str, dict[str, float]]
    """Each covariate's mean and SD over the units."""


def one_a_unit(name: str, values: np.ndarray, data: Data) -> np.ndarray:
    unit = data.rows["person"].to_numpy()
    if (mixed := changes(values) & ~changes(unit)).any():
        subject = data.subjects[unit[mixed.argmax()]]
        raise ModelError(f"Column '{name}' changes within subject {subject}. Give it as the condition.")
    return values[changes(unit)]


def units_of(
    data: Data,
    groups: Sequence[str] = (),
    covariates: Sequence[str] = (),
    condition: str | None = None,
    reference: Mapping[str, Hashable] | None = None,
    interactions: bool = True,
) -> Units:
    """Without a `reference`, a factor's first level in sorted order is its reference."""
    split, names = data.by_session(), [*groups, *([condition] if condition else [])]
    if len({*names, *covariates}) < len(names) + len(covariates):
        raise ModelError("A column can be only one of a group, a covariate and the condition, and only once.")
    for name in (reference or {}).keys() - set(names):
        raise unknown("group or condition", name, names, "for a reference level")
    is_active, factors, values, scales = split.responses > 0, {}, {}, {}
    labels = pd.DataFrame({"subject": split.subjects})
    for name in names:
        places, levels = ranked(split.column(name))
        if not 2 <= len(levels) <= MOST_LEVELS:
            raise ModelError(
                f"Column '{name}' has {len(levels)} different values, but a group or condition "
                f"needs 2 to {MOST_LEVELS}."
            )
        if name in groups and len(levels) > max(FEW_LEVELS, len(data) / 2):
            raise ModelError(
                f"Column '{name}' would make {len(levels)} groups of {len(data)} people. Give a number as a covariate."
            )
        first = state_number(levels, (reference or {}).get(name, levels[0]))
        if first is None or first < 0:
            raise unknown("level", (reference or {})[name], levels, f"of '{name}'")
        order = [first, *(place for place in range(len(levels)) if place != first)]
        places = one_a_unit(name, places, split)
        factors[name], values[name] = [levels[place] for place in order], np.argsort(order)[places]
        labels[name] = np.array(levels, object)[places]
    for name in covariates:
        advice = f". To leave out those who have none, give --where '{name}!='"
        given = one_a_unit(name, numbers(split.column(name), blanks=False, advice=advice), split)
        if not np.ptp(given[is_active]):
            raise ModelError(f"The covariate '{name}' is the same for everyone.")
        scales[name] = {"mean": float(given[is_active].mean()), "sd": float(given[is_active].std())}
        values[name] = (given - scales[name]["mean"]) / scales[name]["sd"]

    design = StudyDesign(factors, covariates, interactions)
    matrix = design.matrix(values, len(split))
    if np.linalg.matrix_rank(matrix[is_active]) < matrix.shape[1]:
        advice = "Give --no-interactions, or" if interactions and len(values) > 1 else "Please"
        raise ModelError(
            f"The effects of {listing(values)} cannot be told apart, since one follows from the others, or a "
            f"combination of levels has too few people. {advice} leave one out."
        )
    person = data.rows["person"].to_numpy()[changes(split.rows["person"].to_numpy())][is_active]
    people = np.split(np.flatnonzero(is_active), np.flatnonzero(changes(person))[1:])
    if condition and max(map(len, people)) < 2:
        raise ModelError(f"Nobody has responses under two values of '{condition}'. Give it as a group.")
    return Units(split, labels, people, matrix, design, scales)
