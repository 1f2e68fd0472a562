"""The methods by name, and which of them suit a model."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from graphs.core.errors import ModelError, listing, unknown
from graphs.declare.parameters import Parameter
from graphs.inference.discrete.exact import Exact
from graphs.inference.discrete.loopy import Loopy
from graphs.inference.discrete.marginal import Marginal
from graphs.inference.discrete.mean_field import MeanField
from graphs.inference.discrete.sampling import Importance

ALL_METHODS = ("exact", "loopy", "mean-field", "marginal", "optimistic", "importance", "particles", "nuts")
NETWORK_SCHEMES: dict[str, Any] = {scheme.name: scheme for scheme in (Exact, Loopy, MeanField, Marginal, Importance)}


def choose(suitable: Mapping[str, Any], method: Any, seed: int | None = None, **settings: Any) -> Any:
    """A scheme from its name and settings. `suitable` holds classes, or schemes with settings of their own.

    A scheme that is passed keeps its settings, and takes the model's own for those that are None.
    """
    name = getattr(method, "name", method)
    if not isinstance(name, str) or name not in suitable:
        if name in ALL_METHODS:
            raise ModelError(f"The method '{name}' does not suit this model. These do: {listing(suitable)}.")
        raise unknown("method", name, suitable)
    scheme = suitable[name] if isinstance(method, str) else method
    if isinstance(scheme, type):
        scheme = scheme()
    known = [field.name for field in dataclasses.fields(scheme)]
    for setting in settings:
        if setting not in known:
            raise unknown("setting", setting, known, f"for the method '{name}'")
    settings = {setting: _typed(setting, value, getattr(scheme, setting)) for setting, value in settings.items()}
    if "seed" in known and seed is not None:
        settings["seed"] = seed
    if type(suitable[name]) is type(scheme):
        unset = (setting for setting in known if getattr(scheme, setting) is None)
        settings = {setting: getattr(suitable[name], setting) for setting in unset} | settings
    return dataclasses.replace(scheme, **settings) if settings else scheme


def _typed(name: str, value: Any, default: Any) -> Any:
    """A setting that was typed as text, as a flag or a number."""
    if not isinstance(value, str) or isinstance(default, str):
        return value
    parsed = Parameter(default if isinstance(default, bool) else 0.0).check(name, value)
    return int(parsed) if isinstance(parsed, float) and parsed.is_integer() else parsed
