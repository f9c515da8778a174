"""`make reproduce`: our figures beside those of the S3GC and SEG_SC papers, for each data set on this machine.

Nothing is downloaded: `make NAME` brings a data set.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from graphshoal.pipeline import runner
from graphshoal.pipeline.jobs import make_job
from graphshoal.pipeline.presets import paper_configs
from graphshoal.resources import Resources
from graphshoal.settings import Inputs
from graphshoal.storage.datasets import catalogue
from markdown_rows import header, row

S3GC = {
    "cora": (74.2, 58.8, 58.6, 72.1, 54.4), "citeseer": (68.8, 44.1, 44.1, 64.3, 44.8),
    "pubmed": (71.3, 33.3, 33.7, 70.3, 34.5), "arxiv": (35.0, 46.3, 42.0, 23.0, 27.0),
    "reddit": (73.6, 80.7, 82.1, 56.0, 74.5), "products": (40.2, 53.6, 46.3, 25.0, 23.0),
    "papers100m": (17.3, 45.3, 43.0, 11.8, 11.0),
}  # fmt: skip
"""Tables 3 and 4, in the order of `S3GC_SCORES`."""
S3GC_SCORES = ("accuracy", "nmi", "completeness", "f1", "ari")
ABLATION = {
    "cora": (None, None, 58.8), "citeseer": (None, None, 44.1), "pubmed": (None, None, 33.3),
    "arxiv-graph": (None, 44.4, None), "arxiv": (46.0, 44.4, 46.3), "reddit": (77.7, 80.8, 80.7),
    "products": (52.8, 53.5, 53.6),
}  # fmt: skip
"""NMI without I, of I alone and of both. Table 5 has only the large graphs."""
SEGSC = {
    "wine": (86, None), "pendigits": (65, None), "mnist": (60, None), "blogdata": (65, 14), "20newsgroups": (62, 16),
    "seismic": (54, 17), "covtype": (24, 9),
}  # fmt: skip
"""Accuracy and NMI, from Tables 5 and 6."""


def job(name, config, overrides):
    return make_job(Inputs(dataset=name), config and Path(config), overrides)


def measure(options, name, config, scores, overrides=None):
    """The means over the seeds, times 100."""
    found = []
    for seed in range(options.seeds if catalogue.nominal_shape(name).nodes < 100_000 else 1):
        with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
            asked = job(name, config, {"seed": seed, **(overrides or {})})
            done = runner.run(Path(folder), asked, Resources.resolve(threads=options.threads), until="evaluate")
            measured = done.results.evaluate.scores
            found.append([100 * measured.get("labelled_only", measured)[score] for score in scores])
    return np.mean(found, axis=0)


def beside(ours, published):
    return f"{ours:.1f}" + (f" ({published})" if published else "")


def s3gc_config(name):
    return f"paper/{name}" if f"paper/{name}" in paper_configs() else "paper/s3gc"


def s3gc(options, names):
    print("\nS3GC: the paper's method, and in brackets the paper's figure. Only paper/s3gc is not tuned on labels.\n")
    header("data", "--config", *S3GC_SCORES, "nmi with the defaults")
    both = {}
    for name in filter(S3GC.__contains__, names):
        ours = measure(options, name, s3gc_config(name), S3GC_SCORES)
        row(name, s3gc_config(name), *map(beside, ours, S3GC[name]), f"{measure(options, name, None, ['nmi'])[0]:.1f}")
        both[name] = ours[1]
    print("\nThe ablation of its Table 5, as NMI. I alone takes paper/arxiv-graph on every graph.\n")
    header("data", "without I", "I alone", "both")
    for name in filter(ABLATION.__contains__, names):
        published = ABLATION[name]
        alone = beside(measure(options, name, "paper/arxiv-graph", ["nmi"])[0], published[1])
        if name not in both:
            row(name, "", alone, "")
            continue
        train = job(name, s3gc_config(name), {}).settings.train
        steps = round(train.epochs * catalogue.nominal_shape(name).nodes / train.batch_walks)
        no_i = {"train.epochs": 0, "train.encoder_steps": steps, "train.encoder_batch_walks": train.batch_walks}
        without = measure(options, name, s3gc_config(name), ["nmi"], no_i)[0]
        row(name, beside(without, published[0]), alone, beside(both[name], published[2]))


def segsc(options, names):
    print("\nSEG_SC with paper/segsc, and in brackets the paper's figure. NMI is that of its Eq. 25.\n")
    header("data", "accuracy", "nmi")
    for name in filter(SEGSC.__contains__, names):
        row(name, *map(beside, measure(options, name, "paper/segsc", ["accuracy", "nmi_geometric"]), SEGSC[name]))


def main():
    known = [*(S3GC | ABLATION | SEGSC)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", nargs="+", choices=known, default=known)
    parser.add_argument("--seeds", type=int, default=3, help="data sets of 100,000 nodes or more get one")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--scratch", help="where the run folders go")
    options = parser.parse_args()
    at_hand = [name for name in options.datasets if catalogue.locate(name)]
    s3gc(options, at_hand)
    segsc(options, at_hand)
    if missing := [name for name in options.datasets if name not in at_hand]:
        print(f"\nNot on this machine: {', '.join(missing)}. `make NAME` downloads one.")


if __name__ == "__main__":
    main()
