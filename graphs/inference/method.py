"""What all methods share: a name, and settings that may depend on a model's parameters."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import jax
import numpy as np

from graphs.core.arrays import Array
from graphs.core.errors import ModelError
from graphs.declare.parameters import Parameter, Values


def is_open(setting: Any) -> bool:
    """Whether a setting's value is not known until the parameters are."""
    return callable(setting) or isinstance(setting, Parameter)


def check_range(name: str, setting: Any, low: float, high: float = np.inf) -> None:
    if not (is_open(setting) or (isinstance(setting, int | float | np.number) and low <= setting <= high)):
        allowed = f"from {low:g} to {high:g}" if high < np.inf else f"at least {low:g}"
        raise ModelError(f"{name} must be {allowed}, not {setting}.")


@dataclass(frozen=True)
class Method:
    """A frozen dataclass whose fields are its settings."""

    name: ClassVar[str]
    suits_like: ClassVar[str | None] = None
    """A user's subclass suits every model that the method of this name does."""
    traceable: ClassVar[bool] = True
    """Whether it runs under JAX and draws no random numbers, as a fit needs."""
    differentiable: ClassVar[bool] = True
    """Whether fits differentiate it automatically. Otherwise they take finite differences."""

    @property
    def settings(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def parameters(self) -> dict[str, Parameter]:
        """The settings that are declared as parameters, which a model gains when it runs under this method."""
        return {name: setting for name, setting in self.settings.items() if isinstance(setting, Parameter)}

    @property
    def label(self) -> str:
        """Its name, with the settings that are not the usual ones."""
        changed = [field.name for field in fields(self) if getattr(self, field.name) != field.default]
        shown = [f"{name}={'...' if is_open(self.settings[name]) else self.settings[name]}" for name in changed]
        return self.name + f"({', '.join(shown)})" * bool(shown)

    def holding(self, **settings: Any) -> Self:
        """A copy with these values unchecked, since they may be traced."""
        twin = copy.copy(self)
        vars(twin).update(settings)
        return twin

    def at(self, values: Values) -> Self:
        """With each open setting evaluated: to a number, or to an array with one for each agent."""
        known = {*values.shared, *values.varying, *dict(values.options), *dict(values.tied)}
        plain, by_agent = {}, {}
        for name, setting in self.settings.items():
            if isinstance(setting, Parameter) and name not in known:
                plain[name] = setting.default
            elif isinstance(setting, Parameter) and setting.is_option:
                plain[name] = getattr(values.reader(), name)
            elif is_open(setting):
                found = values(setting if callable(setting) else lambda p, name=name: getattr(p, name))
                if found.size == 1 and not isinstance(found, jax.Array):
                    plain[name] = found.item()
                else:
                    by_agent[name] = found
        return (replace(self, **plain) if plain else self).holding(**by_agent)

    @property
    def by_agent(self) -> dict[str, Array]:
        """After `at`, the values that have the agents on their last axis."""
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray | jax.Array)}

    def arranged(self, arrange: Callable[[Array], Array]) -> Self:
        return self.holding(**{name: arrange(value) for name, value in self.by_agent.items()})
