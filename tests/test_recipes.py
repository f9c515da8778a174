"""Each recipe in docs/recipes.md is run as it is written, on data with three planted groups."""

import io
import re
import shlex
from pathlib import Path

import anndata
import boto3
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from graphshoal.pipeline.cli.commands import app
from servers import environment, s3_server

PAGE = (Path(__file__).parents[1] / "docs/recipes.md").read_text()
GRAPH = nx.planted_partition_graph(3, 40, 0.4, 0.01, seed=0)
GROUPS = np.arange(120) // 40
FEATURES = np.random.default_rng(0).normal(size=(120, 4)) + 6 * np.eye(3, 4)[GROUPS]


@pytest.fixture
def follow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(title):
        section, scope = PAGE.split(f"\n## {title}\n")[1].split("\n## ")[0], {}
        for language, block in re.findall(r"^```(\w+)\n(.*?)^```", section, re.DOTALL | re.MULTILINE):
            if language == "python":
                exec(block, scope)
            for line in block.splitlines() if language == "sh" else ():
                done = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
                assert done.exit_code == 0, done.output
        return scope

    return run


def finds_groups(clusters):
    return len(set(zip(clusters, GROUPS, strict=True))) == len(set(clusters)) == 3


@pytest.mark.filterwarnings("ignore:The .* option is deprecated")
def test_single_cells(follow):
    with pd.option_context("future.infer_string", False):  # this anndata cannot write the strings of pandas 3
        obs = pd.DataFrame({"cell_type": GROUPS}, index=[f"c{number}" for number in range(120)])
        graph = nx.to_scipy_sparse_array(GRAPH, range(120), np.float32)
        anndata.AnnData(obs=obs, obsm={"X_pca": FEATURES}, obsp={"connectivities": graph}).write_h5ad("cells.h5ad")
    assert finds_groups(follow("Single cells")["adata"].obs.graphshoal)
    assert finds_groups(anndata.read_h5ad("clustered.h5ad").obs.graphshoal)


@pytest.mark.filterwarnings("ignore:edges. not used")
def test_a_lake(follow, monkeypatch):
    edges = nx.to_pandas_edgelist(GRAPH)
    tables = {f"follows/day={day}/part.parquet": edges[day::2] for day in (0, 1)}
    tables["users/part.parquet"] = pd.DataFrame(FEATURES, columns=list("abcd")).assign(id=range(120))
    with s3_server() as url:
        for name, value in environment(url, url).items():
            monkeypatch.setenv(name, value)
        (client := boto3.client("s3", endpoint_url=url)).create_bucket(Bucket="lake")
        for key, table in tables.items():
            client.put_object(Bucket="lake", Key=key, Body=table.to_parquet(index=False))
        follow("A lake")
        exported = client.get_object(Bucket="lake", Key="results/clusters.parquet")["Body"].read()
    assert finds_groups(pd.read_parquet(io.BytesIO(exported)).cluster)


@pytest.mark.filterwarnings("ignore::graphshoal.InputWarning")
def test_users_and_items(follow):
    chosen = np.random.default_rng(0).random((120, 120)) < np.where(GROUPS[:, None] == GROUPS, 0.4, 0.01)
    pd.DataFrame(np.argwhere(chosen) + 1, columns=["userId", "movieId"]).to_csv("ratings.csv", index=False)
    genres = np.array(["Horror|Thriller", "Comedy|Romance", "War|Drama"])[GROUPS]
    films = {"movieId": range(1, 121), "title": [f"Part {number}" for number in range(120)], "genres": genres}
    pd.DataFrame(films).to_csv("movies.csv", index=False)
    Path("new_ratings.csv").write_text("userId,movieId\n500,1\n500,2\n500,3\n")
    in_memory, on_disk = (
        follow("Users and items")["found"].cluster,
        pd.read_parquet("runs/films/clusters.parquet").cluster,
    )
    for clusters in (in_memory, on_disk):
        assert finds_groups(clusters[:120])
        assert list(clusters[:120]) == list(clusters[120:])
    assert pd.read_csv("new_users.csv").cluster.tolist() == [on_disk[0]]


def test_gephi(follow):
    nx.write_gexf(nx.Graph(GRAPH.edges), "characters.gexf")
    follow("Gephi")
    back = nx.read_gexf("clustered.gexf", int)
    assert finds_groups([back.nodes[node]["cluster"] for node in range(120)])
    assert back.number_of_edges() == GRAPH.number_of_edges()
