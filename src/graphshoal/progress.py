"""Progress on stderr: bars on a terminal, plain lines elsewhere, and nothing unless asked for."""

import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from datetime import timedelta

from graphshoal.errors import InputWarning

_SECONDS_BETWEEN_LINES = 10.0
_shown: ContextVar[bool] = ContextVar("shown", default=False)

Advance = Callable[[float], None]


@contextmanager
def shown(on: bool = True) -> Iterator[None]:
    """Show the progress of whatever this thread runs inside the block."""
    token = _shown.set(on)
    try:
        yield
    finally:
        _shown.reset(token)


def is_shown() -> bool:
    return _shown.get()


def say(message: str) -> None:
    if _shown.get():
        print(message, file=sys.stderr, flush=True)


def warn(notes: Iterable[str]) -> None:
    """Tell of input that is not used: with the progress, or as a Python warning where that is not shown."""
    for note in notes:
        if _shown.get():
            say(note)
        else:
            warnings.warn(note, InputWarning, stacklevel=3)


@contextmanager
def bar(label: str, total: float, unit: str, done: float = 0) -> Iterator[Advance]:
    """Yield a function that counts finished work, from any thread. `done` is what an earlier process finished."""
    started = last_line = time.monotonic()
    count, is_first = done, True
    turn, context = threading.Lock(), copy_context()  # another thread's own context shows no progress

    def add(amount: float) -> None:
        """The rate counts from the end of the first piece of work, which also waits for set-up."""
        nonlocal count, done, started, is_first
        count += amount
        if is_first:
            done, started, is_first = count, time.monotonic(), False

    def pace() -> str:
        rate = (count - done) / max(time.monotonic() - started, 1e-9)
        if not rate:
            return "under way"
        left = timedelta(seconds=round(max(total - count, 0) / rate))
        return f"{rate:,.{0 if rate >= 100 else 1}f} {unit}/s, {left} left"

    if _shown.get() and sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

        columns = TextColumn(f"  {label}", markup=False), BarColumn(), TaskProgressColumn()
        with Progress(*columns, "{task.description}", console=Console(stderr=True), transient=True) as live:
            task = live.add_task("", total=total, completed=int(done))

            def draw(amount: float) -> None:
                with turn:
                    add(amount)
                    live.update(task, completed=count, description=pace())

            yield draw
        return

    def log(amount: float) -> None:
        nonlocal last_line
        with turn:
            add(amount)
            if time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                context.run(say, f"  {label}: {count / max(total, count, 1):.0%}, {pace()}")

    yield log


def size(n_bytes: float) -> str:
    """A size in the units that `--memory` takes."""
    return f"{n_bytes / 2**30:.1f} GiB" if n_bytes >= 2**30 else f"{n_bytes / 2**20:.0f} MiB"
