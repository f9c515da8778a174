"""Binary formats, folders of parts and lake tables."""

import gzip
import json
import os
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import feather, parquet
from scipy import io, sparse

from graphshoal.errors import InputError
from graphshoal.settings.inputs import Ingest
from graphshoal.storage.artifacts.matrix import Blocks
from graphshoal.storage.readers import columnar, entries, sources
from graphshoal.storage.readers.arrays import FlatFile
from graphshoal.storage.readers.edges import open_edges
from graphshoal.storage.readers.matrices import open_matrix
from graphshoal.storage.readers.tables import open_table
from graphshoal.storage.run.store import Store
from graphshoal.storage.scratch.prepared_spool import MatrixBlocks
from small_graphs import EDGES, WEIGHTS


def test_every_binary_format_gives_the_same_graph(run, tmp_path):
    ends, weights = np.array(list(WEIGHTS)), np.array(list(WEIGHTS.values()))
    table = pa.table({"src": ends[:, 0], "dst": ends[:, 1], "weight": weights})
    matrix = sparse.coo_array((weights, ends.T), shape=(4, 4))
    for kind in ("coo", "csr", "csc"):
        sparse.save_npz(tmp_path / kind, matrix.asformat(kind))
    io.mmwrite(tmp_path / "a.mtx", matrix + matrix.T)
    feather.write_feather(table, tmp_path / "a.arrow")
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/_SUCCESS").write_text("done")
    for part in range(2):
        parquet.write_table(table.slice(2 * part, 2), tmp_path / f"parts/{part}.parquet")
    (tmp_path / "p0.tsv.gz").write_bytes(gzip.compress(b"u\tv\tw\n0\t1\t1.5\n0\t3\t4\n"))
    (tmp_path / "p1.tsv.gz").write_bytes(gzip.compress(b"1\t2\t.25\n2\t3\t1000\n"))
    names = "coo.npz", "csr.npz", "csc.npz", "a.mtx", "a.arrow", "parts", "parts/*.parquet", "p?.tsv.gz"
    listed = np.column_stack([ends, weights])
    for source in (*(tmp_path / name for name in names), listed, listed.T.copy(), matrix.toarray()):
        assert run(source).edges == WEIGHTS, source
    for array in (ends, ends.T.copy(), ends.astype(">u2"), ends.astype(np.float32)):
        assert run(array).edges == EDGES


def test_matrix_market_with_one_percent_sign(run):
    assert run("%MatrixMarket matrix coordinate pattern symmetric\n4 4 4\n2 1\n3 2\n4 3\n4 1\n").edges == EDGES


def test_partitioned_text_keeps_the_column_in_its_paths(tmp_path):
    for city, node in ("Oslo", 0), ("New%20York", 1):
        (tmp_path / f"city={city}").mkdir()
        (tmp_path / f"city={city}/part-0.csv").write_text(f"id,age\n{node},30\n")
    found = pa.Table.from_batches(open_table(str(tmp_path)).batches(["city", "id"]))
    assert found.to_pydict() == {"city": ["New York", "Oslo"], "id": ["1", "0"]}


@pytest.fixture
def delta(tmp_path):
    """A Delta table whose first version was overwritten. Paths in its log are quoted, as the protocol says."""
    table = tmp_path / "table"
    for name, ends in ("day=a b/old.parquet", [(0, 2)]), ("day=a b/new.parquet", EDGES):
        (table / name).parent.mkdir(parents=True, exist_ok=True)
        parquet.write_table(pa.table(list(zip(*ends, strict=True)), ["source", "target"]), table / name)
    (table / "_delta_log").mkdir()
    commit(table, 0, {"metaData": {"configuration": {}}}, {"add": {"path": "day=a%20b/old.parquet"}})
    commit(table, 1, {"add": {"path": "day=a%20b/new.parquet"}}, {"remove": {"path": "day=a%20b/old.parquet"}})
    return table


def commit(table, version, *actions):
    (table / f"_delta_log/{version:020}.json").write_text("".join(json.dumps(action) + "\n" for action in actions))


def test_a_delta_table_gives_its_current_version_however_it_is_named(run, delta):
    for source in (delta, delta / "day=a b", delta / "**/*.parquet", delta.parent / "tab*"):
        assert run(source).edges == EDGES
    checkpoint = [{"add": {"path": "day=a%20b/new.parquet"}, "metaData": None}]
    parquet.write_table(pa.Table.from_pylist(checkpoint), delta / f"_delta_log/{1:020}.checkpoint.parquet")
    (delta / f"_delta_log/{0:020}.json").unlink()
    assert run(delta / "**/*.parquet").edges == EDGES


@pytest.mark.parametrize(
    ("version", "action", "message"),
    [
        (2, {"add": {"path": "day=a%20b/new.parquet", "deletionVector": {"cardinality": 1}}}, "deletion vectors"),
        (2, {"metaData": {"configuration": {"delta.columnMapping.mode": "name"}}}, "column mapping"),
        (2, {"add": {"path": "gone.parquet"}}, "lacks some of its files"),
        (3, {"commitInfo": {}}, "or of its log"),
    ],
)
def test_a_delta_table_that_its_files_do_not_give_is_refused(run, delta, version, action, message):
    commit(delta, version, action)
    with pytest.raises(InputError, match=message):
        run(delta)


@pytest.mark.parametrize(
    ("marker", "kind"), [("metadata/00001-1f.metadata.json", "Iceberg"), (".hoodie/hoodie.properties", "Hudi")]
)
def test_other_lake_tables_are_refused_by_name(run, tmp_path, marker, kind):
    for name in (marker, "data/0.parquet"):
        (tmp_path / "t" / name).parent.mkdir(parents=True)
        (tmp_path / "t" / name).write_text("{}")
    for source in ("t", "t/data", "t/*/*.parquet"):
        with pytest.raises(InputError, match=kind):
            run(tmp_path / source)


