"""The one error that a user's mistake raises, and the wording that its messages share."""

import difflib
from collections.abc import Iterable
from numbers import Integral

MOST_NAMES_LISTED = 80


class ModelError(ValueError):
    """A fault in a declaration, in evidence or in data."""


class UnsettledError(ModelError):
    """`exact` could not make sure of its answer."""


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
