"""Graphs with two kinds of node, beside scikit-network's Louvain and spectral co-clustering.

python benchmarks/bipartite.py movielens FOLDER     # with ratings.csv[.gz] and movies.csv[.gz]
python benchmarks/bipartite.py planted
python benchmarks/bipartite.py speed [INTERACTIONS]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import svds
from sklearn.cluster import KMeans, SpectralCoclustering
from sklearn.metrics import adjusted_mutual_info_score
from sklearn.preprocessing import normalize
from sknetwork.clustering import Louvain

import graphshoal

# Users, items, groups, interactions a user, the share of them that follows the groups, and whose features there are.
PLANTED = [
    (3000, 1500, 8, 12, 0.5, "target"),
    (3000, 1500, 8, 12, 0.35, "target"),
    (6000, 600, 6, 5, 0.5, "source"),
    (2000, 6000, 20, 30, 0.4, "target"),
]


def planted(users, items, groups, degree, share, seed):
    """Both sides have heavy-tailed degrees. Returns the interactions and each side's groups."""
    random = np.random.default_rng(seed)
    of_users, of_items = random.integers(groups, size=users), np.sort(random.integers(groups, size=items))
    activity, popularity = (np.cumsum(random.lognormal(0, sigma, n)) for sigma, n in ((1, users), (1.5, items)))
    rows = activity.searchsorted(random.random(users * degree) * activity[-1])
    bounds = np.append(0, popularity)[of_items.searchsorted(np.arange(groups + 1))]
    follows = random.random(len(rows)) < share
    low, high = np.where(follows, bounds[of_users[rows]], 0), np.where(follows, bounds[of_users[rows] + 1], bounds[-1])
    order = random.permutation(items)
    columns = order[popularity.searchsorted(random.uniform(low, high))]
    matrix = sparse.csr_matrix((np.ones(len(rows), bool), (rows, columns)), (users, items)).astype(np.float32)
    return matrix, of_users, of_items[np.argsort(order)]


def louvain(matrix, seed):
    found = Louvain(shuffle_nodes=True, random_state=seed).fit(matrix, force_bipartite=True)
    return np.concatenate([found.labels_row_, found.labels_col_])


def regularised_spectral(matrix, k, seed):
    """Rohe, Qin and Yu (2016): each side's mean degree is added to its degrees, and k singular vectors are clustered
    by their directions. scikit-learn adds nothing and takes only log2(k) vectors."""
    degrees = (np.asarray(matrix.sum(axis=axis)).ravel() for axis in (1, 0))
    left, right = (sparse.diags((own + own.mean()) ** -0.5) for own in degrees)
    first, _, second = svds(left @ matrix @ right, k, random_state=seed)
    return KMeans(k, n_init=10, random_state=seed).fit_predict(normalize(np.vstack([first, second.T])))


def modularity(matrix, labels):
    """Barber's."""
    entries, k = matrix.tocoo(), labels.max() + 1
    first, second = labels[entries.row], labels[matrix.shape[0] + entries.col]
    return (
        np.mean(first == second) - np.bincount(first, minlength=k) @ np.bincount(second, minlength=k) / len(first) ** 2
    )


def purity(genres, labels):
    """The share of films that have their cluster's commonest genre, and the mean Jaccard index of two in a cluster."""
    best = genres.groupby(labels).sum().max(axis=1).sum() / len(genres)
    random, values, order = np.random.default_rng(0), genres.to_numpy(bool), np.argsort(labels)
    films = random.integers(len(labels), size=10**5)
    low, high = (labels[order].searchsorted(labels[films], side) for side in ("left", "right"))
    first, second = values[films], values[order[random.integers(low, high)]]
    return best, np.mean((first & second).sum(axis=1) / (first | second).sum(axis=1))


