"""The posterior of a NumPyro program, held as weighted points."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Shaped

from graphs.core.arrays import Array
from graphs.core.errors import unknown
from graphs.declare.sites import Site
from graphs.inference.distributions import Weighted
from graphs.inference.posterior import Posterior, label_states, rows


def padded(*cases: np.ndarray) -> np.ndarray:
    """Stacked, with zeros after the points of those that have fewer."""
    shape = np.max([np.shape(own) for own in cases], axis=0)
    return np.stack([np.pad(own, [(0, gap) for gap in shape - own.shape]) if np.ndim(own) else own for own in cases])


class WeightedPosterior(Posterior):
    """Weighted points for each case and step; `steps` is None without time.

    A site with several numbers has one row for each, labelled `component`.
    """

    def __init__(
        self,
        method: str,
        index: pd.Index | None,
        log_evidence: Float[Array, " case"] | None,
        diagnostics: dict[str, Array],
        sites: Mapping[str, Site],
        points: Mapping[str, Shaped[Array, " case #step point ..."]],
        weights: Float[Array, "case step point"],
        steps: int | None = None,
    ) -> None:
        super().__init__(method, index, log_evidence, diagnostics)
        self.sites, self.points, self.weights, self.steps = sites, points, weights, steps

    def __iter__(self) -> Iterator[str]:
        return (name for name in self.sites if name in self.points)

    def __len__(self) -> int:
        return len(self.points)

    def __contains__(self, name: object) -> bool:
        return name in self.points

    def hidden(self, name: str) -> Bool[Array, " row"]:
        return np.ones(self.weights[..., 0].size * int(np.prod(self.sites[name].shape)), bool)

    def __getitem__(self, name: str) -> Any:
        if name not in self.points:
            raise unknown("hidden site", name, self)
        site, count = self.sites[name], self.weights.shape[-1]
        components = int(np.prod(site.shape))
        by_component = self.points[name].reshape(*self.points[name].shape[:3], components)
        points = np.broadcast_to(by_component, (*self.weights.shape, components)).swapaxes(2, 3).reshape(-1, count)
        weights = self.weights.reshape(-1, count)
        index = rows(self.index, self.steps)
        if site.shape:
            weights, index = weights.repeat(components, axis=0), rows(index, components, "component")
        if not site.states:
            on_grid = self.method == "exact" and not site.discrete
            return Weighted(index, points.astype(float, copy=False), weights, smooth=on_grid)
        probabilities = np.array([(weights * (points == state)).sum(1) for state in site.states])
        return label_states(pd.Index(site.states), probabilities, index, name)
