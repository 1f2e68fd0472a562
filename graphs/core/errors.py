"""The one error that a user's mistake raises, and the wording that its messages share."""

import difflib
from collections.abc import Callable, Iterable
from numbers import Integral
from typing import Any

MOST_NAMES_LISTED = 80


class ModelError(ValueError):
    """A fault in a declaration, in evidence or in data."""


class UnknownNameError(ModelError, AttributeError):
    """A missing attribute that is the user's mistake; `hasattr` and `copy` need the second base."""


def listing(names: Iterable[object]) -> str:
    shown = [str(name) for name in names]
    hidden = len(shown) - MOST_NAMES_LISTED
    return (", ".join(shown[:MOST_NAMES_LISTED]) or "none") + (f" and {hidden} more" if hidden > 0 else "")


def unknown(kind: str, name: object, allowed: Iterable[object], where: str = "") -> UnknownNameError:
    """An error that suggests the nearest name and lists all that are allowed."""
    names = [str(option) for option in allowed]
    by_lower_case = {option.lower(): option for option in names}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    hint = f" Did you mean '{by_lower_case[nearest[0]]}'?" if nearest else ""
    place = f" {where}" if where else ""
    return UnknownNameError(f"Unknown {kind} '{name}'{place}.{hint} Allowed: {listing(names)}.")


def check_count(what: str, count: object, most: int, least: int = 1) -> int:
    if isinstance(count, bool) or not isinstance(count, Integral) or not least <= int(count) <= most:
        raise ModelError(f"{what} must be a whole number from {least} to {most:,}, not {count}.")
    return int(count)


def apply_edit(edit: Callable[[Any], object] | None, twin: object) -> None:
    """An edit changes its argument. One that returns a changed copy, as `with_values` does, would be lost."""
    parts = [twin, *(getattr(twin, side, twin) for side in ("world", "beliefs"))]
    result = edit(twin) if edit else None
    if any(type(result) is type(part) for part in parts) and all(result is not part for part in parts):
        raise ModelError("An edit must change its argument, but this one returns a new copy. Pass values to `variant`.")


class Named(dict[str, Any]):
    """A mapping that is handed to a user's function, and names what it holds if they ask for something else."""

    def __missing__(self, name: str) -> Any:
        raise unknown("name", name, self, "at this point of the trial")
