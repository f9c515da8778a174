"""What a server says of the files at an address."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from graphshoal.errors import InputError


@dataclass(frozen=True)
class RemoteFile:
    name: str
    """Its path below the listing's base."""
    size_bytes: int | None
    version: str | None
    """Changes whenever the contents do. None if the server gives no such thing."""
    read: Callable[[int], Iterator[bytes]]
    """Streams this version from an offset on."""


@dataclass(frozen=True)
class Listing:
    files: list[RemoteFile]
    pattern: str
    """The file, folder or glob that stands for the files, below the base."""

    @property
    def size_bytes(self) -> int:
        return sum(file.size_bytes or 0 for file in self.files)


def changed(url: str) -> InputError:
    return InputError(f"{url} changed while it was being downloaded. Run the command again once it is complete.")
