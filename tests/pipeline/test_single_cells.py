import os
import sys
import warnings
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.neighbors import kneighbors_graph

import graphshoal
from graphshoal import S3GC, InputError
from graphshoal.storage.readers.matrices import open_matrix
from ingested import ingested

pytestmark = pytest.mark.filterwarnings("ignore:The .* option is deprecated")

NAMES = [f"cell-{number}" for number in reversed(range(90))]
TYPES = np.arange(90) % 3
PCA = (np.random.default_rng(0).normal(size=(90, 6)) + 9 * np.eye(3, 6)[TYPES]).astype(np.float32)
GRAPH = sparse.csr_matrix(kneighbors_graph(PCA, 8) * 0.5)


@pytest.fixture(autouse=True)
def plain_strings():
    """This anndata cannot write the strings of pandas 3."""
    with pd.option_context("future.infer_string", False):
        yield


def cells(**changes):
    obs = pd.DataFrame({"type": pd.Categorical.from_codes(TYPES, ["T", "B", "NK"])}, index=NAMES)
    parts = {"X": sparse.random(90, 40, 0.2, "csr", rng=0), "obsm": {"X_pca": PCA}, "obsp": {"connectivities": GRAPH}}
    return anndata.AnnData(obs=obs, **parts | changes)


def write_old(path):
    """As anndata 0.6 did: records for `obs` and `obsm`, and the graph and the categories in `uns`."""
    with h5py.File(path, "w") as file:
        file["X"] = np.zeros((90, 2), np.float32)
        file["var"] = np.array([(b"a",), (b"b",)], [("index", "S1")])
        file["obs"] = np.rec.fromarrays([np.array(NAMES, "S"), TYPES.astype(np.int8)], names="index,type")
        file["obsm"] = np.array([(row,) for row in PCA], [("X_pca", "f4", 6)])
        file["uns/type_categories"] = np.array([b"T", b"B", b"NK"])
        file["uns/neighbors/params/n_neighbors"] = [8]
        group = file.create_group("uns/neighbors/connectivities")
        group.attrs.update({"h5sparse_format": "csr", "h5sparse_shape": (90, 90)})
        group.update({"data": GRAPH.data, "indices": GRAPH.indices, "indptr": GRAPH.indptr})


def agrees(clusters):
    return len(set(zip(clusters, TYPES, strict=True))) == len(set(clusters)) == 3


@pytest.mark.parametrize("is_old", [False, True])
def test_a_file_is_clustered_and_its_copy_gets_every_level(is_old, tmp_path):
    path, out = tmp_path / "cells.h5ad", tmp_path / "out.h5ad"
    write_old(path) if is_old else cells().write_h5ad(path, compression="gzip")
    with h5py.File(path, "r+") as file:  # reading this X would fail
        del file["X"]
        file.create_dataset("X", (90, 10**12), "f4", chunks=(1, 1024))
    before = path.read_bytes()
    run = graphshoal.run(tmp_path / "run", edges=path, label_column="type", k=3, threads=1)
    assert run.clusters()["node_id"].to_pylist() == NAMES and run.scores["ari"] == 1
    with pytest.raises(InputError, match="is an input"):
        run.export(path)
    run.export(out)
    assert path.read_bytes() == before
    with h5py.File(out, "r+") as file:
        del file["X"]
    with warnings.catch_warnings(action="ignore"):
        obs = anndata.read_h5ad(out).obs
    levels = run.levels().drop_columns("node_id").to_pydict()
    assert list(obs) == ["type", "graphshoal", "graphshoal_confidence", *(f"graphshoal_{name}" for name in levels)]
    assert agrees(obs.graphshoal) and agrees(obs.type) and list(obs.index) == NAMES
    assert all(obs[f"graphshoal_{name}"].tolist() == list(map(str, level)) for name, level in levels.items())
    graphshoal.annotate(some := cells()[[5, 1]].copy(), run)
    assert some.obs.graphshoal.tolist() == obs.graphshoal.iloc[[5, 1]].tolist()


