"""One process at a time writes to a run folder, and a folder in which no run began is left as it was found."""

import fcntl
import itertools
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from graphshoal.errors import InputError
from graphshoal.storage.paths import local
from graphshoal.storage.run.folder import WORK, RunFolder
from graphshoal.storage.run.manifest import Manifest
from graphshoal.storage.run.outputs import require_free
from graphshoal.storage.run.writable import WritableFolder

LOCK = ".lock"


@contextmanager
def locked(root: Path, new_outputs: Iterable[str] | None = None, durable: bool = True) -> Iterator[WritableFolder]:
    """The lock goes when its process does, however that ends. With `new_outputs`, a run folder may be started."""
    made: list[Path] = []
    if new_outputs is None or RunFolder.exists(local(root)):
        RunFolder.open(root)
    else:
        if root.is_file():
            raise InputError(f"--out {root} is a file. Name a folder.")
        require_free(root, (WORK, *new_outputs), InputError)
        made = list(itertools.takewhile(lambda path: not os.path.lexists(path), (root / LOCK, root, *root.parents)))
        root.mkdir(parents=True, exist_ok=True)
    with (root / LOCK).open("ab") as lock:  # appending spares a user's own file of this name
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            (root / LOCK).stat()  # the process that held it may have removed it
        except (BlockingIOError, FileNotFoundError):
            raise InputError(f"Another process is working in {root}. Wait for it, or use another --out.") from None
        try:
            manifest = RunFolder.open(root).manifest if RunFolder.exists(root) else Manifest(metrics="")
            state = WritableFolder(root.absolute(), manifest, durable)
            state.recover()
            yield state
        finally:
            if not RunFolder.exists(root):
                for path in made:
                    with suppress(OSError):
                        path.rmdir() if path.is_dir() else path.unlink()
            fcntl.flock(lock, fcntl.LOCK_UN)  # a forked child would otherwise go on holding it
