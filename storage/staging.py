"""Inputs that are first made into plain local files: those at a URL, and the graph formats.

The copies lie in the run folder, one folder for each source, until `graphshoal clean`. Their contents are
fingerprinted like those of any file, so moving an input between a bucket and a disk reruns nothing.
"""

import glob
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import xxhash

from graphshoal.errors import InputError
from graphshoal.resources import Resources
from graphshoal.settings import Inputs
from graphshoal.storage.graph_files import formats
from graphshoal.storage.paths import local
from graphshoal.storage.remote import urls

if TYPE_CHECKING:
    import pyarrow as pa

    from graphshoal.storage.remote.listing import Listing

FOLDER = ".graphshoal-inputs"
_COPY = re.compile(r"[0-9a-f]{16}")


def source_name(typed: str) -> str:
    """A URL without its secrets, or a local path."""
    return urls.public(typed) if urls.is_url(typed) else str(local(typed))


def holds_nodes(source: str) -> bool:
    """Whether a file of edges holds the nodes' features too."""
    name = urls.file_name(source) if urls.is_url(source) else source
    if name.lower().endswith(".h5ad"):
        return True
    return bool(formats.format_of(Path(source))) if Path(source).is_file() else formats.has_graph_suffix(name)


def copied_bytes(root: Path) -> int:
    return sum(path.stat().st_size for path in (root / FOLDER).rglob("*") if path.is_file())


def remove_copies(root: Path, spared: Collection[str] = ()) -> int:
    """From a run folder. Returns the bytes freed."""
    before = copied_bytes(root)
    for folder in (root / FOLDER).glob("*"):
        if _COPY.fullmatch(folder.name) and folder.name not in spared and not folder.is_symlink():
            shutil.rmtree(folder)
    if (root / FOLDER).is_dir() and not any((root / FOLDER).iterdir()):
        (root / FOLDER).rmdir()
    return before - copied_bytes(root)


@dataclass
class Staging:
    root: Path
    resources: Resources
    weight_column: str | None = None
    _typed: dict[str, str] = field(default_factory=dict)
    """For each copy in use, the start of its path and what the user calls it."""
    _used: set[str] = field(default_factory=set)
    _is_fresh: bool = False
    """Whether all of a job's inputs were looked at, so that a copy which is not in use is another job's."""

    def local(self, inputs: Inputs, refresh: bool = False, roles: Collection[str] | None = None) -> Inputs:
        """The inputs, or those of `roles`, as plain files. With `refresh`, servers are asked for newer versions."""
        sources = {role: source for role, source in inputs.sources().items() if roles is None or role in roles}
        copies = {}
        if remote := list(dict.fromkeys(filter(urls.is_url, sources.values()))):
            from graphshoal.storage.remote import transfer

            # All are listed first, so that a mistake in one is found before the long download of another.
            listings = {url: transfer.list_files(url) if refresh else None for url in remote}
            copies = {url: self.download(url, listing) for url, listing in listings.items()}
        is_whole = inputs.edges == inputs.features
        found = {role: self._plain(role, copies.get(source, source), is_whole) for role, source in sources.items()}
        self._is_fresh |= refresh
        return inputs.model_copy(update=found)

    def download(self, url: str, listing: "Listing | None") -> str:
        """A copy of the listed files. Without a listing, the copy that there is, or else a new one."""
        from graphshoal.storage.remote import transfer

        folder = self._folder(url)
        if listing or not (copy := transfer.copied(folder)):
            copy = transfer.copy(url, listing or transfer.list_files(url), folder)
        base = f"{folder / transfer.FILES}/"
        below = copy.removeprefix(base).removeprefix(glob.escape(base))
        self._typed |= {copy: url} if urls.split(url)[0] in urls.WEB else {base: url.rstrip("/").removesuffix(below)}
        return copy

    def remove_unused(self) -> None:
        if self._is_fresh:
            remove_copies(self.root, self._used)

    def abandon(self) -> None:
        """After a refused first run. Downloads stay, for the run that corrects the mistake."""
        remove_copies(self.root, [name for name in self._used if (self.root / FOLDER / name / "state").exists()])

    def _folder(self, *key: object) -> Path:
        self._used.add(name := xxhash.xxh3_64_hexdigest(repr(key).encode()))
        return self.root / FOLDER / name

    @contextmanager
    def explained(self) -> Iterator[None]:
        """A message about a copy names the user's own file or address instead."""
        try:
            yield
        except InputError as error:
            message = str(error)
            for path, name in reversed(self._typed.items()):
                message = message.replace(path, name).replace(glob.escape(path), name)
            error.args = (message,)
            raise

    def _plain(self, role: str, source: str, is_whole: bool) -> str | None:
        """None for the features of a file that has none. `is_whole` says that one file is both edges and features."""
        if role == "features" and is_whole and source.lower().endswith(".h5ad") and Path(source).is_file():
            from graphshoal.storage.single_cell.h5ad import Cells

            return source if Cells.open(source).has_features else None
        if not (form := formats.format_of(path := Path(source))):
            return source
        stat = path.stat()
        folder = self._folder(source, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, self.weight_column, is_whole)
        edges, nodes = folder / "edges.arrow", folder / "nodes.arrow"
        self._typed |= {str(edges): f"the edges of {source}", str(nodes): f"the nodes of {source}"}
        if not (edges.is_file() and nodes.is_file()):
            from graphshoal.storage.graph_files.tables import read_tables

            tables = read_tables(path, form, self.weight_column, not is_whole, self.resources.spare_bytes())
            for table, place in zip(tables, (edges, nodes), strict=True):
                _save(table, place)
        return str(edges if role == "edges" else nodes)


@contextmanager
def temporary(resources: Resources, weight_column: str | None = None) -> Iterator[Staging]:
    with TemporaryDirectory(prefix="graphshoal-") as folder:
        staging = Staging(Path(folder), resources, weight_column)
        with staging.explained():
            yield staging


def _save(table: "pa.Table", path: Path) -> None:
    import pyarrow as pa

    from graphshoal.storage.run.store import sync

    path.parent.mkdir(parents=True, exist_ok=True)
    with pa.ipc.new_file(str(draft := path.with_suffix(".part")), table.schema) as file:
        file.write_table(table, 2**16)
    sync(draft)
    draft.replace(path)
