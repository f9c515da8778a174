"""The CSR build and the numbering of ids, against exact references, under any memory and after faults."""

import itertools
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyarrow import parquet
from scipy import sparse

from graphshoal.compute.graph import csr
from graphshoal.compute.graph.interning import Interner
from graphshoal.compute.kernels.threads import Team
from graphshoal.errors import DamageError, InputError
from graphshoal.settings import Inputs, Settings
from graphshoal.stages import ingest
from graphshoal.storage.artifacts.graph import Graph
from graphshoal.storage.artifacts.ids import NodeIds
from graphshoal.storage.readers.cells import text_buffers
from graphshoal.storage.run.store import Store
from graphshoal.storage.scratch.buckets import Buckets, Tally
from ingested import AMPLE, STARVED, ingested


def saved(path, array):
    np.save(path, array)
    return path


def skewed(nodes, count, seed=0):
    """Edges with loops and repeats, a hub, and most ends among the first ids."""
    ends = (nodes * np.random.default_rng(seed).random((2, count)) ** 3).astype(np.int32)
    return np.hstack([ends, np.stack([np.full(nodes, 5, np.int32), np.arange(nodes, dtype=np.int32)])])


def reference(ends, weights=None, repeats="auto"):
    """Rows, neighbours and weights, by sparse algebra."""
    kept = (ends[0] != ends[1]) & (True if weights is None else weights > 0)
    values, size = (np.ones(ends.shape[1]) if weights is None else weights)[kept], ends.max() + 1
    if repeats in ("max", "once"):
        order = np.argsort(-values)
        firsts = order[np.unique(ends[:, kept].T[order] @ [int(size), 1], return_index=True)[1]]
        kept, values = np.flatnonzero(kept)[firsts], values[firsts]
    directed = sparse.csr_array((values, tuple(ends[:, kept])), (size, size))
    graph = (directed + directed.T if repeats == "sum" else directed.maximum(directed.T)).tocoo()
    graph.sum_duplicates()
    is_even = repeats == "once" or (weights is None and graph.data.mean() < 1.01)
    return graph.row, graph.col, graph.data[: 0 if is_even else None].astype(np.float32)


@pytest.mark.parametrize(
    ("resources", "repeats"), [(AMPLE, "auto"), (STARVED, "auto"), (STARVED, "sum"), (STARVED, "max"), (AMPLE, "once")]
)
@pytest.mark.parametrize("weighted", [False, True])
def test_the_graph_is_exact_with_a_hub_and_skewed_ids(tmp_path, resources, repeats, weighted):
    ends = np.hstack([skewed(80_000, 200_000), np.tile([[7], [9]], 70_000)])  # more repeats than are sorted at once
    weights = np.random.default_rng(1).integers(0, 9, ends.shape[1]) / 4 if weighted else None
    path = saved(tmp_path / "e.npy", np.vstack([ends, weights]) if weighted else ends)
    run = ingested(tmp_path / "out", path, resources=resources, block_rows=9999, repeats=repeats)
    expected = reference(ends, weights, repeats)
    for found, wanted in zip(run.entries(), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)
    assert run.facts["loops"] == (ends[0] == ends[1]).sum()
    assert run.facts["isolated"] == 80_000 - len(np.unique(expected[0]))
    assert Graph.open(run.store).mean_weight == pytest.approx(expected[2].mean() if len(expected[2]) else 1)
    assert not [name for name in run.store.names() if name.startswith(("buckets", "codes"))]


@pytest.mark.parametrize("weighted", [False, True])
def test_repeats_reversals_and_loops_give_the_clean_graph(tmp_path, weighted):
    clean = np.array([[0, 1, 2], [1, 2, 4], [2, 3, 1], [0, 4, 8], [1, 4, 2]])[:, : 2 + weighted]
    loop = np.array([[3, 3, 50]])[:, : 2 + weighted]
    messy = np.vstack([clean[::-1], clean[:, [1, 0, 2][: 2 + weighted]], loop, clean[:2]])
    first, second = (
        ingested(tmp_path / n, saved(tmp_path / f"{n}.npy", a), repeats="max") for n, a in (("a", clean), ("b", messy))
    )
    assert {k: v for k, v in first.contents().items() if "tally" not in k}.items() <= second.contents().items()
    assert (second.facts["duplicates"], second.facts["loops"]) == (7, 1)


