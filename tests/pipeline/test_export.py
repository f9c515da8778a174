import csv

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from embedded import Embedded, blobs
from graphshoal.errors import InputError
from graphshoal.storage.artifacts.handles import EMBEDDINGS
from graphshoal.storage.artifacts.ids import NodeIds
from graphshoal.storage.export import export_clusters, export_embeddings, write_table

FORMULAS = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1", " =1", "-1\n+A1"]
PLAIN = ["0042", "-7", "NA", "<script>", 'a,"b"\nc', "a=b", "é"]
IDS = FORMULAS + PLAIN + [f"n{node}" for node in range(26)]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    run = Embedded(tmp_path_factory.mktemp("run"), blobs([25, 15])[0], ids=IDS, block_rows=16)
    run.run("cluster", k=2)
    return run


def exported(run, path, embeddings=False):
    ids = NodeIds.open(run.store("ingest"))
    if embeddings:
        return export_embeddings(path, ids, EMBEDDINGS.open(run))
    return export_clusters(path, ids, run.store("cluster"), None)


def columns(path):
    with path.open(newline="", encoding="utf-8") as file:
        return {name: values for name, *values in zip(*csv.reader(file), strict=True)}


def test_csv_keeps_formulas_as_text_and_other_ids_as_typed(run, tmp_path):
    table = columns(*exported(run, tmp_path / "c.CSV"))
    assert table["node_id"] == [f"'{name}" if name in FORMULAS else name for name in IDS]
    assert np.array_equal(np.array(table["cluster"], int), run.read("cluster", "assignments.zarr"))


def test_embeddings_come_back_exactly_in_every_format(run, tmp_path):
    stored = run.read("embed", "embeddings.zarr")
    table = pq.read_table(*exported(run, tmp_path / "e.parquet", True)).to_pydict()
    assert table == {"node_id": IDS, "embedding": stored.tolist()}
    _, *values = columns(*exported(run, tmp_path / "e.csv", True)).values()
    assert np.array_equal(np.array(values, np.float32).T, stored)
    matrix, ids = exported(run, tmp_path / "e.npy", True)
    assert np.array_equal(np.load(matrix), stored)
    assert columns(ids)["node_id"][len(FORMULAS) :] == IDS[len(FORMULAS) :]


def test_clusters_as_npy_are_one_number_a_node(run, tmp_path):
    assert np.array_equal(np.load(exported(run, tmp_path / "c.npy")[0]), run.read("cluster", "assignments.zarr"))


@pytest.mark.parametrize(("name", "hint"), [("c.xlsx", ".parquet"), ("absent/c.csv", "folder")])
def test_a_bad_path_is_refused(run, tmp_path, name, hint):
    with pytest.raises(InputError, match=hint):
        exported(run, tmp_path / name)


def test_a_failed_export_leaves_the_earlier_file(tmp_path):
    def batches():
        yield pa.record_batch({"cluster": [1]})
        raise OSError("disk full")

    (path := tmp_path / "c.csv").write_text("earlier")
    with pytest.raises(OSError, match="disk full"):
        write_table(path, batches())
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]
