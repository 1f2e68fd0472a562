"""The studies of the layers below, for models that are given by name, by path or as bare declarations."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from zoo.catalogue import as_models
from zoo.fitting import recovery, selection
from zoo.simulation import diff as difference
from zoo.simulation import sweep as sweeping


@functools.wraps(sweeping.sweep)
def sweep(model: Any, *arguments: Any, **settings: Any) -> sweeping.Sweep:
    return sweeping.sweep(as_models([model])[0], *arguments, **settings)


@functools.wraps(difference.diff)
def diff(old: Any, new: Any, **settings: Any) -> difference.Difference:
    first, second = as_models([old, new])
    return difference.diff(first, second, **settings)


@functools.wraps(recovery.recover)
def recover(model: Any, rivals: Any = (), **settings: Any) -> recovery.Recovery:
    first, *others = as_models([model, *rivals] if type(rivals) in (list, tuple) else [model, rivals])
    return recovery.recover(first, others, **settings)


@functools.wraps(selection.select)
def select(
    data: Any, models: Sequence[Any] | Mapping[str, Any], *arguments: Any, **settings: Any
) -> selection.Selection:
    listed = as_models(list(models.values()) if isinstance(models, Mapping) else models)
    named = dict(zip(models, listed, strict=True)) if isinstance(models, Mapping) else listed
    return selection.select(data, named, *arguments, **settings)
