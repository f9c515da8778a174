"""Generated twins of the large public archives, with their names, layouts and types, and a server for them.

python benchmarks/twin.py papers100m --scale 0.05 --out /big/twins
"""

import argparse
import gzip
import io
import shutil
import tempfile
import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
from isal import isal_zlib
from scipy import sparse

from graphshoal.pipeline.cli.synth import synthesize
from graphshoal.storage.datasets.catalogue import dataset

NAMES = ("arxiv", "products", "reddit", "papers100m")
_PIECE_VALUES = 2**22


def twin(name, folder, scale, *, edges_by_columns=False, labelled=None, **options):
    """Write the archive of a data set at a share of its size. Options go to `synthesize`."""
    real = dataset(name)
    nodes, edges = round(scale * real.shape.nodes), round(scale * real.shape.entries / 2)
    path = folder / real.remotes[0].name
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        made = synthesize(Path(scratch), nodes, edges, real.shape.columns, real.classes, **options)
        arrays = [np.load(file, mmap_mode="r") for file in (made.edges, made.features, made.labels)]
        draft = Path(scratch) / path.name
        if name == "papers100m":
            share = labelled or real.shape.labelled / real.shape.nodes
            papers100m(draft, *arrays, labelled=share, edges_by_columns=edges_by_columns)
        else:
            (reddit if name == "reddit" else ogb_text)(draft, *arrays)
        return draft.replace(path)


def papers100m(path, edges, features, labels, *, labelled, edges_by_columns=False):
    """Two deflated npz in a deflated zip. Labels are floats, and NaN for all but a share of the nodes."""
    known = np.random.default_rng(0).random(len(labels)) < labelled
    inner = {
        "data.npz": {
            "edge_index": (edges.T, np.int64, edges_by_columns),
            "num_nodes_list": (np.array([len(labels)]), np.int64, False),
            "num_edges_list": (np.array([len(edges)]), np.int64, False),
            "node_feat": (features, np.float32, False),
            "node_year": (np.full((len(labels), 1), 2019), np.int64, False),
        },
        "node-label.npz": {"node_label": (np.where(known, labels, np.nan)[:, None], np.float32, False)},
    }
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("papers100M-bin/RELEASE_v1.txt", "A generated twin.\n")
        for name, arrays in inner.items():
            with tempfile.TemporaryFile(dir=path.parent) as npz:  # seekable, so that sizes precede the data
                _save_npz(npz, arrays)
                npz.seek(0)
                with _member(archive, f"papers100M-bin/raw/{name}") as member:
                    shutil.copyfileobj(npz, member, _PIECE_VALUES)
        archive.writestr("papers100M-bin/split/time/train.csv.gz", _csv_gz(np.flatnonzero(known), "%d"))


def ogb_text(path, edges, features, labels):
    tables = {
        "edge": _csv_gz(edges, "%d"),
        "node-feat": _csv_gz(features, "%.9g"),
        "node-label": _csv_gz(labels, "%d"),
        "num-node-list": _csv_gz([len(labels)], "%d"),
        "num-edge-list": _csv_gz([len(edges)], "%d"),
    }
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, table in tables.items():
            archive.writestr(f"{path.stem}/raw/{name}.csv.gz", table)


def reddit(path, edges, features, labels):
    """Its matrix has both directions of each edge."""
    data, graph, ends = io.BytesIO(), io.BytesIO(), np.concatenate([edges, edges[:, ::-1]])
    np.savez(data, feature=features.astype(np.float64), label=labels, node_ids=np.arange(len(labels)))
    sparse.save_npz(graph, sparse.coo_matrix((np.ones(len(ends)), tuple(ends.T)), (len(labels), len(labels))))
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("reddit_data.npz", data.getvalue())
        archive.writestr("reddit_graph.npz", graph.getvalue())


def _csv_gz(rows, number_format):
    text = io.BytesIO()
    np.savetxt(text, rows, number_format, ",")
    return gzip.compress(text.getvalue(), 1)


def _member(archive, name):
    member = archive.open(name, "w", force_zip64=True)
    member._compressor = isal_zlib.compressobj(1, isal_zlib.DEFLATED, -15)  # zlib would take minutes
    return member


def _save_npz(file, arrays):
    """As `np.savez_compressed`, converting a piece at a time."""
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as npz:
        for key, (array, dtype, by_columns) in arrays.items():
            header = {"descr": np.dtype(dtype).str, "fortran_order": by_columns, "shape": array.shape}
            with _member(npz, f"{key}.npy") as member:
                np.lib.format.write_array_header_1_0(member, header)
                for piece in np.nditer(
                    array, ["external_loop", "buffered"], op_dtypes=dtype, casting="same_kind",
                    order="F" if by_columns else "C", buffersize=_PIECE_VALUES,
                ):  # fmt: skip
                    member.write(piece.tobytes())


class Handler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def served(folder, handler=Handler):
    """Yield the loopback URL of a folder, for GRAPHSHOAL_MIRROR."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=NAMES)
    parser.add_argument("--scale", type=float, required=True, help="the share of the real nodes and edges")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    print(twin(options.name, options.out, options.scale))
