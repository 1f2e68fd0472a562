"""The one limit on memory, which is checked before anything large is allocated."""

from graphs.core.errors import ModelError

MOST_NUMBERS = 2**29
NUMBERS_A_GIB = 2**27


class TooLargeError(ModelError):
    """The work would not fit in memory."""


def check_memory(numbers: int, what: str, advice: str = "Ask for fewer.") -> int:
    if numbers > MOST_NUMBERS:
        raise TooLargeError(
            f"{what} would need {min(numbers, 10**300) / NUMBERS_A_GIB:.3g} GiB of memory, and the limit is "
            f"{MOST_NUMBERS / NUMBERS_A_GIB:g} GiB. {advice}"
        )
    return numbers
