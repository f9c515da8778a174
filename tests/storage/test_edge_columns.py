"""Which columns are the ends of an edge, and which is its weight."""

import os
from pathlib import Path

import numpy as np
import pytest

from graphshoal.errors import InputError, InputWarning
from small_graphs import PAIRS, rows

CONTACTS = "140 1401 1402\n140 1402 1403\n160 1401 1403\n180 1404 1405\n200 1403 1404\n"
RISING = "1 2 0\n2 3 40217\n3 1 80434\n3 4 120651\n4 5 160868\n"
TIMES = 1_700_000_000 + 20 * np.arange(200)
RANDOM = np.random.default_rng(0)
USERS, ITEMS, RATINGS = RANDOM.integers(1, [[30], [900], [6]], (3, 200))
LARGE = RANDOM.integers(10**7, size=(2, 200))


def table(header, *columns):
    return f"{header}\n" * bool(header) + rows(zip(*columns, strict=True))


def used(result):
    return result.facts["notes"][0].removeprefix("edges: from column ").replace(" column", "")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("t,i,j\n" + CONTACTS.replace(" ", ","), "i to j, without weights"),
        (table("", TIMES, *PAIRS.T), "2 to 3, without weights"),
        (table("", TIMES, *LARGE), "2 to 3, without weights"),
        (table("", PAIRS[:, 0], TIMES, PAIRS[:, 1]), "1 to 3, without weights"),
        (table("", TIMES / 8, *PAIRS.T, RATINGS), "2 to 3, weighted by 4"),
        (table("", ["2020-01-15"] * 200, *PAIRS.T), "2 to 3, without weights"),
        ("".join(f"e {a} {b}\n" for a, b in PAIRS), "2 to 3, without weights"),
        ("".join(f"{a} -> {b}\n" for a, b in PAIRS), "1 to 3, without weights"),
        (table("start,end,i,j", TIMES, TIMES + 9, *PAIRS.T), "i to j, without weights"),
        (table("user_id,item_id,stars", USERS, ITEMS, RATINGS), "user_id to item_id, without weights"),
        (table("timestamp,userId,movieId", TIMES, USERS, ITEMS), "userId to movieId, without weights"),
        (table("", np.sort(USERS) // 5, ITEMS, RATINGS, TIMES), "1 to 2, weighted by 3"),
        (table("", np.sort(PAIRS[:, 0]) // 9, PAIRS[:, 1] + 1000, PAIRS[:, 0] + 1), "1 to 2, weighted by 3"),
        (table("", np.zeros(200, int), LARGE[0], ITEMS), "1 to 2, weighted by 3"),
        (table("", *PAIRS.T, PAIRS[::-1, 0] + 1), "1 to 2, weighted by 3"),
        ("0,1,2\n1,2,4\n2,3,1\n0,4,8\n1,4,2\n", "1 to 2, weighted by 3"),
        (":START_ID,:END_ID,weight:float\na,b,2\nb,c,3\n", ":START_ID to :END_ID, weighted by weight:float"),
    ],
    ids=range(17),
)
def test_the_ends_are_the_columns_that_hold_nodes(run, text, expected):
    assert used(run(text, bipartite=False)).startswith(expected)


@pytest.mark.parametrize(
    "edges",
    [
        CONTACTS,
        table("", 20 * np.arange(200), *PAIRS.T),
        table("", np.arange(200), *PAIRS.T),
        table("", 5 * (np.arange(200) // 25), *PAIRS.T),
        table("", TIMES, USERS, ITEMS + 1000),
        table("", np.arange(200) % 3, *PAIRS.T),
        table("", np.arange(200) // 20, *PAIRS.T),
        table("", USERS, RATINGS, ITEMS),
        table("", *RANDOM.integers(4, size=(6, 40))),
        table("event_id,user_id,item_id", LARGE[0], USERS, ITEMS),
        table(
            "who,action,what",
            *([f"{stem}{at}" for at in ids] for stem, ids in zip("uai", (USERS, RATINGS, ITEMS), strict=True)),
        ),
        np.column_stack([20 * np.arange(200), PAIRS]),
    ],
    ids=range(12),
)
def test_where_the_cells_leave_doubt_the_run_asks(run, edges):
    with pytest.raises(InputError, match="which columns hold the ends"):
        run(edges)
    chosen = run(edges, source_column="2", target_column="3", weight_column="none", bipartite=False)
    assert used(chosen).endswith("without weights")


@pytest.mark.parametrize(
    "edges",
    [
        RISING,
        table("", *PAIRS.T, RANDOM.permutation(TIMES) + 0.5),
        table("", *PAIRS.T, np.arange(200) // 50),
        table("", *PAIRS.T, 2000 + RATINGS),
        np.column_stack([PAIRS, TIMES]),
    ],
    ids=["rising", "shuffled Unix time", "steps", "years", "array"],
)
def test_a_clock_is_no_weight(run, edges):
    with pytest.raises(InputError, match=r"column 3 looks like a time.*--weight-column none"):
        run(edges)
    assert run(edges, weight_column="3").facts["shape"]["weighted"]
    assert not run(edges, weight_column="none", repeats="max").facts["shape"]["weighted"]


def test_every_unused_column_is_named(run):
    header = "protein1,protein2," + ",".join(f"score{at}" for at in range(8)) + ",combined_score"
    text = f"{header}\n" + rows([("a", "b", *range(9)), ("b", "c", *range(1, 10))])
    with pytest.warns(InputWarning, match="not used: column score0, .* combined_score"):
        assert "combined_score" in run(text).facts["notes"][-1]
    assert run(text, weight_column="Combined_Score").edges == {("a", "b"): 8, ("b", "c"): 9}


def test_weights_below_a_bound_are_left_out(run):
    text = "source,target,weight\n0,1,5\n1,2,-3\n2,3,1\n3,0,2\n"
    assert run(text, min_weight=0).edges == {(0, 1): 5, (2, 3): 1, (0, 3): 2}
    result = run(text, min_weight=2)
    assert (result.edges, result.ids) == ({(0, 1): 5, (0, 3): 2}, [0, 1, 2, 3])
    with pytest.raises(InputError, match="--min-weight needs weights"):
        run("0,1\n1,2\n", min_weight=2)


@pytest.mark.skipif("GRAPHSHOAL_DATA" not in os.environ, reason="needs the real data")
def test_distrust_among_bitcoin_traders_is_no_link(run):
    path = Path(os.environ["GRAPHSHOAL_DATA"]) / "jobs/bitcoin/soc-sign-bitcoinotc.csv.gz"
    if not path.exists():
        pytest.skip("needs the real data")
    with pytest.raises(InputError, match="--min-weight 0"):
        run(path)
    ratings = np.loadtxt(path, delimiter=",").astype(int)
    assert set(run(path, min_weight=0).edges) == {(min(a, b), max(a, b)) for a, b, value, _ in ratings if value > 0}


def test_a_clock_that_stands_still_in_the_first_rows_is_no_weight(run):
    ends, steps = np.tile(PAIRS, (30, 1)).T, 1 + np.arange(6000) // 2000
    with pytest.raises(InputError, match=r"column 3 looks like a time or a counter \(3\)"):
        run(table("", *ends, steps))
    assert "weighted by 3" in used(run(table("", *ends, np.append(steps[1:], 1))))
    assert "weighted by weight" in used(run(table("source,target,weight", *ends, steps)))


def test_a_partition_is_no_weight_and_an_unfinished_part_no_data(run, tmp_path):
    for folder, text in {"day=1": "1 2\n2 3\n", "day=2": "3 4\n4 1\n", "_temporary/day=2": "3 4\n"}.items():
        (tmp_path / "log" / folder).mkdir(parents=True)
        (tmp_path / "log" / folder / "part.txt").write_text(text)
    for source in ("log", "log/**/*.txt"):
        with pytest.warns(InputWarning, match="not used: column day"):
            assert run(tmp_path / source).edges == {(1, 2): 1, (2, 3): 1, (3, 4): 1, (1, 4): 1}


@pytest.mark.parametrize("text", ["0,1,1\n1,0,1\n1,1,0\n", "0 1 1 0\n1 0 1 0\n1 1 0 1\n0 0 1 0\n"])
def test_a_small_adjacency_matrix_in_text_is_refused_by_name(run, text):
    with pytest.raises(InputError, match="looks like a matrix"):
        run(text)
