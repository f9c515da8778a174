"""How often, and after what waits, a failed transfer is tried again."""

import time
from collections.abc import Callable
from typing import TypeVar

from graphshoal import progress
from graphshoal.errors import GraphshoalError

T = TypeVar("T")

_PAUSES_SECONDS = (0, 1, 4, 8, 15, 30, 60, 120)
"""The waits before each new try. They start again whenever new bytes arrive."""
_HASTY_TRIES = 3
"""How many of those go to a server that has neither sent bytes nor said that it is busy."""
_LONGEST_PAUSE_SECONDS = 900


class TransferError(Exception):
    """A failure that another try may get past. Its text holds no address."""

    def __init__(self, cause: str, busy_seconds: float | None = None) -> None:
        super().__init__(cause)
        self.busy_seconds = busy_seconds
        """The least wait, if the server has said that it is busy."""


def patiently(url: str, attempt: Callable[[], T], arrived_bytes: Callable[[], int] = lambda: 0) -> T:
    first_bytes = most_bytes = arrived_bytes()
    failures = 0
    while True:
        try:
            return attempt()
        except TransferError as error:
            if arrived_bytes() > most_bytes:
                failures, most_bytes = 0, arrived_bytes()
            is_worth_waiting = error.busy_seconds is not None or most_bytes > first_bytes
            if failures >= len(_PAUSES_SECONDS if is_worth_waiting else _PAUSES_SECONDS[:_HASTY_TRIES]):
                raise GraphshoalError(
                    f"{url} could not be transferred ({error}). Run the same command again: what has arrived is kept."
                ) from None
            if pause := min(max(_PAUSES_SECONDS[failures], error.busy_seconds or 0), _LONGEST_PAUSE_SECONDS):
                progress.say(f"  {url}: {error}; trying again in {pause:.0f} s")
                time.sleep(pause)
            failures += 1
