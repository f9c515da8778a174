"""DGL's Reddit: features and labels in one npz, and a SciPy COO matrix of ones in another."""

from collections.abc import Iterator

from graphshoal.storage.readers.archive import Member
from graphshoal.storage.readers.bundles.parts import packed_classes, packed_rows
from graphshoal.storage.readers.npz_stream import Npz
from graphshoal.storage.readers.sources import Bundle, EdgeBatch, EdgeList


def open_pair(contents: dict[str, Member]) -> Bundle | None:
    if not {"reddit_data.npz", "reddit_graph.npz"} <= contents.keys():
        return None
    data, graph = Npz(contents["reddit_data.npz"]), Npz(contents["reddit_graph.npz"])
    features = data["feature"]
    nodes = features.shape[0]

    def edges() -> EdgeList:
        rows = graph["row"]

        def batches(count: int) -> Iterator[EdgeBatch]:
            return (EdgeBatch(*ends) for ends in zip(rows.batches(count), graph["col"].batches(count), strict=True))

        return EdgeList(rows.shape[0], False, batches)

    return Bundle(nodes, edges, lambda: packed_rows(features, nodes), lambda: packed_classes(data["label"], nodes))
