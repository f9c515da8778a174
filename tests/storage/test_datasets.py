import bz2
import gzip
import io
import json
import os
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from scipy.io import savemat

import twin
from graphshoal.errors import GraphshoalError, InputError
from graphshoal.pipeline.jobs import make_job
from graphshoal.settings import Inputs
from graphshoal.storage.datasets import catalogue
from graphshoal.storage.readers.bundles import open_bundle

REAL_DATA = os.environ.get("GRAPHSHOAL_DATA")
ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def mirror(tmp_path, monkeypatch):
    """The folder that every download comes from."""
    (tmp_path / "mirror/tables").mkdir(parents=True)
    with twin.served(tmp_path / "mirror") as url:
        monkeypatch.setenv("GRAPHSHOAL_MIRROR", url)
        monkeypatch.setenv("GRAPHSHOAL_DATA", str(tmp_path / "data"))
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        yield tmp_path / "mirror"


def table_of(inputs):
    bundle = open_bundle(inputs.features)
    rows = next(bundle.features().batches(100))
    return (rows.toarray() if sparse.issparse(rows) else rows).tolist(), bundle.labels().tolist()


@pytest.mark.parametrize("name", ["cora", "citeseer", "pubmed", "photo", "physics", "blogcatalog", "arxiv-graph"])
def test_real_graphs_have_their_published_shape(monkeypatch, name):
    monkeypatch.setenv("GRAPHSHOAL_DATA", REAL_DATA or "")
    inputs = catalogue.locate(name) or pytest.skip(f"{name} is not under GRAPHSHOAL_DATA")
    bundle, shape = open_bundle(inputs.edges), catalogue.nominal_shape(name)
    ends, labels = np.hstack([batch[:2] for batch in bundle.edges().batches(10**6)]), bundle.labels()
    ends = np.sort(ends[:, ends[0] != ends[1]], axis=0)
    assert (bundle.nodes, 2 * sparse.csr_array((np.ones(ends.shape[1]), tuple(ends))).nnz) == (
        shape.nodes,
        shape.entries,
    )
    assert ((labels >= 0).sum(), labels.max() + 1) == (shape.labelled, catalogue.dataset(name).classes)
    assert (labels[ends[0]] == labels[ends[1]]).mean() > 0.39  # labels in the wrong rows would agree by chance only
    assert (bundle.features().values if inputs.features else 0) == shape.values


def test_planetoid_downloads_match_their_checksums(tmp_path, mirror):
    if not (real := Path(REAL_DATA or tmp_path, "planetoid")).is_dir():
        pytest.skip("planetoid is not under GRAPHSHOAL_DATA")
    (mirror / "planetoid").symlink_to(real.absolute())
    assert [open_bundle(catalogue.fetch(name).edges).nodes for name in ("cora", "citeseer")] == [2708, 3327]


def test_every_data_set_has_a_preset_and_a_way_to_check_its_files():
    for name, dataset in catalogue.DATASETS.items():
        assert make_job(Inputs(dataset=name)).settings.cluster.k == dataset.classes
        assert all(
            remote.sha256 or remote.name.endswith(("zip", "npz", "gz", "bz2", "mat")) for remote in dataset.remotes
        )
    with pytest.raises(InputError, match="cora, citeseer"):
        catalogue.fetch("corra")


@pytest.mark.parametrize(("name", "scale"), [("arxiv", 0.002), ("products", 0.0001), ("reddit", 0.003)])
def test_an_archive_is_downloaded_once(tmp_path, mirror, name, scale):
    archive = twin.twin(name, mirror, scale)
    assert catalogue.locate(name) is None
    inputs = catalogue.fetch(name)
    archive.unlink()
    assert inputs == catalogue.fetch(name)
    assert inputs.edges == inputs.features == inputs.labels == str(tmp_path / "data" / archive.name)
    assert open_bundle(inputs.features).features().shape[1] == catalogue.nominal_shape(name).columns