def movielens(arguments, scratch):
    ratings_file, films_file = (next(Path(arguments.value).glob(f"{name}.csv*")) for name in ("ratings", "movies"))
    ratings, films = pd.read_csv(ratings_file), pd.read_csv(films_file).sort_values("movieId")
    ends = np.unique(ratings.userId, return_inverse=True)[1], films.movieId.searchsorted(ratings.movieId)
    matrix = sparse.csr_matrix((np.ones(len(ratings)), ends), (ends[0].max() + 1, len(films)))
    users, genres, rated = matrix.shape[0], films.genres.str.get_dummies(), matrix.getnnz(axis=0) > 0
    print("| method | seed | clusters | of one side | modularity | commonest genre | genre overlap |")
    for seed in range(arguments.seeds):
        files = {"edges": ratings_file, "features": films_file}
        run = graphshoal.run(scratch / str(seed), **files, bipartite=True, seed=seed, threads=arguments.threads)
        for name, labels in ("graphshoal", run.clusters()["cluster"].to_numpy()), ("Louvain", louvain(matrix, seed)):
            sides = set(labels[:users]), set(labels[users:][rated])
            scores = modularity(matrix, labels), *purity(genres[rated], labels[users:][rated])
            counts = len(sides[0] | sides[1]), len(sides[0] ^ sides[1])
            print("", name, seed, *counts, *(f"{score:.3f}" for score in scores), "", sep=" | ")


def planted_graphs(arguments, scratch):
    print("| users, items, groups, degree, share, features | auto | k | Louvain | co-clustering | regularised |")
    for number, (*case, side) in enumerate(PLANTED):
        scores = []
        for seed in range(arguments.seeds):
            (matrix, *groups), k, random = planted(*case, seed), case[2], np.random.default_rng(seed)
            own = groups[side == "target"]
            np.save(features := scratch / "x.npy", random.normal(0.25 * random.normal(size=(k, 16))[own]))
            sparse.save_npz(edges := scratch / "edges.npz", matrix)
            # Small components would take all of co-clustering's vectors, so all are scored on the largest.
            parts = csgraph.connected_components(sparse.bmat([[None, matrix], [matrix.T, None]]))[1]
            linked = np.split(parts == np.bincount(parts).argmax(), matrix.shape[:1])
            options = {"edges": edges, f"{side}_features": features, "seed": seed, "threads": arguments.threads}
            runs = (graphshoal.run(scratch / f"{number}-{seed}", **options, k=asked) for asked in ("auto", k))
            found = [*(run.clusters()["cluster"].to_numpy() for run in runs), louvain(matrix, seed)]
            found = [labels[np.concatenate(linked)] for labels in found]
            spectral = SpectralCoclustering(k, random_state=seed).fit(largest := matrix[linked[0]][:, linked[1]])
            found.append(np.concatenate([spectral.row_labels_, spectral.column_labels_]))
            found.append(regularised_spectral(largest, k, seed))
            truth = np.concatenate(groups)[np.concatenate(linked)]
            scores.append([100 * adjusted_mutual_info_score(truth, labels) for labels in found])
        print("", ", ".join(map(str, [*case, side])), *np.mean(scores, axis=0).round(1), "", sep=" | ")


def speed(arguments, scratch):
    """The plain graph has as many nodes, edges and groups, and the same degrees."""
    users = int(float(arguments.value or 5e6)) // 25
    matrix, *groups = planted(users, users // 4, 50, 25, 0.6, 0)
    entries, groups = matrix.tocoo(), np.concatenate(groups)
    ends = np.concatenate([entries.row, users + entries.col])
    shuffled = np.empty_like(ends)  # each end is swapped for another of its group, of either side
    order = np.argsort(groups[ends] + np.random.default_rng(0).random(len(ends)))
    shuffled[np.argsort(groups[ends], kind="stable")] = ends[order]
    graphs = {"plain": np.split(shuffled, 2), "bipartite": (entries.row, entries.col)}
    for name, (first, second) in {"warm-up": [own[:20000] for own in graphs["bipartite"]], **graphs}.items():
        pd.DataFrame({"source": first, "target": second}).to_parquet(edges := scratch / f"{name}.parquet")
        started = time.process_time()
        run = graphshoal.run(scratch / name, edges=edges, bipartite=name != "plain", threads=arguments.threads)
        seconds, found = time.process_time() - started, run.clusters().to_pandas()
        nodes = found.node_id + users * (found.get("node_type") == "target")
        score = adjusted_mutual_info_score(groups[nodes], found.cluster)
        print(f"{name}: {len(first):,} edges, {seconds:.1f} CPU s, k={found.cluster.nunique()}, AMI {100 * score:.1f}")


if __name__ == "__main__":
    parts = {"movielens": movielens, "planted": planted_graphs, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("value", nargs="?")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        parts[arguments.part](arguments, Path(folder))
