"""Do S3GC's defaults hold away from the graphs that they were chosen on, and does each part earn its place?

    python benchmarks/robustness.py ablation damage synthetic

Each study prints a table of NMI x 100, as the mean over the seeds. "Graph alone" is the default run without
features, and "features alone" is k-means on the prepared features.
"""

import argparse
from dataclasses import replace

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.metrics import normalized_mutual_info_score
from sklearn.preprocessing import normalize, scale

import baselines
from graphshoal import S3GC
from markdown_rows import header, row
from quality import Problem, _symmetric, load

GRAPHS = ("cora", "citeseer", "pubmed", "photo", "physics", "blogcatalog")
ABLATIONS = {
    "defaults": {},
    "no refinement": {"cluster.sweeps": 0},
    "no training": {"train.encoder_steps": 0, "train.epochs": 0},
    "I alone, without Θ": {"train.use_features": False},
    "no dropout": {"train.dropout": 0},
    "Eq. 6 as the loss": {"train.loss": "paper"},
    "2 hops in S_k": {"propagate.hops": 2},
    "symmetric Â": {"propagate.normalise": "symmetric"},
    "the learned columns alone": {"embed.keep_features": False},
    "no smoothing of the embedding": {"embed.smoothing_hops": 0},
}
PLANTED = {
    "base": {},
    "degree 4": {"degree": 4},
    "degree 40": {"degree": 40},
    "no edge prefers its cluster": {"inside": 0.0},
    "half of the edges lead to the next cluster": {"shift": 1},
    "20% of edges inside": {"inside": 0.2},
    "85% of edges inside": {"inside": 0.85},
    "faint features": {"signal": 0.1},
    "clear features": {"signal": 0.6},
    "sizes 15 to 1": {"skew": 1.3},
    "30 clusters": {"k": 30},
    "one telling number": {"columns": 1, "signal": 2.0},
    "three yes-or-no features": {"columns": 3, "signal": 0.7, "binary": True},
    "one category, right for half of the nodes": {"signal": None, "columns": 8},
    "the same with 40 values": {"signal": None, "columns": 40},
}


def planted(seed, k=8, degree=12, inside=0.5, signal=0.3, skew=0.0, columns=32, binary=False, shift=0, nodes=3000):
    """A block model with power-law degrees. The share `inside` of edges stays in a cluster, or goes `shift`
    clusters on; the rest go anywhere."""
    random = np.random.default_rng(seed)
    sizes = np.arange(1.0, k + 1) ** -skew
    labels = np.sort(random.choice(k, nodes, p=sizes / sizes.sum()))
    reach = np.concatenate([[0], np.cumsum(random.pareto(2.5, nodes) + 1)])
    bounds, count = reach[np.searchsorted(labels, np.arange(k + 1))], nodes * degree // 2
    sources = np.searchsorted(reach, random.uniform(0, reach[-1], count)) - 1
    preferred = (labels[sources] + shift) % k
    within = random.uniform(bounds[preferred], bounds[preferred + 1])
    places = np.where(random.random(count) < inside, within, random.uniform(0, reach[-1], count))
    if signal is None:
        told = np.where(random.random(nodes) < 0.5, labels, random.integers(k, size=nodes))
        features = np.eye(columns)[told + k * random.integers(columns // k, size=nodes)]
    else:
        features = signal * random.normal(size=(k, columns))[labels] + random.normal(size=(nodes, columns))
    graph = _symmetric(sources, np.searchsorted(reach, places) - 1, nodes)
    return Problem("planted", graph, (features > 0 if binary else features).astype(np.float32), k), labels


def rewired(problem, random, share):
    """That share of the edges joins two random nodes instead."""
    ends, nodes = np.stack(sparse.triu(problem.graph).nonzero()), problem.graph.shape[0]
    ends = np.where(random.random(ends.shape[1]) < share, random.integers(nodes, size=ends.shape), ends)
    return replace(problem, graph=_symmetric(*ends, nodes))


DAMAGE = {
    "features are noise": lambda problem, random: replace(
        problem, features=random.standard_normal((problem.graph.shape[0], 128), np.float32)
    ),
    "features are shuffled among nodes": lambda problem, random: replace(
        problem, features=problem.features[random.permutation(problem.graph.shape[0])]
    ),
    "half of the edges rewired": lambda problem, random: rewired(problem, random, 0.5),
    "all edges rewired": lambda problem, random: rewired(problem, random, 1),
}


def s3gc(settings=None, damage=None):
    def cluster(problem, seed):
        problem = damage(problem, np.random.default_rng(seed)) if damage else problem
        model = S3GC(problem.k, settings=settings, random_state=seed, threads=1)
        return model.fit_predict(problem.features, graph=problem.graph)

    return cluster


def graph_alone(problem, seed):
    return s3gc()(replace(problem, features=None), seed)


def features_alone(problem, seed):
    if sparse.issparse(problem.features):
        return baselines.kmeans(problem, seed)
    rows = scale(problem.features.astype(float))
    return KMeans(problem.k, n_init=10, random_state=seed).fit_predict(normalize(rows) if rows.shape[1] > 3 else rows)


def score(method, made):
    """`made` has a problem and its labels for each seed."""
    scores = [
        normalized_mutual_info_score(labels[labels >= 0], method(problem, seed)[labels >= 0])
        for seed, (problem, labels) in enumerate(made)
    ]
    return f"{100 * np.mean(scores):.1f}"


def on_real_graphs(title, methods, options):
    loaded = [[load(name, 0)] * options.seeds for name in options.graphs]
    header(title, *options.graphs)
    for name, method in methods.items():
        row(name, *(score(method, made) for made in loaded))


def ablation(options):
    on_real_graphs("ablation", {name: s3gc(settings) for name, settings in ABLATIONS.items()}, options)


def damage(options):
    methods = {name: s3gc(damage=harm) for name, harm in DAMAGE.items()}
    on_real_graphs("damage", {"graph alone": graph_alone, "features alone": features_alone} | methods, options)


def synthetic(options):
    methods = {"defaults": s3gc(), "graph alone": graph_alone, "features alone": features_alone}
    header("block model", *methods)
    for name, changes in PLANTED.items():
        made = [planted(seed, **changes) for seed in range(options.seeds)]
        row(name, *(score(method, made) for method in methods.values()))


def main():
    studies = {study.__name__: study for study in (ablation, damage, synthetic)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("studies", nargs="+", choices=studies)
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=GRAPHS)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    for name in options.studies:
        studies[name](options)
        print()


if __name__ == "__main__":
    main()
