"""Fits each person on their own: their posterior, their maximum likelihood, or their posterior mode."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphs.core.arrays import float64
from graphs.core.errors import ModelError, check_count, unknown
from graphs.core.limits import check_memory
from zoo.data.data import Data
from zoo.fitting.estimates import Estimates, responders
from zoo.fitting.individual import fit_people
from zoo.fitting.likelihood import Likelihood
from zoo.fitting.posterior import ENOUGH_POINTS
from zoo.simulation.cluster import distributed
from zoo.tasks.priors import ParameterSpace
from zoo.tasks.spec import ModelSpec

ESTIMATES = ("posterior", "ml", "map")
PEOPLE_A_JOB, PEOPLE_AT_ONCE = 32, 512


@dataclass(repr=False)
class Fit(Estimates):
    def save(self, folder: str | os.PathLike[str], *, replace: bool = False) -> None:
        """Write the tables, `report.html` with its figures, and `record.json`. `zoo.read_fit` opens them again."""
        from zoo.fitting.report import save_fit

        save_fit(self, folder, replace)


def prior_settings(space: ParameterSpace) -> dict[str, Any]:
    """In words; and those that were given as text, in the form that a fit takes."""
    given = {name: prior for name, prior in space.given.items() if isinstance(prior, str)}
    return {"priors": space.describe(), "given_priors": given}


@float64
def fit(
    model: ModelSpec,
    data: Data,
    *,
    estimate: str = "posterior",
    starts: int = 8,
    seed: int = 0,
    method: Any = None,
    priors: Mapping[str, Any] | None = None,
    effective_points: int = ENOUGH_POINTS,
    profile: bool = True,
    cluster: Any = None,
    origins: Mapping[int, np.ndarray] | None = None,
) -> Fit:
    """Fit each person on their own.

    Args:
        model: The model, at the values of the parameters that are not fitted.
        data: The data, as it takes them.
        estimate: `posterior` under the priors; `ml` for maximum likelihood; or `map` for the posterior's mode on the
            unbounded scale.
        starts: Starting points for each person. For a posterior, each stands for 32 points.
        seed: A person's result depends on this and on their own rows alone.
        method: The inference method that the model's mind uses.
        priors: By parameter, a NumPyro distribution or text such as `Beta(8, 2)`.
        effective_points: How many a person's posterior must have.
        profile: Whether `ml` finds the interval of an estimate at a bound from its profile, which takes longer.
        cluster: `local`, a Dask scheduler's address, or a Dask client.
        origins: By each person's place in the data, the best (start, parameter) points of an earlier search, on the
            unbounded scale, from which to look for a maximum.
    """
    if estimate not in ESTIMATES:
        raise unknown("estimate", estimate, ESTIMATES, "for people one by one (`fit_group` fits them together)")
    if priors and estimate == "ml":
        raise ModelError("Maximum likelihood uses no priors. Ask for the estimate 'posterior' or 'map'.")
    model = model.with_method(method)
    likelihood, people = Likelihood(model, data, method, priors=priors), responders(data)
    space = likelihood.space
    settings: dict[str, Any] = {"estimate": estimate, "starts": check_count("starts", starts, 1000), "seed": seed}
    if estimate == "posterior":
        settings["effective_points"] = check_count("effective_points", effective_points, 100_000, least=10)
    settings |= {"profile": profile} if estimate == "ml" else {}

    size = PEOPLE_A_JOB if cluster is not None else PEOPLE_AT_ONCE if estimate == "posterior" else len(people)
    points = min(size, len(people)) * starts * (32 if estimate == "posterior" else len(space))
    check_memory(points * (8 * len(space) + 8), f"{starts:,} starts for each of {len(people):,} people")
    parts: Sequence[np.ndarray] = [people[start : start + size] for start in range(0, len(people), size)]
    firsts = [np.array([origins[person] for person in part]).T if origins else None for part in parts]
    jobs = [(data.subset(part), settings, method, priors, own) for part, own in zip(parts, firsts, strict=True)]
    results = dict(distributed(fit_people, model, jobs, cluster, f"fitting {model.name}"))

    found = [person for job in range(len(jobs)) for person in results[job]]
    settings |= {"method": likelihood.responses.scheme.name} | ({} if estimate == "ml" else prior_settings(space))
    notes = ["Each mode is that on the parameter's unbounded scale, not on its own."] * (estimate == "map")
    return Fit.of(
        model, likelihood, dict(zip(people, found, strict=True)), settings, notes=notes, labels=data.sessions()
    )