@pytest.mark.parametrize("order", "CF")
def test_an_array_that_shrinks_while_it_is_read_gives_a_message(tmp_path, order):
    path, values = tmp_path / "a.npy", np.arange(600_000).reshape(-1, 2).copy(order)
    np.save(path, values)
    edges, features = open_edges(str(path), Ingest()).batches(), FlatFile.of_npy(path)
    wanted = np.array([0, 1, 9000, 299_999])
    np.testing.assert_array_equal(features.take(wanted), values[wanted])
    next(edges)
    os.truncate(path, 4096)
    for read in (lambda: next(edges), lambda: features.take(wanted)):
        with pytest.raises(InputError, match="changed while it was read"):
            read()


TEXTS = {
    "repeated": lambda: pa.array([f"{at:020000}" for at in range(10)]).take(np.arange(4000) % 10),
    "dictionary": lambda: TEXTS["repeated"]().dictionary_encode(),
    "long ones last": lambda: pa.array(["short"] * 60_000 + [f"{at:020000}" for at in range(4000)]),
}


@pytest.mark.parametrize("kind", TEXTS)
@pytest.mark.parametrize("write", [parquet.write_table, feather.write_feather])
def test_batches_are_sized_by_their_decoded_text(tmp_path, write, kind):
    texts = TEXTS[kind]()
    write(pa.table({"text": texts}), tmp_path / "t")
    done, before = 0, pa.total_allocated_bytes()
    for batch in open_table(str(tmp_path / "t")).batches():
        assert batch.nbytes <= columnar.BATCH_BYTES and batch["text"].equals(texts[done:][: len(batch)].cast("string"))
        assert write is feather.write_feather or pa.total_allocated_bytes() - before < 5 * columnar.BATCH_BYTES
        done += len(batch)
    assert done == len(texts)


@pytest.mark.parametrize(
    "write", [partial(parquet.write_table, row_group_size=3000), partial(feather.write_feather, chunksize=3000)]
)
def test_a_wide_file_is_read_a_few_columns_at_a_time(tmp_path, write):
    values = np.random.default_rng(0).random((800, 5000), np.float32)
    write(pa.table({f"x{at}": column for at, column in enumerate(values)}), tmp_path / "t")
    table, before, found = open_table(str(tmp_path / "t")), pa.total_allocated_bytes(), []
    for batch in table.batches(table.names[::-1]):
        assert pa.total_allocated_bytes() - before < values.nbytes / 4
        found.append(np.stack(batch.columns))
    np.testing.assert_array_equal(np.hstack(found), values[::-1])
    np.testing.assert_array_equal(table.head("x799"), values[799, :2000])


@pytest.mark.parametrize("writer", [pa.ipc.new_file, pa.ipc.new_stream])
@pytest.mark.parametrize("rows", [10**5, 2 * 10**6])
def test_an_arrow_file_that_shrinks_while_it_is_read_is_an_error_and_no_crash(tmp_path, writer, rows):
    table = pa.table({"a": np.arange(4 * 10**6), "b": np.ones(4 * 10**6)})
    with writer(tmp_path / "t", table.schema) as file:
        file.write_table(table, rows)
    batches = open_table(str(tmp_path / "t")).batches()
    first = next(batches)
    os.truncate(tmp_path / "t", 100)
    assert first["a"][-1].as_py() == len(first) - 1
    with suppress(InputError):  # a stream just ends, and the runner notices the change
        assert sum(map(len, batches)) < rows


def test_a_large_arrow_batch_that_is_not_compressed_takes_no_memory(tmp_path):
    values = np.arange(2 * 10**6)
    feather.write_feather(pa.table({"a": values, "b": -values}), tmp_path / "t", "uncompressed", chunksize=10**7)
    before, done = pa.total_allocated_bytes(), 0
    for batch in open_table(str(tmp_path / "t")).batches(["b"]):
        assert pa.total_allocated_bytes() - before < values.nbytes / 8 and batch["b"][0].as_py() == -done
        done += len(batch)
    assert done == len(values)


def test_a_transposed_array_is_read_by_its_two_rows_and_not_by_its_columns(tmp_path, monkeypatch):
    np.save(tmp_path / "e.npy", np.arange(2000).reshape(-1, 2).T)
    shapes, read = [], FlatFile.read
    monkeypatch.setattr(FlatFile, "read", lambda self, *span: shapes.append(self.shape) or read(self, *span))
    assert next(open_edges(str(tmp_path / "e.npy"), Ingest()).batches()).targets[1].as_py() == 3
    assert set(shapes) == {(1000, 2)}


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_sparse_rows_are_batched_by_their_values_however_unevenly_they_are_filled(tmp_path, monkeypatch, form):
    for module in (sources, entries):
        monkeypatch.setattr(module, "BATCH_VALUES", 100)
    values = np.random.default_rng(0).random((500, 150), np.float32)
    values[:450, 1:] = values[450:-1, 40:] = 0
    sparse.save_npz(tmp_path / "x", sparse.csr_array(values).asformat(form))
    matrix = open_matrix(str(tmp_path / "x.npz"))
    held = MatrixBlocks.of("x", matrix, Store(tmp_path / "store"), Blocks(500, 500), "spool")
    held.spool(matrix, [0], map, lambda _: None)
    for batches in map(list, (matrix.batches(64), held.pieces(0, None), held.take(np.arange(500)))):
        assert all(batch.nnz <= 100 for batch in batches[:-1]) and batches[-1].shape[0] == 1
        np.testing.assert_array_equal(sparse.vstack(batches).toarray(), values)
