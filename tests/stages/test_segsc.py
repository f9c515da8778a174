"""SEG_SC through the runner: each kind of input, awkward rows, new rows, repair and quality."""

import os

import numpy as np
import pytest
from scipy import sparse
from sklearn import datasets
from sklearn.metrics import adjusted_rand_score

import graphshoal
from graphshoal.compute.segsc.model import MODEL, Model
from graphshoal.compute.segsc.training import Training
from graphshoal.errors import InputError
from graphshoal.pipeline import runner
from graphshoal.pipeline.jobs import make_job
from graphshoal.resources import Resources
from graphshoal.settings import Inputs
from graphshoal.storage.artifacts.matrix import Matrix

RESOURCES = Resources.resolve(threads=1, device="cpu")
QUICK = {"landmarks.count": 120, "autoencode.steps": 60}


def cluster(folder, k, rows=None, edges=None, settings=QUICK, resources=RESOURCES, **inputs):
    folder.mkdir(exist_ok=True)
    if sparse.issparse(rows):
        sparse.save_npz(inputs.setdefault("features", str(folder / "rows.npz")), rows)
    elif rows is not None:
        np.save(inputs.setdefault("features", str(folder / "rows.npy")), rows)
    if edges is not None:
        np.savetxt(inputs.setdefault("edges", str(folder / "edges.csv")), edges, "%d", ",")
    job = make_job(Inputs(**inputs), None, {"method": "segsc", "cluster.k": k, **settings})
    return runner.run(folder / "run", job, resources, until="evaluate", durable=False)


def found(run):
    return Matrix.open(run.store("cluster"), "assignments.zarr").read_all().ravel()


def embeddings(run):
    rows = Matrix.open(run.store("embed"), "embeddings.zarr").read_all().astype(np.float32)
    np.testing.assert_allclose(np.linalg.norm(rows, axis=1), 1, atol=2e-3)
    return rows


def blobs(count=600, k=4):
    return datasets.make_blobs(count, 12, centers=k, random_state=0)


def planted(count=600, k=4, inside=0.8):
    """Edges of which a share stays within one of k groups, and the groups."""
    rng = np.random.default_rng(0)
    sources, targets = rng.integers(count, size=(2, 10 * count))
    targets = np.where(rng.random(len(sources)) < inside, targets - targets % k + sources % k, targets)
    return np.column_stack([sources, targets]), np.arange(count) % k


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"autoencode.linear": True},
        {"autoencode.layers": 1},
        {"autoencode.layers": 5, "autoencode.activation": "tanh"},
        {"landmarks.choice": "random"},
    ],
    ids=str,
)
def test_rings_that_k_means_cannot_part(tmp_path, settings):
    rows, truth = datasets.make_circles(900, noise=0.04, factor=0.4, random_state=0)
    run = cluster(tmp_path, 2, rows, settings=QUICK | {"landmarks.count": 250} | settings)
    assert adjusted_rand_score(truth, found(run)) == 1
    layers = 0 if "autoencode.linear" in settings else settings.get("autoencode.layers", 3)
    assert len(Model.from_arrays(run.store("autoencode").load_arrays(MODEL)).layers) == layers


