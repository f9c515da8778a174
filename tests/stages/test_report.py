import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from scipy import sparse

from embedded import Embedded, blobs, planted_graph
from graphshoal.compute.kernels.threads import Team
from graphshoal.compute.report.layout import layout
from graphshoal.pipeline.cli.summary import summary_lines
from graphshoal.storage.artifacts.clusters import Centres
from graphshoal.storage.artifacts.prepared import PREPARATION_JSON, FeatureSample
from graphshoal.storage.run.results import Results

MARKUP = '"></bdi><script>document.title="ran"</script><img src=x>{{7*7}}'


class Page(HTMLParser):
    """The tags of a page, and the text under each id."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.current = set(), {"": ""}, ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.current = dict(attributes).get("id", self.current)

    def handle_data(self, data):
        self.text[self.current] = self.text.get(self.current, "") + data


def report(run, **options):
    run.run("communities", "cluster", "levels", "evaluate", "report", **options)
    return run.folder / "report" / "report.html"


def save_features(run, values, names, kinds):
    run.store("features").save_json(PREPARATION_JSON, {})
    FeatureSample(np.arange(len(values)), sparse.csr_array(values, dtype="f4"), names, kinds).save(
        run.store("features")
    )


def test_a_label_beyond_the_named_ones_is_shown_by_number(tmp_path):
    rows, labels = blobs([50, 50])
    run = Embedded(tmp_path, rows, planted_graph(labels), labels)
    save_features(run, rows[:, :1], ["x"], ["number"])
    run.facts["ingest"] |= {"classes": ["first"]}
    assert "number 1" in report(run, k=2).read_text()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Three planted clusters, with markup in every kind of text that comes from a user."""
    rows, labels = blobs([300, 200, 100])
    ids = [f"{'abc'[label]}{node}{MARKUP}" for node, label in enumerate(labels)]
    known = np.where(np.arange(600) % 3, labels, -1)
    run = Embedded(tmp_path_factory.mktemp("run"), rows, planted_graph(labels), known, ids, block_rows=128)
    noise = np.random.default_rng(0).normal(size=(2, 600))
    values = np.column_stack([30 + 25 * (labels == 1) + noise[0], labels == 2, noise[1], np.full(600, 0.1)])
    save_features(run, values, ["age", f"city = {MARKUP}", "noise", "constant"], ["number", "flag", "number", "number"])
    run.facts["ingest"] |= {"classes": ["first", "second", MARKUP], "notes": [MARKUP]}
    run.facts["train"] |= {"loss": [3.0, 2.0, 1.5]}
    report(run, k="2..6", sweeps=0)
    return run


def assert_describes_the_clusters(page):
    assert {"map", "sizes", "choice", "loss", "scores", "stages"} < page.text.keys()
    assert not page.tags & {"script", "img", "link", "iframe"}
    for number, size in enumerate([300, 200, 100]):
        card = page.text[f"c{number}"]
        assert f"{size} nodes" in card
        assert len(re.findall(f"{'abc'[number]}\\d+{re.escape(MARKUP)}", card)) == 5
        assert "noise" not in card and "constant" not in card
    assert re.search(r"age\s+5[45]\.?\d*\s+30", page.text["c1"]) and "second" in page.text["c1"]
    assert re.search(f"city = {re.escape(MARKUP)}\\s+100%\\s+0%", page.text["c2"])


def test_page_describes_the_clusters_and_users_text_stays_text(run):
    html = (run.folder / "report" / "report.html").read_text()
    assert_describes_the_clusters(Page(html))
    assert not re.search(r"https?:|url\(|@import", html)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_a_browser_builds_the_same_page_without_complaint(run, tmp_path):
    quiet = "--disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync"
    command = ["chromium", "--headless", "--disable-gpu", *quiet.split(), f"--user-data-dir={tmp_path}"]
    command += ["--no-sandbox"] * (os.geteuid() == 0)
    command += ["--enable-logging=stderr", "--dump-dom", (run.folder / "report" / "report.html").as_uri()]
    browser = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert_describes_the_clusters(Page(browser.stdout))
    assert "<title>edges.csv: 3 clusters</title>" in browser.stdout
    assert ":CONSOLE" not in browser.stderr


def test_page_stays_small_with_many_clusters_and_long_text(tmp_path):
    rows, labels = blobs([12] * 600, width=32)
    run = Embedded(tmp_path, rows, labels=labels, ids=[f"{node}{'<' * 2000}" for node in range(len(rows))])
    save_features(run, np.repeat(np.eye(600, dtype="f4")[labels], 2, axis=1), ["&" * 10_000] * 1200, ["flag"] * 1200)
    path = report(run, k=600)
    assert path.stat().st_size < 2**21
    assert "600 clusters" in path.read_text()


@pytest.mark.parametrize(("rows", "k"), [(np.ones((1, 1)), 1), (np.eye(2), "auto"), (np.ones((5, 3)), 1)])
def test_smallest_runs_have_a_page(tmp_path, rows, k):
    assert not re.search(r"\b(nan|inf)\b", report(Embedded(tmp_path, rows), k=k).read_text())


def test_typical_members_are_the_nearest_to_the_centre(run):
    rows, clusters = run.read("embed", "embeddings.zarr"), run.read("cluster", "assignments.zarr")
    page = Page((run.folder / "report" / "report.html").read_text())
    for number, point in enumerate(Centres.open(run.store("cluster")).points):
        squares = np.where(clusters == number, np.square(rows - point).sum(axis=1), np.inf)
        assert list(map(int, re.findall(r'[abc](\d+)">', page.text[f"c{number}"]))) == np.argsort(squares)[:5].tolist()


def test_map_keeps_more_clusters_apart_than_two_axes_could():
    rows, labels = blobs([40] * 25, width=64, noise=0.7)
    with Team(2) as team:
        places = layout(rows, 0, team)
    squares = np.square(places[:, None] - places).sum(axis=2) + np.eye(len(rows))
    assert (labels[squares.argmin(axis=1)] == labels).mean() > 0.95
    assert 0 <= places.min() < places.max() <= 1


def test_summary_names_both_protocols(run):
    text = "\n".join(summary_lines(Results(run.facts)))
    for part in (
        "3 clusters of 600 nodes",
        "best at 3",
        "modularity 0.",
        "NMI 1.000",
        "labelled nodes only",
    ):
        assert part in text