def test_a_zip_with_a_flipped_byte_is_not_kept(mirror):
    archive = twin.twin("arxiv", mirror, 0.001)
    content = bytearray(archive.read_bytes())
    content[len(content) // 2] ^= 1
    archive.write_bytes(content)
    with pytest.raises(GraphshoalError, match="damaged twice"):
        catalogue.fetch("arxiv")
    assert catalogue.locate("arxiv") is None


def test_a_read_only_data_folder_sends_downloads_to_the_cache(tmp_path, mirror):
    twin.twin("arxiv", mirror, 0.001)
    (tmp_path / "data").mkdir(0o555)
    inputs = catalogue.fetch("arxiv-graph")
    assert (inputs.edges, inputs.features) == (str(tmp_path / "cache/graphshoal/arxiv.zip"), None)
    assert not any((tmp_path / "data").iterdir())


@pytest.mark.parametrize("named", ["zips", "zips/papers100M-bin.zip", "ogb", "ogb/ogbn_papers100M"])
def test_a_users_own_copy_is_found(tmp_path, monkeypatch, named):
    with zipfile.ZipFile(twin.twin("papers100m", tmp_path / "zips", 2e-6)) as archive:
        archive.extractall(tmp_path / "ogb")
    (tmp_path / "ogb/papers100M-bin").rename(tmp_path / "ogb/ogbn_papers100M")
    monkeypatch.setenv("GRAPHSHOAL_DATA", str(tmp_path / named))
    inputs = catalogue.fetch("papers100m")
    assert Path(inputs.edges).is_relative_to(tmp_path / named)
    assert open_bundle(inputs.edges).nodes == 222


def test_tables_are_read_as_their_sources_publish_them(mirror):
    with zipfile.ZipFile(mirror / "tables/pendigits.zip", "w") as archive:
        archive.writestr("pendigits.tes", " 88,100, 8\n  0, 42, 3\n")
    (mirror / "tables/mnist_5k.csv.gz").write_bytes(gzip.compress(b"0,255,0\n7,0,1\n"))
    (mirror / "tables/seismic.bz2").write_bytes(bz2.compress(b"3 1:0.5 2:-1\n"))
    (mirror / "tables/seismic.t.bz2").write_bytes(bz2.compress(b"1 2:2\n"))
    savemat(mirror / "tables/blogcatalog.mat", {"network": sparse.csc_array(1 - np.eye(2)), "group": np.eye(2)})
    assert table_of(catalogue.fetch("pendigits")) == ([[88, 100], [0, 42]], [1, 0])
    assert table_of(catalogue.fetch("mnist")) == ([[0, 255], [7, 0]], [0, 1])
    assert table_of(catalogue.fetch("seismic")) == ([[0.5, -1], [0, 2]], [1, 0])
    assert open_bundle(catalogue.fetch("blogdata").edges).edges().count == 2
    assert open_bundle(catalogue.fetch("wine").features).features().shape == (178, 13)


def test_a_changed_table_is_converted_again(tmp_path):
    (tmp_path / "data/tables").mkdir(parents=True)
    for value in (1, 2):
        (tmp_path / "data/tables/covtype.data.gz").write_bytes(gzip.compress(b"%d,5,7\n0,0,2\n" % value))
        assert table_of(catalogue.fetch("covtype")) == ([[value, 5], [0, 0]], [1, 0])


def test_newsgroup_headers_do_not_give_the_group_away(tmp_path):
    (tmp_path / "data/tables").mkdir(parents=True)
    with tarfile.open(tmp_path / "data/tables/20news-bydate.tar.gz", "w:gz") as archive:
        for group, post in (("sci.space", b"Subject: orbit\nXref: space\n\nthe orbit"), ("rec.autos", b"\n\nbrakes")):
            entry = tarfile.TarInfo(f"20news-bydate-train/{group}/1")
            entry.size = len(post)
            archive.addfile(entry, io.BytesIO(post))
    inputs = catalogue.fetch("20newsgroups")
    assert open_bundle(inputs.features).features().names == ("brakes", "orbit")
    assert table_of(inputs) == ([[0, 2], [1, 0]], [1, 0])


def test_make_papers100m_on_a_twin(tmp_path, mirror):
    twin.twin("papers100m", mirror, 5e-5, labelled=0.4, sigma_c=1.0)

    def make(run, *variables):
        command = ["make", "-C", ROOT, "papers100m", "SETUP=", f"BIN={sys.prefix}/bin", f"RUN={run}", *variables]
        done = subprocess.run([*command, f"DATA={tmp_path / 'big'}", "DEVICE=cpu"], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    make(tmp_path / "prepared", "STAGE=fetch")
    make(tmp_path / "prepared", "STAGE=ingest")
    assert not (tmp_path / "prepared/clusters.parquet").exists()
    run = (tmp_path / "prepared").rename(tmp_path / "moved")
    make(run)
    metrics = json.loads((run / "metrics.json").read_text())
    assert pq.read_table(run / "clusters.parquet")["node_id"].to_pylist() == list(range(5553))
    assert min(metrics["nmi"], metrics["labelled_only"]["nmi"]) > 0.9
