"""Whole runs with default settings, on graphs that invite a wrong answer."""

import os
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_mutual_info_score as ami
from sklearn.metrics import normalized_mutual_info_score as nmi
from sklearn.neighbors import kneighbors_graph

import graphshoal
from embedded import planted_graph
from graphshoal.storage.run.folder import RunFolder

DATA = Path(os.environ.get("GRAPHSHOAL_DATA", "absent"))


def real(name):
    if not (DATA / name).exists():
        pytest.skip(f"GRAPHSHOAL_DATA has no {name}")
    return DATA / name


def cluster(folder, edges, k="auto", features=None):
    """The clusters and confidence by node, and the run's sentence about them."""
    folder.mkdir(exist_ok=True)
    np.save(folder / "edges.npy", np.array(edges))
    if features is not None:
        np.save(folder / "x.npy", features)
    given = None if features is None else folder / "x.npy"
    run = graphshoal.run(folder / "run", edges=folder / "edges.npy", features=given, k=k, threads=1)
    table = run.clusters().to_pandas().sort_values("node_id")
    return table.cluster.to_numpy(), table.confidence.to_numpy(), RunFolder.open(run.path).results.cluster.explanation


def cliques(count, size):
    return [pair for first in range(0, count * size, size) for pair in combinations(range(first, first + size), 2)]


