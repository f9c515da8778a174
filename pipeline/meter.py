"""The time and the peak anonymous memory of a stage."""

import ctypes
import gc
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from graphshoal.resources import anonymous_bytes

_SECONDS_BETWEEN_SAMPLES = 0.02


@contextmanager
def metered() -> Iterator[dict[str, float]]:
    """Yield a dict that holds `seconds` and `peak_memory_bytes` after the block."""
    readings: dict[str, float] = {}
    over = threading.Event()
    peak = anonymous_bytes()

    def watch() -> None:
        nonlocal peak
        while not over.wait(_SECONDS_BETWEEN_SAMPLES):
            peak = max(peak, anonymous_bytes())

    watcher = threading.Thread(target=watch, daemon=True)
    started = time.perf_counter()
    watcher.start()
    try:
        yield readings
    finally:
        over.set()
        watcher.join()
    after = anonymous_bytes()
    readings.update(seconds=round(time.perf_counter() - started, 3), peak_memory_bytes=max(peak, after))
    gc.collect(0)
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)  # glibc keeps freed memory, which would come out of the next stage's budget
