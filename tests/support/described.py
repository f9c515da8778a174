"""The summary and the report of a run that starts from a given embedding."""

import json
import re

import numpy as np
from scipy import sparse

from graphshoal.storage.artifacts.prepared import PREPARATION_JSON, FeatureSample


def describe(run, **options):
    run.run("communities", "cluster", "levels", "evaluate", "summary", "report", **options)
    return run.folder / "report" / "report.html"


def page_data(page):
    return json.loads(re.search(r'application/json">(.*?)</script>', page)[1])


def save_features(run, values, names, kinds):
    run.store("features").save_json(PREPARATION_JSON, {"columns": len(names)})
    sample = FeatureSample(np.arange(len(values)), sparse.csr_array(values, dtype="f4"), names, kinds)
    sample.save(run.store("features"))