def test_sparse_word_counts(tmp_path):
    rng, truth = np.random.default_rng(0), np.arange(450) % 3
    words = np.where(rng.random((450, 40)) < 0.4, 50 * truth[:, None] + rng.integers(50, size=(450, 40)), -1)
    words = np.where(words < 0, rng.integers(100_000, size=words.shape), words)
    counts = sparse.csr_array((np.ones(words.size), (np.arange(words.size) // 40, words.ravel())), (450, 100_000))
    assert adjusted_rand_score(truth, found(cluster(tmp_path, 3, counts))) > 0.95


def test_a_graph_alone(tmp_path):
    edges, truth = planted()
    run = cluster(tmp_path, 4, edges=edges)
    assert run.require("landmarks").facts["source"] == "graph"
    assert adjusted_rand_score(truth, found(run)) > 0.95
    assert not run.store("landmarks").names("spread")


def test_a_community_that_holds_most_nodes(tmp_path):
    rng, truth = np.random.default_rng(0), np.arange(1000) >= 800
    edges = rng.integers(1000, size=(30_000, 2))
    edges = edges[(truth[edges[:, 0]] == truth[edges[:, 1]]) | (rng.random(len(edges)) < 0.05)]
    assert adjusted_rand_score(truth, found(cluster(tmp_path, 2, edges=edges))) > 0.95


def test_edges_sharpen_noisy_features(tmp_path):
    (edges, truth), rng = planted(), np.random.default_rng(1)
    rows = 0.7 * rng.standard_normal((4, 12))[truth] + rng.standard_normal((600, 12))
    alone, both = cluster(tmp_path / "a", 4, rows), cluster(tmp_path / "b", 4, rows, edges)
    assert adjusted_rand_score(truth, found(both)) > max(0.9, adjusted_rand_score(truth, found(alone)) + 0.1)


@pytest.mark.parametrize(
    ("rows", "k", "truth"),
    [
        (np.repeat(np.eye(3, 12), [300, 20, 1], axis=0), 3, np.repeat([0, 1, 2], [300, 20, 1])),
        (np.tile([[0.0, 1], [1, 0]], (20, 1)), 5, np.tile([0, 1], 20)),
        (np.tile([[1, 0, 0], [-0.5, 0.8, 0], [-0.5, -0.9, 0.1]], (20, 1)), 3, np.tile([0, 1, 2], 20)),
        (np.tile(np.eye(10), (30, 1)), 10, np.tile(np.arange(10), 30)),
        (blobs(60, 10)[0], 10, blobs(60, 10)[1]),
        (blobs(12, 3)[0], 3, blobs(12, 3)[1]),
        (np.array([[0.0], [0.1], [5], [5.1], [10], [10.1]]), 3, [0, 0, 1, 1, 2, 2]),
        (blobs(50)[0], 1, np.zeros(50)),
    ],
    ids=[
        "repeats",
        "two distinct rows",
        "k distinct rows",
        "one category",
        "small clusters",
        "12 rows",
        "one column",
        "k=1",
    ],
)
def test_awkward_rows(tmp_path, rows, k, truth):
    run = cluster(tmp_path, k, rows, settings={})
    assert np.isfinite(embeddings(run)).all()
    assert adjusted_rand_score(truth, found(run)) == 1


def test_zero_rows_share_a_cluster(tmp_path):
    rows, truth = blobs(300, 3)
    clusters = found(cluster(tmp_path, 4, np.vstack([rows + 30, np.zeros((100, 12))]), settings={}))
    assert len(set(clusters[300:])) == 1
    assert adjusted_rand_score(np.append(truth, [3] * 100), clusters) > 0.95


def test_groups_that_differ_only_in_size(tmp_path):
    truth = np.arange(600) % 5
    rows = np.random.default_rng(0).standard_normal((600, 20)) + 5 * truth[:, None]
    assert adjusted_rand_score(truth, found(cluster(tmp_path, 5, rows))) == 1


def test_a_fixed_width_serves_every_k(tmp_path):
    settings = QUICK | {"autoencode.width": 6}
    runs = [cluster(tmp_path, k, blobs()[0], settings=settings) for k in (3, 4)]
    assert runs[0].store("embed").folder == runs[1].store("embed").folder
    assert adjusted_rand_score(blobs()[1], found(runs[1])) == 1


def test_constant_rows_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"rows\.npy"):
        cluster(tmp_path, 2, np.ones((30, 4)))


def test_more_pieces_than_clusters_are_joined_by_nearness(tmp_path):
    rng, piece = np.random.default_rng(0), np.arange(1200) % 12
    centres = 3 * rng.standard_normal((3, 16))[np.arange(12) % 3] + rng.standard_normal((12, 16))
    run = cluster(tmp_path, 3, centres[piece] + 0.05 * rng.standard_normal((1200, 16)))
    assert run.require("autoencode").facts["pieces"] > 3
    assert adjusted_rand_score(piece % 3, found(run)) == 1


def test_k_is_found_from_the_spectrum(tmp_path):
    rows, truth = blobs(900, 6)
    assert adjusted_rand_score(truth, found(cluster(tmp_path, "auto", rows))) == 1


def test_the_stored_model_embeds_rows_as_the_run_did(tmp_path):
    run = cluster(tmp_path, 10, datasets.load_digits().data)
    model = Model.from_arrays(run.store("autoencode").load_arrays(MODEL))
    prepared = Matrix.open(run.store("features"), "features.zarr").read_all()
    np.testing.assert_allclose(model.embed(prepared), embeddings(run), atol=2e-3)
    np.testing.assert_allclose(model.embed(prepared[5:6]), embeddings(run)[5:6], atol=2e-3)


@pytest.mark.parametrize("graph", [False, True])
def test_threads_and_repairs_change_nothing(tmp_path, graph):
    given = {"edges": planted()[0]} if graph else {"rows": datasets.load_digits().data[:600]}
    settings = QUICK | {"ingest.block_rows": 256}
    run = cluster(tmp_path / "a", 4, settings=settings, **given)
    expected = embeddings(run)
    other = cluster(tmp_path / "b", 4, settings=settings, resources=Resources.resolve(threads=2, device="cpu"), **given)
    np.testing.assert_array_equal(embeddings(other), expected)
    for stage, name in [("landmarks", "weights.zarr/c.1.0"), ("autoencode", MODEL), ("embed", "embeddings.zarr/c.1.0")]:
        run.store(stage).path(name).unlink()
    np.testing.assert_array_equal(embeddings(cluster(tmp_path / "a", 4, settings=settings, **given)), expected)


def test_training_goes_on_from_its_checkpoint(tmp_path, monkeypatch):
    rows, advance, phases = blobs()[0], Training.advance, []
    expected = embeddings(cluster(tmp_path / "a", 4, rows))

    def interrupted(self, now, *rest):
        phases.append(now.phase)
        if len(phases) == 3:
            raise KeyboardInterrupt
        advance(self, now, *rest)

    monkeypatch.setattr(Training, "advance", interrupted)
    with pytest.raises(KeyboardInterrupt):
        cluster(tmp_path / "b", 4, rows)
    np.testing.assert_array_equal(embeddings(cluster(tmp_path / "b", 4, rows)), expected)
    assert phases == [0, 1, 2, 2, 3]


@pytest.mark.parametrize(
    ("name", "k", "score", "least"),
    [
        ("wine", 3, "accuracy", 0.93),
        ("pendigits", 10, "accuracy", 0.8),
        ("mnist", 10, "accuracy", 0.7),
        ("20newsgroups", 20, "accuracy", 0.6),
        ("covtype", 7, "nmi", 0.19),
    ],
)
def test_quality_on_the_papers_data(tmp_path, name, k, score, least):
    if name != "wine" and "GRAPHSHOAL_DATA" not in os.environ:
        pytest.skip("GRAPHSHOAL_DATA is not set")
    assert cluster(tmp_path, k, settings={}, dataset=name).require("evaluate").facts["scores"][score] >= least


@pytest.mark.parametrize("prefix", ["", "user "], ids=["numbered", "named"])
def test_a_finished_run_is_clustered_again_under_its_own_ids(tmp_path, prefix):
    edges, truth = planted(300, 3)
    links, first, second = tmp_path / "edges.csv", tmp_path / "first", tmp_path / "second"
    for name in (prefix, f"{prefix}1"):  # the same graph and embedding, under other ids
        links.write_text("source,target\n" + "".join(f"{name}{a},{name}{b}\n" for a, b in edges))
        graphshoal.run(first, edges=links, k=3, method="segsc", settings=QUICK, threads=1)
        for features in (first, first / "embeddings.zarr"):
            table = graphshoal.run(second, features=features, k=3, settings=QUICK, threads=1).clusters().to_pydict()
            clusters = dict(zip(map(str, table["node_id"]), table["cluster"], strict=True))
            assert adjusted_rand_score(truth, [clusters[f"{name}{node}"] for node in range(300)]) > 0.95
