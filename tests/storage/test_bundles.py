import gzip
import io
import pickle
import tracemalloc
import zipfile
from collections import defaultdict

import numpy as np
import pytest
from scipy import sparse
from scipy.io import savemat

import twin
from graphshoal.errors import InputError
from graphshoal.storage.readers.archive import Member, members
from graphshoal.storage.readers.bundles import open_bundle
from graphshoal.storage.readers.npz_stream import Npz

RANDOM = np.random.default_rng(0)
EDGES = RANDOM.integers(300, size=(2000, 2), dtype=np.int32)
FEATURES = RANDOM.standard_normal((300, 7), np.float32)
LABELS = RANDOM.integers(5, size=300, dtype=np.int32)


def edges_of(bundle, count=333):
    batches = list(bundle.edges().batches(count))
    assert max(len(batch.sources) for batch in batches) <= count
    return np.concatenate([np.stack(batch[:2], axis=1) for batch in batches])


def features_of(bundle):
    return np.vstack([rows.toarray() if sparse.issparse(rows) else rows for rows in bundle.features().batches(64)])


def unzipped(path):
    with zipfile.ZipFile(path) as archive:
        archive.extractall(path.parent / "unzipped")
    return path.parent / "unzipped" / ("" if path.stem == "reddit" else path.stem)


@pytest.mark.parametrize("form", [lambda path: path, unzipped], ids=["zip", "folder"])
class TestArchives:
    @pytest.mark.parametrize("by_columns", [False, True])
    def test_papers100m(self, tmp_path, form, by_columns):
        path = tmp_path / "papers100M-bin.zip"
        twin.papers100m(path, EDGES, FEATURES, LABELS, labelled=0.3, edges_by_columns=by_columns)
        bundle = open_bundle(str(form(path)))
        with np.load(unzipped(path) / "raw/data.npz") as data, np.load(unzipped(path) / "raw/node-label.npz") as known:
            assert data["edge_index"].flags.f_contiguous == by_columns
            assert np.array_equal(data["edge_index"].T, EDGES)
            unknown = np.isnan(known["node_label"][:, 0])
        assert np.array_equal(edges_of(bundle), EDGES)
        assert np.array_equal(features_of(bundle), FEATURES)
        assert 0 < unknown.sum() < 300
        assert np.array_equal(bundle.labels(), np.where(unknown, -1, LABELS))

    @pytest.mark.parametrize(("name", "write", "copies"), [("arxiv", twin.ogb_text, 1), ("reddit", twin.reddit, 2)])
    def test_the_others(self, tmp_path, form, name, write, copies):
        write(tmp_path / f"{name}.zip", EDGES, FEATURES, LABELS)
        bundle = open_bundle(str(form(tmp_path / f"{name}.zip")))
        assert (bundle.nodes, bundle.edges().count) == (300, copies * len(EDGES))
        assert np.array_equal(edges_of(bundle)[: len(EDGES)], EDGES)
        assert np.array_equal(features_of(bundle), FEATURES)
        assert np.array_equal(bundle.labels(), LABELS)


