"""The methods by name, and which of them suit a model."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

from graphs.core.errors import ModelError, listing, unknown
from graphs.declare.blueprint import Blueprint
from graphs.declare.parameters import Parameter
from graphs.inference.discrete.circular import Circular
from graphs.inference.discrete.exact import Exact
from graphs.inference.discrete.loopy import Loopy
from graphs.inference.discrete.marginal import Marginal
from graphs.inference.discrete.mean_field import MeanField
from graphs.inference.discrete.sampling import Importance, Particles
from graphs.inference.method import Method

ALL_METHODS = (
    "exact",
    "loopy",
    "mean-field",
    "marginal",
    "circular",
    "optimistic",
    "gaussian",
    "importance",
    "particles",
    "nuts",
)
NETWORK_SCHEMES: dict[str, Any] = {
    scheme.name: scheme for scheme in (Exact, Loopy, MeanField, Marginal, Importance, Circular)
}


def network_schemes(blueprint: Blueprint) -> dict[str, Any]:
    return NETWORK_SCHEMES | ({"particles": Particles} if blueprint.temporal else {})


def is_method(thing: Any) -> bool:
    return isinstance(thing, Method) or (isinstance(thing, type) and issubclass(thing, Method))


def is_users(method: Any) -> bool:
    return is_method(method) and not method.__module__.startswith("graphs.")


def as_scheme(method: Any) -> Any:
    """An instance, with a user's class checked."""
    kind = method if isinstance(method, type) else type(method)
    if is_users(method):
        name = getattr(kind, "name", None)
        if not isinstance(name, str) or name in ALL_METHODS:
            raise ModelError(f"{kind.__name__} needs a name of its own, as in: name = '{kind.__name__.lower()}'.")
        if "__dataclass_fields__" not in vars(kind) and inspect.get_annotations(kind).keys() - {"name"}:
            raise ModelError(f"{kind.__name__} has settings, so declare it with @dataclass(frozen=True).")
    try:
        scheme = kind() if method is kind else method
        hash(scheme)
    except TypeError as error:
        raise ModelError(
            f"Each setting of {kind.__name__} needs a default, and a tuple in place of a list or an array: {error}."
        ) from None
    return scheme


def suits(suitable: Mapping[str, Any], method: Any) -> bool:
    if isinstance(method, str):
        return method in suitable
    if is_users(method):
        return method.suits_like in suitable
    return method.name in suitable and type(as_scheme(suitable[method.name])) is type(as_scheme(method))


def choose(suitable: Mapping[str, Any], method: Any, seed: int | None = None, **settings: Any) -> Any:
    """A scheme from its name and settings. `suitable` holds classes, or schemes with settings of their own.

    A scheme that is passed keeps its settings, and takes the model's own for those that are None.
    """
    if not is_method(method) and not (isinstance(method, str) and method in (*suitable, *ALL_METHODS)):
        raise unknown("method", method, suitable)
    name = method if isinstance(method, str) else as_scheme(method).name
    if not suits(suitable, method):
        raise ModelError(f"The method '{name}' does not suit this model. These do: {listing(suitable)}.")
    scheme = as_scheme(suitable[name] if isinstance(method, str) else method)
    known = [field.name for field in dataclasses.fields(scheme)]
    for setting in settings:
        if setting not in known:
            raise unknown("setting", setting, known, f"for the method '{name}'")
    settings = {setting: _typed(setting, value, getattr(scheme, setting)) for setting, value in settings.items()}
    if "seed" in known and seed is not None:
        settings["seed"] = seed
    if type(suitable.get(name)) is type(scheme):
        unset = (setting for setting in known if getattr(scheme, setting) is None)
        settings = {setting: getattr(suitable[name], setting) for setting in unset} | settings
    return dataclasses.replace(scheme, **settings) if settings else scheme


def _typed(name: str, value: Any, default: Any) -> Any:
    """A setting that was typed as text, as a flag or a number."""
    if not isinstance(value, str) or isinstance(default, str):
        return value
    parsed = Parameter(default if isinstance(default, bool) else 0.0).check(name, value)
    return int(parsed) if isinstance(parsed, float) and parsed.is_integer() else parsed
