import re
import shutil
from contextlib import contextmanager
from itertools import combinations

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from described import describe, page_data, save_features
from embedded import Embedded, blobs, planted_graph
from graphshoal.compute.kernels.threads import Team
from graphshoal.compute.report.layout import layout
from graphshoal.storage.report import data

MARKUP = '"></script><img src=x>{{7*7}}<!--'
THEMES = ["apples", "boats", MARKUP]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Three themes of four communities, with markup in every kind of text that comes from a user."""
    rows, labels = blobs([300, 240, 180])
    fine = 4 * labels + np.arange(720) % 4
    graph = ((planted_graph(labels, degree=4, inside=0.9) + planted_graph(fine, degree=12, inside=1)) > 0).astype("f4")
    ids = [f"{'abc'[label]}{node}{MARKUP}" for node, label in enumerate(labels)]
    run = Embedded(tmp_path_factory.mktemp("run"), rows, graph.sorted_indices(), labels, ids, block_rows=128)
    values = np.hstack([np.eye(3)[labels], np.eye(12)[fine]])
    save_features(run, values, [*THEMES, *(f"part{number}" for number in range(12))], ["flag"] * 15)
    run.facts["ingest"] |= {"classes": ["first", "second", MARKUP], "notes": [MARKUP]}
    run.facts["train"] |= {"loss": [3.0, 2.0, 1.5]}
    return describe(run, k=3)


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@contextmanager
def opened(browser, report, **options):
    """The page must log nothing, fail nowhere, and ask for nothing but itself."""
    page, complaints, requests = browser.new_page(reduced_motion="reduce", **options), [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri())
    yield page
    assert page.locator("img").count() == 0 and page.locator("script").count() == 2
    page.close()
    assert (complaints, requests) == ([], [report.as_uri()])


def assert_labels_are_apart(page):
    boxes = page.evaluate("[...document.querySelectorAll('#labels > *')].map(label => label.getBoundingClientRect())")
    assert len(boxes) > 2
    for a, b in combinations(boxes, 2):
        assert a["right"] <= b["left"] or b["right"] <= a["left"] or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]


def test_the_answer_and_the_clusters_read_without_scripts(browser, report):
    with opened(browser, report, java_script_enabled=False) as page:
        assert page.title() == "edges.csv: 3 clusters"
        assert "15 features" in page.inner_text("header")
        answer = page.inner_text("#answer")
        assert all(part in answer for part in (*THEMES, "42% of the nodes", "12 communities", "rest on", "NMI"))
        assert re.search(r"1\s+boats.*240", page.inner_text("#sizes")) and MARKUP in page.inner_text("#notes")
        assert not page.is_visible("#explore")


def test_the_map_zooms_to_finer_labels_and_its_nodes_can_be_pointed_at(browser, report):
    with opened(browser, report, viewport={"width": 1400, "height": 900}) as page:
        labels = page.locator("#labels .cluster")
        expect(labels).to_have_count(3)
        labels.filter(has_text="boats").hover()
        page.mouse.wheel(0, -500)
        expect(labels.filter(has_text=re.compile(r"^part[4-7]")).first).to_be_visible()
        assert_labels_are_apart(page)

        page.click("#zoom-all")
        expect(labels).to_have_count(3)
        labels.filter(has_text=MARKUP).click()
        expect(page.locator("#card h3")).to_contain_text(MARKUP)
        expect(page.locator("#tree [aria-selected] > .row")).to_contain_text("180")
        member = page.locator("#card button.chip").first
        name = member.inner_text()
        member.click()
        expect(page.locator("#labels .node").first).to_have_text(name)
        page.locator("#map").hover()
        expect(page.locator("#tip b")).to_have_text(name)
        assert_labels_are_apart(page)


def test_search_tree_and_card_work_by_keyboard(browser, report):
    with opened(browser, report) as page:
        title = page.locator("#card h3")
        page.keyboard.press("/")
        page.keyboard.type("PART9")
        page.keyboard.press("Enter")
        expect(title).to_have_text("part9")
        expect(page.locator("#card .terms")).to_contain_text("100%")
        assert re.search(r"#cluster-2-\d+$", page.evaluate("location.href"))

        for key in ("Tab", "Home", "ArrowDown", "Enter"):
            page.keyboard.press(key)
        expect(title).to_contain_text("boats")
        expect(page.locator("#card")).to_contain_text("second (100% of")
        for key in ("ArrowRight", "Enter"):
            page.keyboard.press(key)
        expect(title).to_have_text(re.compile("part[4-7]"))
        page.keyboard.press("Escape")
        page.locator("#card .link").filter(has_text="apples").click()
        expect(title).to_contain_text("apples")

        page.fill("#search", "717" + MARKUP)
        expect(page.locator("#searched")).to_contain_text("and 1 node.")
        page.locator("#results li").filter(has_text="717").click()
        expect(page.locator("#card .found")).to_contain_text("717" + MARKUP)


def test_the_page_fits_a_dark_phone(browser, report):
    with opened(browser, report, viewport={"width": 360, "height": 740}, color_scheme="dark", has_touch=True) as page:
        page.locator("#labels .cluster").filter(has_text="apples").tap()
        expect(page.locator("#card h3")).to_contain_text("apples")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert max(map(int, re.findall(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor")))) < 60


def test_the_map_comes_back_after_it_was_hidden(browser, report):
    with opened(browser, report) as page:
        for display in ("none", ""):
            page.evaluate(f"document.body.style.display = '{display}'")
            page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
        expect(page.locator("#labels .cluster")).to_have_count(3)


def test_a_card_shows_two_digits_of_a_difference(browser, report):
    cases = {(0.123, 0.004, True): ["12%", "0.4%"], (1997.2, 2004.9, False): ["1997.2", "2004.9"]}
    cases |= {(52000.4, 31000, False): ["52,000", "31,000"], (-0.001, 0.5, False): ["0.00", "0.50"]}
    with opened(browser, report) as page:
        for case, expected in cases.items():
            details = dict(zip(("inside", "outside", "is_share"), case, strict=True))
            assert page.evaluate("details => termValues(details)", details) == expected


@pytest.mark.parametrize(("rows", "k"), [(np.ones((1, 1)), 1), (np.eye(2), "auto"), (np.ones((5, 3)), 1)])
def test_smallest_runs_have_a_page(browser, tmp_path, rows, k):
    with opened(browser, describe(Embedded(tmp_path, rows), k=k)) as page:
        page.locator("#tree .row").first.click()
        expect(page.locator("#card")).to_contain_text("Typical members")
        assert not re.search(r"(?i)\b(nan|inf|undefined|null|none)\b", page.inner_text("body"))


def test_long_texts_are_cut_until_the_data_fits(tmp_path, monkeypatch):
    monkeypatch.setattr(data, "_MOST_BYTES", 300_000)
    rows, labels = blobs([12] * 100, width=32)
    run = Embedded(tmp_path, rows, labels=labels, ids=[f"{node}{'<' * 2000}" for node in range(len(rows))])
    save_features(run, np.eye(100)[labels], ["&" * 10_000] * 100, ["flag"] * 100)
    page = describe(run, k=100).read_text()
    assert len(page.encode()) < 400_000
    assert len(page_data(page)["nodes"]["name"]) == 1200


def test_map_keeps_the_clusters_of_every_level_together():
    rows, finest = blobs([40] * 25, width=32, noise=3)
    with Team(2) as team:
        places = layout(rows, np.array([finest % 5, finest]), None, 0, team)
    nearest = (np.square(places[:, None] - places).sum(axis=2) + np.eye(len(rows))).argsort(axis=1)
    assert (finest[nearest[:, 0]] == finest).mean() > 0.9
    assert (finest[nearest[:, :80]] % 5 == finest[:, None] % 5).mean() > 0.9
    assert 0 <= places.min() < places.max() <= 1