@pytest.mark.parametrize("outer", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_arrays_that_numpy_wrote_stream_out_of_a_zip(tmp_path, outer, save):
    arrays = {
        "zeros": np.zeros((200_000, 3)), "pairs": np.asfortranarray(EDGES), "wide": np.asfortranarray(FEATURES),
        "swapped": FEATURES.astype(">f8"), "flat": LABELS,
    }  # fmt: skip
    save(inner := io.BytesIO(), **arrays)
    with zipfile.ZipFile(tmp_path / "outer.zip", "w", outer) as archive:
        archive.writestr("inner.npz", inner.getvalue())
    npz = Npz(dict(members(Member.of(tmp_path / "outer.zip")))["inner.npz"])
    for key, array in arrays.items():
        assert np.array_equal(np.concatenate(list(npz[key].batches(len(array) // 3 + 1))), array)
        assert np.array_equal(npz[key].read(), array)
    assert npz.get("absent") is None


def test_streaming_holds_a_batch_and_not_the_array(tmp_path):
    edges = np.arange(16_000_000, dtype=np.int32).reshape(-1, 2) % 300
    twin.papers100m(tmp_path / "p.zip", edges, FEATURES, LABELS, labelled=1)
    tracemalloc.start()
    count = sum(len(batch.sources) for batch in open_bundle(str(tmp_path / "p.zip")).edges().batches(10_000))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == len(edges)
    assert peak_bytes < 2 * edges.nbytes / 8


@pytest.mark.parametrize("write", [twin.ogb_text, lambda *arrays: twin.papers100m(*arrays, labelled=1)])
def test_a_flipped_byte_is_an_error_or_harmless(tmp_path, write):
    write(path := tmp_path / "a.zip", EDGES, FEATURES, LABELS)
    good, refused = path.read_bytes(), 0
    for position in np.random.default_rng(1).integers(len(good) - 600, size=60):
        path.write_bytes(good[:position] + bytes([good[position] ^ 16]) + good[position + 1 :])
        try:
            bundle = open_bundle(str(path))
            found = edges_of(bundle), features_of(bundle), bundle.labels()
        except InputError:
            refused += 1
        else:
            assert all(map(np.array_equal, found, (EDGES, FEATURES, LABELS)))
    assert refused > 40


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("edge", b"0,1\n1,2\n", "2 rows, and the data set counts 2,000"),
        ("edge", b"0,1\n1,\n", "edge.csv.gz, counting from row 1"),
        ("node-label", b"1\n0.5\n" * 150, "row 2: 0.5 is not a class"),
        ("num-node-list", b"100\n200\n", "one number"),
    ],
)
def test_a_wrong_ogb_table_is_named(tmp_path, name, text, message):
    twin.ogb_text(tmp_path / "arxiv.zip", EDGES, FEATURES, LABELS)
    folder = unzipped(tmp_path / "arxiv.zip")
    (folder / f"raw/{name}.csv.gz").write_bytes(gzip.compress(text))
    with pytest.raises(InputError, match=message):
        bundle = open_bundle(str(folder))
        edges_of(bundle), bundle.labels()


def test_gnn_benchmark_keeps_weights_and_never_unpickles(tmp_path):
    graph = sparse.random_array((300, 300), density=0.02, format="csr", rng=0)
    words = sparse.random_array((300, 40), density=0.1, format="csr", rng=1)
    parts = {
        f"{prefix}_{part}": getattr(matrix, part)
        for prefix, matrix in (("adj", graph), ("attr", words))
        for part in ("data", "indices", "indptr", "shape")
    }
    np.savez_compressed(tmp_path / "g.npz", **parts, labels=LABELS.astype(object), attr_names=np.array([{}]))
    bundle = open_bundle(str(tmp_path / "g.npz"))
    assert np.array_equal(edges_of(bundle), np.transpose(graph.nonzero()))
    assert np.array_equal(np.concatenate([batch.weights for batch in bundle.edges().batches(99)]), graph.data)
    assert np.array_equal(features_of(bundle), words.toarray())
    with pytest.raises(InputError, match="pickled"):
        bundle.labels()


def write_planetoid(folder, name="toy"):
    """Nodes 0 and 1 are in allx; 4 and 2 are tested, in that order; 3 is in neither."""
    parts = {
        "allx": sparse.csr_matrix([[1.0, 0], [2, 0]]), "tx": sparse.csr_matrix([[0, 5.0], [0, 3]]),
        "ally": np.array([[1, 0], [0, 1]]), "ty": np.array([[0, 1], [1, 0]]),
        "graph": defaultdict(list, {0: [1, 4], 3: [2]}),
    }  # fmt: skip
    for part, value in parts.items():
        (folder / f"ind.{name}.{part}").write_bytes(pickle.dumps(value, protocol=3))
    (folder / f"ind.{name}.test.index").write_text("4\n2\n")


@pytest.mark.parametrize("source", ["ind.toy.*", "ind.toy.graph", ""])
def test_planetoid_puts_test_rows_in_their_places(tmp_path, source):
    write_planetoid(tmp_path)
    bundle = open_bundle(str(tmp_path / source))
    assert features_of(bundle).tolist() == [[1, 0], [2, 0], [0, 3], [0, 0], [0, 5]]
    assert bundle.labels().tolist() == [0, 1, 0, -1, 1]
    assert edges_of(bundle).tolist() == [[0, 1], [0, 4], [3, 2]]


def test_planetoid_refuses_other_classes_and_an_ambiguous_folder(tmp_path):
    write_planetoid(tmp_path)
    (tmp_path / "ind.toy.graph").write_bytes(pickle.dumps(range(3), protocol=3))
    with pytest.raises(InputError, match=r"ind.toy.graph.*builtins.range"):
        open_bundle(str(tmp_path)).edges()
    write_planetoid(tmp_path, "other")
    with pytest.raises(InputError, match="2 Planetoid data sets"):
        open_bundle(str(tmp_path))


def test_matlab(tmp_path):
    graph = sparse.csc_array([[0, 1.0, 0], [1, 0, 1], [0, 1, 0]])
    savemat(tmp_path / "a.mat", {"network": graph, "group": sparse.csc_array([[0, 1.0], [1, 1], [1, 0]])})
    savemat(tmp_path / "b.mat", {"fea": FEATURES[:3], "gnd": [1, -1, np.nan]})
    savemat(tmp_path / "c.mat", {"mystery": FEATURES})
    overlapping, table = open_bundle(str(tmp_path / "a.mat")), open_bundle(str(tmp_path / "b.mat"))
    assert (overlapping.labels().tolist(), overlapping.features, len(edges_of(overlapping))) == ([1, -1, 0], None, 4)
    assert (table.labels().tolist(), table.edges) == ([1, 0, -1], None)
    assert np.array_equal(features_of(table), FEATURES[:3])
    with pytest.raises(InputError, match="mystery"):
        open_bundle(str(tmp_path / "c.mat"))


def test_other_files_are_no_bundles(tmp_path):
    sparse.save_npz(tmp_path / "matrix.npz", sparse.eye_array(3, format="csr"))
    (tmp_path / "ind.edges.csv").write_text("0,1\n")
    assert [open_bundle(str(tmp_path / name)) for name in ("matrix.npz", "ind.edges.csv", "", "*.csv")] == 4 * [None]
