import numpy as np
import pyarrow.parquet as pq
import pytest
from pydantic import ValidationError

from embedded import Embedded, blobs, planted_graph
from graphshoal.errors import CollapseError, InputError
from graphshoal.settings.cluster import Cluster
from graphshoal.storage.artifacts.clusters import Centres


def test_every_node_gets_a_row_under_its_own_id(tmp_path):
    rows, labels = blobs([300, 200, 100])
    ids = [f"{node:04}" for node in range(600)]
    facts = Embedded(tmp_path, rows, ids=ids, block_rows=128).run("cluster", k=3, sample_rows=200)
    table = pq.read_table(tmp_path / "cluster" / "clusters.parquet").to_pydict()
    assert list(table) == ["node_id", "cluster", "confidence"]
    assert (table["node_id"], table["cluster"]) == (ids, labels.tolist())
    assert 0.5 < min(table["confidence"]) < max(table["confidence"]) <= 1
    assert (facts["k"], facts["sample_rows"], facts["largest"], facts["smallest"]) == (3, 200, 300, 100)


def test_inertia_counts_and_means_cover_all_nodes_not_the_sample(tmp_path):
    rows, labels = blobs([100_000, 100_000, 50], width=8, noise=0.01)
    run = Embedded(tmp_path, rows)
    facts = run.run("cluster", k=3)
    centres, clusters = Centres.open(run.store("cluster")), run.read("cluster", "assignments.zarr")
    stored = run.read("embed", "embeddings.zarr").astype(np.float64)
    assert facts["sample_rows"] < len(rows)
    assert centres.sizes.tolist() == [100_000, 100_000, 50]
    assert (clusters[labels == 2] == 2).all()
    assert facts["inertia"] == pytest.approx(np.square(stored - centres.points[clusters]).sum(), rel=1e-10)
    assert np.allclose(centres.means, [stored[clusters == number].mean(axis=0) for number in range(3)], rtol=1e-10)


@pytest.mark.parametrize(("distinct", "k", "found"), [(2, 5, 2), (2, "auto", 2), (2, "3..6", 2), (2, 1, 1), (1, 1, 1)])
def test_few_distinct_rows_give_the_true_count(tmp_path, distinct, k, found):
    run = Embedded(tmp_path, np.tile(np.eye(4)[:distinct], (20, 1)))
    assert run.run("cluster", k=k)["k"] == found
    assert set(run.read("cluster", "assignments.zarr")) == set(range(found))
    assert np.isfinite(run.read("cluster", "confidence.zarr")).all()


@pytest.mark.parametrize("k", [5, "5..9"])
def test_more_clusters_than_nodes_is_refused(tmp_path, k):
    with pytest.raises(InputError, match="there are 4"):
        Embedded(tmp_path, np.eye(4)).run("cluster", k=k)


@pytest.mark.parametrize("k", [3, "auto"])
def test_a_collapsed_embedding_is_an_error(tmp_path, k):
    with pytest.raises(CollapseError, match="one point"):
        Embedded(tmp_path, blobs([500], noise=0.002)[0]).run("cluster", k=k)


@pytest.mark.parametrize("sample_rows", [None, 10])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_one_value_that_is_not_finite_is_an_error(tmp_path, value, sample_rows):
    rows, _ = blobs([300, 300])
    rows[417, 3] = value
    with pytest.raises(CollapseError, match="not finite"):
        Embedded(tmp_path, rows).run("cluster", k=2, sample_rows=sample_rows)


def test_auto_is_the_default_and_keeps_its_curve(tmp_path):
    facts = Embedded(tmp_path, blobs([100] * 6)[0]).run("cluster")
    assert facts["k"] == 6 == max(facts["curve"], key=lambda point: point["score"])["k"]


def test_any_lost_file_is_rebuilt_bit_for_bit(tmp_path):
    run = Embedded(tmp_path, blobs([200] * 4, noise=1.5)[0], block_rows=256)
    facts, store = run.run("cluster", k=5), run.store("cluster")
    files = {name: store.path(name).read_bytes() for name in store.names()}
    for name in files:
        store.path(name).unlink()
        assert run.run("cluster", k=5, threads=2) == facts
        assert {name: store.path(name).read_bytes() for name in store.names()} == files


@pytest.mark.parametrize(("given", "span"), [(7, (7, 7)), ("7", (7, 7)), ("Auto", (2, 10**7)), ("5..20", (5, 20))])
def test_ways_to_give_k(given, span):
    assert Cluster(k=given).k_range == span


@pytest.mark.parametrize("given", [0, -1, 2.5, True, "seven", "9..3", "1..5", 10**8])
def test_a_bad_k_is_refused_with_the_choices(given):
    with pytest.raises(ValidationError, match="auto"):
        Cluster(k=given)


@pytest.mark.parametrize(
    "sizes", [[300] * 3, [80] * 17, [25] * 150, [2000, 2000, 40], [900 // rank for rank in range(1, 31)], [8] * 3]
)
def test_auto_finds_the_planted_k_of_a_table(tmp_path, sizes):
    facts = Embedded(tmp_path, blobs(sizes, width=32, noise=0.25)[0]).run("cluster")
    assert (facts["k"], facts["explanation"]) == (len(sizes), "The clusters rest on the features alone.")


def test_a_range_is_kept(tmp_path):
    facts = Embedded(tmp_path, blobs([100] * 12)[0]).run("cluster", k="4..9")
    assert facts["k"] == 9 and {point["k"] for point in facts["curve"]} <= set(range(4, 10))


@pytest.mark.parametrize("width", [2, 8, 32])
def test_one_cloud_is_one_cluster(tmp_path, width):
    rows = np.random.default_rng(0).normal(size=(1000, width)) * np.linspace(1, 2, width)
    facts = Embedded(tmp_path, rows).run("cluster")
    assert facts["k"] == 1 and facts["explanation"].startswith("No structure found")


def test_without_sweeps_the_graph_chooses_k_but_moves_no_node(tmp_path):
    rows, labels = blobs([200] * 6, noise=1.2)
    run = Embedded(tmp_path, rows, planted_graph(labels))
    assert run.run("cluster", sweeps=0)["k"] == 6
    points, stored = Centres.open(run.store("cluster")).points, run.read("embed", "embeddings.zarr")
    nearest = np.square(stored.astype("f4")[:, None] - points).sum(axis=2).argmin(axis=1)
    assert (run.read("cluster", "assignments.zarr") == nearest).all()
