"""One attempt to reproduce a paper: its claims and figures share the simulations that they ask for."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any


@dataclass
class Reproduction:
    """What a paper's `claims` and `figures` are handed.

    Attributes:
        declared: The `zoo.Model`, with the user's values and the paper's.
        method: The scheme, or its name, to pass on to simulations.
        seed: The seed to pass on to them.
    """

    declared: Any
    method: Any
    seed: int = 0
    full: bool = True
    """Whether to use the paper's sample sizes."""
    _results: dict[Any, Any] = field(default_factory=dict)

    @cached_property
    def model(self) -> Any:
        """At the values to reproduce with, which include the constants that were calibrated under this method."""
        constants = self.declared.paper.calibrations.get(self.declared.scheme(self.method).name, {})
        return self.declared.with_values(**{n: own for n, own in constants.items() if n not in self.declared.values})

    def by(self, method: str) -> Reproduction:
        """The same attempt under another method, with the results so far."""
        return replace(self, method=method)

    def size(self, full: int, quick: int) -> int:
        """A sample size: the paper's, or a smaller one for `--quick` and the gallery."""
        return full if self.full else quick

    def once[T](self, experiment: Callable[..., T], *arguments: Any, **settings: Any) -> T:
        """`experiment(self, ...)`, run at most once for these arguments."""
        key = (self.method, experiment, arguments, tuple(sorted(settings.items())))
        if key not in self._results:
            self._results[key] = experiment(self, *arguments, **settings)
        return self._results[key]