@pytest.mark.parametrize("k", [3, "auto"])
def test_a_node_without_edges_takes_no_cluster(tmp_path, k):
    clusters, confidence, _ = cluster(tmp_path, [*cliques(3, 5), (4, 5), (9, 10), (15, 15)], k)
    assert nmi(np.arange(15) // 5, clusters[:15]) == 1 and clusters.max() == 2
    assert confidence[:15].min() > 0.5 and confidence[15] == 0


@pytest.mark.parametrize(("k", "columns"), [(3, 0), ("auto", 0), (3, 8)])
def test_many_separate_pairs_take_no_cluster(tmp_path, k, columns):
    labels = np.arange(300) % 3
    edges = np.vstack([np.transpose(planted_graph(labels, 16, 0.9).nonzero()), np.arange(300, 6300).reshape(-1, 2)])
    noise = np.random.default_rng(0).normal(size=(6300, columns)) if columns else None
    clusters, confidence, _ = cluster(tmp_path, edges, k, noise)
    assert nmi(labels, clusters[:300]) > 0.97 and clusters.max() == 2
    assert confidence[:300].mean() > 0.9 and not confidence[300:].any()


@pytest.mark.parametrize("count", [3, 10])
def test_separate_triangles_are_clusters(tmp_path, count):
    clusters, confidence, _ = cluster(tmp_path, cliques(count, 3))
    assert nmi(np.arange(3 * count) // 3, clusters) == 1 and confidence.min() > 0.9


def test_separate_stars_are_clusters(tmp_path):
    clusters = cluster(tmp_path, [(node // 4 * 4, node) for node in range(20) if node % 4])[0]
    assert nmi(np.arange(20) // 4, clusters) == 1


@pytest.mark.parametrize("kind", ["random", "random with noise", "complete"])
def test_a_graph_without_structure_says_so(tmp_path, kind):
    random = np.random.default_rng(0)
    edges = cliques(1, 30) if kind == "complete" else random.integers(300, size=(600, 2))
    features = random.normal(size=(300, 16)) if "noise" in kind else None
    clusters, _, said = cluster(tmp_path, edges, "auto", features)
    assert clusters.max() == 0 and said.startswith("No structure found")
    clusters, confidence, said = cluster(tmp_path, edges, 4, features)
    assert len(set(clusters)) == 4 and confidence.max() <= 0.1001 and said.startswith("No structure found")


@pytest.mark.parametrize("values", [4, 20])
def test_a_category_that_is_often_wrong_helps_but_does_not_become_the_clusters(tmp_path, values):
    labels, random = np.arange(1500) % 4, np.random.default_rng(0)
    told = np.where(random.random(1500) < 0.5, labels, random.integers(4, size=1500))
    codes = np.eye(values)[told + 4 * random.integers(values // 4, size=1500)]
    clusters, _, said = cluster(tmp_path, np.transpose(planted_graph(labels, 10, 0.6).nonzero()), 4, codes)
    assert nmi(labels, clusters) > 0.8 > 2 * nmi(labels, told) and "and the features" in said


@pytest.mark.parametrize("kind", ["one huge", "long tail"])
def test_a_few_heavy_edges_do_not_decide_the_clusters(kind):
    labels = np.arange(600) % 6
    graph = sparse.triu(planted_graph(labels, 20, 0.75)).astype(float)
    if kind == "one huge":
        graph.data[np.argmax(labels[graph.row] != labels[graph.col])] = 1e6
    else:
        graph.data = np.random.default_rng(0).zipf(2, graph.nnz).astype(float)
    model = graphshoal.S3GC(threads=1).fit(graph=graph)
    assert model.n_clusters_ == 6 and ami(labels, model.labels_) > 0.75


@pytest.mark.parametrize(("inside", "between", "k"), [(4, 0.1, 4), (1, 1, 1)])
def test_counts_on_a_random_graph_give_their_own_groups_and_no_finer_ones(inside, between, k):
    labels, random = np.arange(300) % 4, np.random.default_rng(0)
    graph = sparse.coo_array(np.triu(random.random((300, 300)) < 0.1, 1), dtype=float)
    graph.data += random.poisson(np.where(labels[graph.row] == labels[graph.col], inside, between))
    model = graphshoal.S3GC(threads=1).fit(graph=graph)
    assert model.levels_.shape[1] == 1 and model.n_clusters_ == k and ami(labels % k, model.labels_) > 0.85


def test_a_graph_of_nearest_neighbours_is_not_cut_into_patches():
    rows, digits = load_digits(return_X_y=True)
    assert ami(digits, graphshoal.S3GC(threads=1).fit_predict(graph=kneighbors_graph(rows, 10))) > 0.85


def test_names_do_no_harm(tmp_path):
    edges, nodes = real("jobs/gephi/book1-edges.csv"), real("jobs/gephi/book1-nodes.csv")
    assert graphshoal.run(tmp_path, edges=edges, features=nodes, threads=1).scores["modularity"] > 0.45


def test_a_small_graph_of_hubs_is_near_the_best_modularity(tmp_path):
    assert graphshoal.run(tmp_path, edges=real("jobs/gephi/crisis-edges.csv"), threads=1).scores["modularity"] > 0.22


def test_k_stays_about_the_same_as_a_graph_grows(tmp_path):
    ratings = pd.read_csv(real("jobs/bitcoin/soc-sign-bitcoinotc.csv.gz"), names=["a", "b", "rating", "time"])
    ratings, found = ratings[ratings.rating > 0], []
    for weeks in range(3):
        known = ratings[ratings.time <= ratings.time.quantile(0.9) + weeks * 7 * 86400]
        found.append(cluster(tmp_path / str(weeks), known[["a", "b"]])[0].max() + 1)
    assert max(found) <= 2 * min(found)


def test_common_words_do_not_become_the_clusters_of_short_texts(tmp_path):
    files = {"edges": real("jobs/debian/depends.csv.gz"), "features": real("jobs/debian/packages.csv.gz")}
    run = graphshoal.run(tmp_path, **files, k=58, source_column="package", label_column="section", threads=1)
    assert run.scores["nmi"] > 0.52


# Each needs another kind of candidate to win. The floors are a few points below the usual score.
@pytest.mark.parametrize(
    ("name", "k", "floor"),
    [
        ("graphs/wisconsin.npz", 5, 0.35),
        ("graphs/dblp.npz", 4, 0.45),
        ("graphs/polblogs.npz", 2, 0.41),
        ("graphs/football.npz", "auto", 0.84),
        ("npz/blogcatalog_attributed.npz", 6, 0.82),
    ],
)
def test_quality_on_real_graphs(name, k, floor):
    with np.load(real(name)) as arrays:
        graph, features = (
            sparse.csr_array(
                (arrays[f"{part}_data"], arrays[f"{part}_indices"], arrays[f"{part}_indptr"]), arrays[f"{part}_shape"]
            )
            if f"{part}_data" in arrays
            else None
            for part in ("adj", "attr")
        )
        labels = arrays["labels"]
    assert ami(labels, graphshoal.S3GC(k, threads=1).fit_predict(features, graph=graph)) > floor