def test_an_object_gives_its_graph_components_and_names():
    adata = cells()
    model = S3GC(3, threads=1).fit(adata)
    assert agrees(model.labels_) and list(model.node_ids_) == NAMES and model.n_features_in_ == 6
    adata.obs["graphshoal_level_9"] = 0
    graphshoal.annotate(adata, model)
    assert agrees(adata.obs.graphshoal) and adata.obs.graphshoal.dtype == "category"
    assert sum("level" in name for name in adata.obs) == model.levels_.shape[1]
    new = anndata.AnnData(obs=pd.DataFrame(index=["new"]), obsm={"X_pca": PCA[:1]})
    assert model.predict(new, graph=[("new", NAMES[0]), ("new", NAMES[3])]) == model.labels_[0]
    with pytest.raises(InputError, match=r"scanpy\.pp\.neighbors"):
        S3GC().fit(cells(obsp=None))


def test_which_features_are_read(tmp_path):
    def features(**changes):
        (adata := cells(**changes)).write_h5ad(path := tmp_path / "cells.h5ad")
        matrix = open_matrix(str(path))
        return adata, sparse.vstack(list(map(sparse.csr_array, matrix.batches(32)))).toarray(), matrix.are_components

    noted = {"neighbors": {"params": {"use_rep": "X_scVI", "n_pcs": 4}}}
    _, values, are_components = features(obsm={"X_pca": PCA, "X_scVI": -PCA}, uns=noted)
    assert (values == -PCA[:, :4]).all() and are_components
    adata, values, are_components = features(obsm=None, obsp=None)
    assert (values == adata.X.toarray()).all() and not are_components
    assert (features(X=PCA, obsm=None, obsp=None)[1] == PCA).all()
    with pytest.raises(InputError, match="holds no features"):
        features(obsm=None)


def test_tables_beside_a_file_are_joined_by_name(tmp_path):
    cells().write_h5ad(path := tmp_path / "cells.h5ad")
    (labels := tmp_path / "labels.csv").write_text("barcode,label\ncell-0,x\ncell-89,y\nfiltered,y\n")
    (edges := tmp_path / "edges.csv").write_text("source,target\ncell-0,cell-89\ncell-1,cell-2\n")
    made = ingested(tmp_path / "out", edges, path, labels)
    assert made.edges == {("cell-89", "cell-0"): 1, ("cell-2", "cell-1"): 1}
    assert {name: label for name, label in made.by_id("labels.zarr").items() if label >= 0} == {
        "cell-0": 0,
        "cell-89": 1,
    }


@pytest.mark.filterwarnings("ignore:Observation names")
def test_refusals(tmp_path, monkeypatch):
    def refused(message, adata=None, **flags):
        adata is None or adata.write_h5ad(path)
        with pytest.raises(InputError, match=message):
            graphshoal.run(tmp_path / "run", edges=path, threads=1, **flags)

    path, twins = tmp_path / "cells.h5ad", cells()
    twins.obs_names = ["twin", *NAMES[2:], "twin"]
    refused("obs_names_make_unique", twins)
    refused(r"scanpy\.pp\.neighbors", cells(obsp=None))
    refused("several neighbour graphs", cells(obsp={"a_connectivities": GRAPH, "b_connectivities": GRAPH}))
    refused("one of: type", cells(), label_column="typo")
    path.write_bytes(path.read_bytes()[:4000])
    refused("cannot be read as AnnData")
    monkeypatch.setitem(sys.modules, "h5py", None)
    refused(r"pip install 'graphshoal\[h5ad\]'")


def test_the_pbmc_file_reads_as_anndata_reads_it(tmp_path):
    path = Path(os.environ.get("GRAPHSHOAL_DATA", ""), "jobs/pbmc68k_reduced.h5ad")
    if not path.exists():
        pytest.skip("needs GRAPHSHOAL_DATA")
    adata, made = anndata.read_h5ad(path), ingested(tmp_path, path, path, path, label_column="bulk_labels")
    rows, neighbours, weights = made.entries()
    assert made.ids == list(adata.obs_names)
    assert np.allclose(
        sparse.coo_array((weights, (rows, neighbours))).toarray(), adata.obsp["connectivities"].toarray()
    )
    assert [made.facts["classes"][at] for at in made.by_id("labels.zarr").values()] == list(adata.obs.bulk_labels)


def test_a_file_is_read_while_a_backed_anndata_holds_it_open(tmp_path):
    cells().write_h5ad(path := tmp_path / "cells.h5ad")
    backed = anndata.read_h5ad(path, backed="r")
    assert set(ingested(tmp_path / "out", path, path).ids) == set(backed.obs_names)
    backed.file.close()
