"""Where a model comes from, and what that source says of it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from zoo.papers.claims import Claim
from zoo.papers.reproduction import Reproduction
from zoo.results.figures import Figure


def nothing(attempt: Reproduction) -> Iterable[Any]:
    return ()


@dataclass(frozen=True)
class Paper:
    """A model's source, for `zoo reproduce` and the gallery.

    Args:
        citation: The authors, the year in brackets, and the rest.
        page: A Markdown file: a heading, the idea in one paragraph, then equations, assumptions and departures.
        claims: From a `Reproduction` to each `Claim`.
        figures: From a `Reproduction` to each `Figure`.
        method: The method that the paper used.
        findings: What `zoo compare` adds about the paper's approximation: a figure, and sentences with its numbers.
        values: Parameters as the paper simulated them, such as `{"lapse": 0}`, unless the user sets others.
        calibrations: By method, the values of assumed constants that were calibrated under that method.
    """

    citation: str
    page: Path | None = None
    claims: Callable[[Reproduction], Iterable[Claim]] = nothing
    figures: Callable[[Reproduction], Iterable[Figure]] = nothing
    method: str = "exact"
    findings: Callable[[Reproduction], tuple[Figure, list[str]]] | None = None
    values: Mapping[str, Any] = field(default_factory=dict)
    calibrations: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
