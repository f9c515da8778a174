"""Formats that hold a whole data set: OGB, Reddit, gnn-benchmark, Planetoid, MATLAB and AnnData."""

from pathlib import Path

from graphshoal.storage.readers.archive import Member, members
from graphshoal.storage.readers.bundles import gnn_benchmark, matlab, ogb, planetoid, reddit
from graphshoal.storage.readers.sources import Bundle


def open_bundle(source: str) -> Bundle | None:
    """The data set in a file, folder or glob; None where it is none of these formats."""
    from graphshoal.storage.single_cell.h5ad import Cells, is_h5ad  # which streams with this package's parts

    if is_h5ad(source):
        return Cells.open(source).bundle()
    path = Path(source)
    if path.is_file() and path.suffix.lower() == ".npz":
        return gnn_benchmark.open_npz(path)
    if path.is_file() and path.suffix.lower() == ".mat":
        return matlab.open_mat(path)
    contents = _contents(path)
    return ogb.open_raw(source, contents) or reddit.open_pair(contents) or planetoid.open_pickles(source)


def _contents(path: Path) -> dict[str, Member]:
    """The files of a zip, or of a folder and its `raw`, by their bare names."""
    if path.is_dir():
        return {file.name: Member.of(file) for pattern in ("*", "raw/*") for file in path.glob(pattern)}
    if path.is_file() and path.suffix.lower() == ".zip":
        return {name.rpartition("/")[2]: member for name, member in members(Member.of(path))}
    return {}