@pytest.mark.parametrize("nodes", [2, 5_000_000, 2**32 - 2])
def test_weighted_entries_sort_at_any_width_of_id(nodes):
    random = np.random.default_rng(0)
    pairs = [nodes - 1, nodes // 2] - random.integers([nodes, min(nodes // 2, 50_000)], size=(3000, 2))
    pairs, weights = random.choice(pairs, 9000), random.random(9000, np.float32).view(np.uint32)
    entries = np.column_stack([pairs, weights]).astype(np.uint32)
    expected = sorted(entries.tolist(), key=lambda entry: (entry[1], entry[0], entry[2]))
    assert csr.sort(entries).tolist() == expected


def test_only_rows_that_really_repeat_make_weights(tmp_path):
    ring = np.column_stack([np.arange(500), np.roll(np.arange(500), 1)])
    plain = ingested(tmp_path / "plain", saved(tmp_path / "e.npy", ring), block_rows=64)
    graph = {name: data for name, data in plain.contents().items() if "tally" not in name}
    for name, extra in {"both ways": ring[:, ::-1], "some both ways": ring[:99, ::-1], "a stray": ring[:1]}.items():
        run = ingested(tmp_path / name, saved(tmp_path / "e.npy", np.vstack([ring, extra])), block_rows=64)
        assert graph.items() <= run.contents().items(), name
    twice = ingested(tmp_path / "twice", saved(tmp_path / "e.npy", np.vstack([ring, ring])), block_rows=64)
    assert twice.edges == plain.edges and not twice.facts["shape"]["weighted"]
    log = ingested(tmp_path / "log", saved(tmp_path / "e.npy", np.vstack([ring, *[ring[1:2]] * 9])), block_rows=64)
    assert log.edges == plain.edges | {(0, 1): 10}


def test_equal_weights_are_no_weights(tmp_path):
    run = ingested(tmp_path / "out", saved(tmp_path / "e.npy", [[0, 1, 3], [1, 2, 3], [2, 3, 3], [3, 0, -0.0]]))
    assert not run.facts["shape"]["weighted"]
    assert run.edges == {(0, 1): 1, (1, 2): 1, (2, 3): 1}


def test_each_missing_file_is_rebuilt_and_no_other_block_is_touched(tmp_path):
    ends = skewed(40, 200)
    (tmp_path / "e.csv").write_text("".join(f"n{a},n{b}\n" for a, b in ends.T))
    (tmp_path / "f.csv").write_text("id,x,label\n" + "".join(f"n{i},{i},{i % 3}\n" for i in range(45)))
    arguments = tmp_path / "out", tmp_path / "e.csv", tmp_path / "f.csv"
    whole = ingested(*arguments, block_rows=32)
    expected = whole.contents()
    for name in expected:
        other = whole.store.path("graph/0.neighbours" if name.startswith("graph/1") else "graph/1.neighbours")
        written = other.stat().st_mtime_ns
        whole.store.remove(name)
        again = ingested(*arguments, block_rows=32)
        assert (again.contents(), again.facts) == (expected, whole.facts), name
        assert other.stat().st_mtime_ns == written


def kill_at(moment, out, path):
    """Kill an ingest as soon as it has finished this file."""
    script = f"from ingested import *; ingested({str(out)!r}, {str(path)!r}, resources=STARVED, block_rows=2000)"
    with subprocess.Popen([sys.executable, "-c", script], cwd=Path(__file__).parents[1] / "support") as child:
        while not Store(out).has(moment) and child.poll() is None:
            time.sleep(0.001)
        child.kill()
    assert Store(out).has(moment)
    assert not Store(out).has("graph/header.json")


def test_a_kill_while_ids_are_read_ends_the_same(tmp_path):
    ends, path = np.random.default_rng(0).integers(0, 90_000, (2, 700_000)).astype("U5"), tmp_path / "e.parquet"
    parquet.write_table(pa.table({"source": np.strings.add("n", ends[0]), "target": ends[1]}), path)
    kill_at("codes/run-1.arrow", tmp_path / "out", path)
    resumed, expected = (ingested(tmp_path / name, path, block_rows=2000) for name in ("out", "whole"))
    assert (resumed.contents(), resumed.facts) == (expected.contents(), expected.facts)


@pytest.mark.parametrize("moment", ["buckets/index/3.npz", "graph/0.offsets"])
def test_a_killed_build_keeps_its_work_and_ends_the_same(tmp_path, moment):
    path, out = saved(tmp_path / "e.npy", skewed(100_000, 2_200_000)), tmp_path / "out"
    kill_at(moment, out, path)
    expected = ingested(tmp_path / "whole", path, block_rows=2000)
    edges = np.load(path, mmap_mode="r+")
    edges[:, :1000] = 0  # these are in the first saved segment, so they would only count if they were read again
    edges.flush()
    resumed = ingested(out, path, block_rows=2000)
    assert (resumed.contents(), resumed.facts) == (expected.contents(), expected.facts)


def test_a_flipped_bit_in_a_bucket_is_found(tmp_path):
    buckets, _ = Buckets.resume(Store(tmp_path), 2, 1, [0])
    segment = buckets.write(0, Tally(1), np.array([[1, 0], [0, 1]], np.uint32), np.array([0, 2]))
    assert len(Buckets.resume(Store(tmp_path), 2, 1, [0])[1]) == 1
    (tmp_path / "buckets/0/0").write_bytes(np.array([[3, 0], [0, 1]], np.uint32).tobytes())
    with pytest.raises(DamageError):
        list(buckets.read(buckets.shares([segment], [0])[0], 16))
    assert Buckets.resume(Store(tmp_path), 2, 1, [0])[1] == []


def test_the_interner_numbers_and_orders_any_bytes():
    random = np.random.default_rng(0)
    stems = ["", "a", "a\0", "é", "https://example.org/people/", "x" * 300]
    words = [stems[random.integers(6)] + "".join(random.choice(list("ab\0"), random.integers(7))) for _ in range(9000)]
    interner, codes = Interner(), []
    for start, stop in itertools.pairwise([0, 100, 1000, 2000, len(words)]):
        interner.codes(*text_buffers(pa.array(words)[start:stop]), found := np.empty(stop - start, np.int32))
        codes += found.tolist()
    distinct = list(dict.fromkeys(words))
    assert [distinct[code] for code in codes] == words
    assert [distinct[code] for code in interner.order(Team(1))] == sorted(distinct)


@pytest.mark.parametrize("stems", [["n"], ["https://example.org/"], ["", "123456789", "a\0", "é" * 9]])
def test_threads_share_the_interner(stems):
    numbers = np.random.default_rng(0).integers(0, 100_000, 200_000).tolist()
    words, codes = (
        pa.array([f"{stems[n % len(stems)]}{n // 4 if stems[1:] else n}" for n in numbers]),
        np.empty(200_000, np.int32),
    )
    interner = Interner()
    with Team(8) as team:
        team.each(
            lambda at: interner.codes(*text_buffers(words[at : at + 2000]), codes[at : at + 2000]),
            range(0, len(words), 2000),
        )
        ranks = np.argsort(interner.order(team))
    np.testing.assert_array_equal(ranks[codes] + 1, pc.rank(words, tiebreaker="dense"))


@pytest.mark.parametrize("kind", ["text", "sparse", "dense, then sparse", "integers, then text"])
def test_ids_beyond_memory_are_numbered_as_those_within_it(tmp_path, kind):
    ends = np.random.default_rng(0).integers(0, 700_000, (2, 600_000))
    if kind == "sparse":
        ends = (ends - 1000) * 10**12
    elif kind == "dense, then sparse":
        ends[:, -10:] += 2**40
    elif kind != "sparse":
        ends = ends.astype("U7")
        ends[0, 0 if kind == "text" else -1] = "first"
    parquet.write_table(pa.table({"source": ends[0], "target": ends[1]}), tmp_path / "e.parquet")
    run = ingested(tmp_path / "out", tmp_path / "e.parquet", resources=STARVED)
    ids, numbers = np.unique(ends, return_inverse=True)
    assert run.ids == ids.tolist()
    for found, wanted in zip(run.entries(), reference(numbers.reshape(2, -1)), strict=True):
        np.testing.assert_array_equal(found, wanted)


def test_ids_are_taken_and_found_across_blocks(tmp_path):
    (tmp_path / "e.csv").write_text("".join(f"u{i:02},u{i + 1:02}\n" for i in range(49)))
    ids = NodeIds.open(ingested(tmp_path / "out", tmp_path / "e.csv", block_rows=16).store)
    assert ids.take(np.array([0, 17, 49])).to_pylist() == ["u00", "u17", "u49"]
    assert ids.find(pa.array(["u49", "nobody", "u03", "u49"])).tolist() == [49, -1, 3, 49]
    assert ids.find(pa.array([f"u{i:02}" for i in range(51)])).tolist() == [*range(50), -1]


def test_row_numbers_are_found_only_as_they_are_written(tmp_path):
    ids = NodeIds.open(ingested(tmp_path / "out", saved(tmp_path / "e.npy", skewed(50, 200))).store)
    asked = ["49", "0", "50", "07", "-1", "+3", "3\n", "", "x", "9" * 30]
    assert ids.find(pa.array(asked)).tolist() == [49, 0] + [-1] * 8


@pytest.mark.parametrize("block_rows", [49, 9999, 2**16, 2**20 - 1])
def test_rows_at_the_ends_of_blocks_go_to_their_own_block(block_rows):
    blocks = min((2**31 - 1) // block_rows, 2**18)
    starts = np.arange(1, blocks, dtype=np.uint32) * np.uint32(block_rows)
    room = np.empty((2 * len(starts), 2), np.uint32)
    entries, cuts = csr.partition(np.stack([starts - 1, starts]), block_rows, np.ones(blocks, bool), room)
    np.testing.assert_array_equal(entries[:, csr.ROW] // block_rows, np.arange(blocks).repeat(np.diff(cuts)))


def test_too_many_nodes_are_refused_from_the_header(tmp_path):
    (tmp_path / "a.mtx").write_text(f"%%MatrixMarket matrix coordinate pattern general\n{2**31} {2**31} 1\n1 2\n")
    with pytest.raises(InputError, match="limit is 2,147,483,647"):
        ingest.probe(Inputs(edges=str(tmp_path / "a.mtx")), Settings())


@pytest.mark.skipif("GRAPHSHOAL_DATA" not in os.environ, reason="needs the real data")
@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (("cora.cites", "cora.content.gz"), (2708, 5278, 1433, 2708)),
        (("cora_rels.parquet.gzip", "cora_nodes.parquet.gzip"), (2708, 5278, 1435, 0)),
        (("email-Eu-core.txt", None, "email-Eu-core-department-labels.txt"), (1005, 16064, 0, 1005)),
        (("ca-AstroPh.txt.gz",), (18772, 198050, 0, 0)),
        (("karate.mtx",), (34, 78, 0, 0)),
    ],
)
def test_published_files_have_their_published_sizes(tmp_path, names, expected):
    folder = Path(os.environ["GRAPHSHOAL_DATA"]) / "formats"
    if not folder.is_dir():
        pytest.skip("needs the real data")
    shape = ingested(tmp_path, *(name and folder / name for name in names)).facts["shape"]
    assert (shape["nodes"], shape["entries"] // 2, shape["columns"], shape["labelled"]) == expected
