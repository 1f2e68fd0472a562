"""Lets a notebook show a declaration as its diagram."""

import pkgutil
from typing import Any


def drawing(name: str) -> Any:
    """A function of `graphs.drawing`, found by name: that layer builds on the others, so they cannot import it."""
    return pkgutil.resolve_name(f"graphs.drawing:{name}")


class Drawable:
    def _repr_svg_(self) -> str:
        return drawing("to_svg")(self)
