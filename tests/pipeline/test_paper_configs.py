from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import normalized_mutual_info_score as nmi

import graphshoal
from embedded import blobs, planted_graph
from graphshoal.errors import InputError
from graphshoal.pipeline.jobs import make_job
from graphshoal.pipeline.presets import paper_configs
from graphshoal.settings import Inputs
from graphshoal.storage.datasets import catalogue


@pytest.mark.parametrize("name", paper_configs())
def test_each_is_found_by_its_name_and_says_how_it_was_tuned(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = make_job(Inputs(edges="edges.csv"), Path(name)).settings
    assert settings.method == "segsc" or (settings.train.loss, settings.cluster.sweeps) == ("paper", 0)
    assert "tuned against" in paper_configs()[name].read_text().lower()


def test_a_users_own_file_goes_first_and_an_unknown_name_lists_the_others(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("paper").mkdir()
    Path("paper/cora").write_text("seed = 7")
    assert make_job(Inputs(edges="edges.csv"), Path("paper/cora")).settings.seed == 7
    with pytest.raises(InputError, match="paper/citeseer"):
        make_job(Inputs(edges="edges.csv"), Path("paper/coar"))


def test_the_papers_method_embeds_on_the_unit_sphere(tmp_path):
    rows, labels = blobs([100] * 4, noise=1)
    np.save(tmp_path / "rows.npy", rows)
    sparse.save_npz(tmp_path / "graph.npz", planted_graph(labels))
    inputs = {"edges": tmp_path / "graph.npz", "features": tmp_path / "rows.npy"}
    run = graphshoal.run(tmp_path / "run", **inputs, k=4, config="paper/s3gc", threads=1)
    embeddings = np.asarray(run.embeddings(), np.float32)
    assert embeddings.shape == (400, 256)
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), 1, atol=0.01)
    assert nmi(labels, run.clusters()["cluster"].to_numpy()) > 0.8


@pytest.mark.parametrize(("name", "floor"), [("cora", 0.55), ("citeseer", 0.41)])
def test_the_paper_is_reproduced(name, floor, tmp_path):
    if not catalogue.locate(name):
        pytest.skip(f"{name} is not under GRAPHSHOAL_DATA")
    assert graphshoal.run(tmp_path, dataset=name, config=f"paper/{name}", threads=1).scores["nmi"] > floor
