"""Tables that are read in pieces, and tables of many files, give what one streamed file gives."""

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from graphshoal.compute.graph.digits import PADDING_BYTES, whole_numbers
from graphshoal.compute.kernels.threads import Team
from graphshoal.errors import InputError
from graphshoal.settings.inputs import Ingest
from graphshoal.storage.readers import edges as edge_reader
from graphshoal.storage.readers import likeness, pieces
from graphshoal.storage.readers.edges import open_edges
from ingested import ingested

ENDS = np.random.default_rng(0).integers(0, 5000, (600, 2)).tolist()


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    for name, value in {"TEXT_BYTES": 500, "_LINE_BYTES": 64, "_WORTH_COMPILING_BYTES": 0}.items():
        monkeypatch.setattr(pieces, name, value)


def parsed(text, width=2):
    found = whole_numbers(np.frombuffer(bytearray(text + bytes(PADDING_BYTES)), np.uint8), text.count(b"\n"), width, 44)
    return found if found is None else found.T.tolist()


def test_whole_numbers_of_every_length_are_parsed():
    rows = [[int("918273645546372819"[:digits]), 10 ** (digits - 1), 0] for digits in range(1, 19)]
    for end in ("\n", "\r\n"):
        assert parsed("".join(f"{a},{b},{c}{end}" for a, b, c in rows).encode(), 3) == rows


@pytest.mark.parametrize(
    "line",
    [
        "07,1",
        "-1,2",
        "+1,2",
        "1, 2",
        "1,",
        ",1",
        "1",
        "1,2,3",
        "",
        "1.0,2",
        "1:,2",
        "1/,2",
        "1,2\r3,4",
        "٣,1",
        "9" * 19 + ",1",
    ],
)
def test_any_other_line_is_left_to_arrow(line):
    assert parsed(f"10,20\n{line}\n30,40\n".encode()) is None


def outcome(source, threads, piece_bytes=2**20):
    """The rows as text and the notes, or the error. Without threads, the files are streamed."""
    try:
        with Team(threads or 1) as team:
            edges = open_edges(str(source), Ingest())
            readers = pieces.Readers(lambda work, items: team.stream(work, items, 2), piece_bytes, whole_numbers)
            rows = [
                row
                for a, b, weights in edges.batches(readers if threads else None)
                for row in zip(map(str, a), map(str, b), [1] * len(a) if weights is None else weights, strict=True)
            ]
        return rows, edges.table.skipped()
    except InputError as error:
        return str(error)


@pytest.mark.parametrize("form", ["{},{}", "u{},u{}", '"u {}","u {}"', "{} {}", "{}\t{}\t0.5", "{},{},3\r"])
def test_a_strange_line_anywhere_is_read_as_the_stream_reads_it(tmp_path, form):
    header = form.format("source", "target").replace("u ", "").replace("us", "s").replace("ut", "t")
    header = header.replace("0.5", "weight").replace("3", "weight")
    lines, path = [form.format(*ends) for ends in ENDS], tmp_path / "e.txt"
    stranges = ["", "# note", header, "7", form.format("", 1), form.format("007", "1.0"), form.format("Total", 5)]
    stranges += [
        form.format(1, '"' + "x,y\n" * 200 + '"'),
        form.format(1, "9" * 900),
        form.replace("0.5", "-1").format(1, 2),
    ]
    for strange in stranges:
        for place in (520, 600):
            path.write_text("\n".join([header, *lines[:place], strange, *lines[place:]]), newline="")
            assert outcome(path, 3) == outcome(path, 0), (strange, place)


def test_plain_text_is_never_streamed(tmp_path, monkeypatch):
    for number, form in enumerate(["{},{}\n", "u{},u{}\n"]):
        (path := tmp_path / f"{number}.csv").write_text("source,target\n" + "".join(form.format(*e) for e in ENDS))
        batches = list(open_edges(str(path), Ingest()).batches(pieces.Readers(map, 0, whole_numbers)))
        assert len(batches) > 9 and {batch.sources.type for batch in batches} == {(pa.int64(), pa.string())[number]}


@pytest.mark.parametrize("piece_bytes", [0, 1000, 2**20])
def test_row_groups_come_in_order_whether_or_not_they_fit(tmp_path, monkeypatch, piece_bytes):
    monkeypatch.setattr(edge_reader, "BATCH_EDGES", 30)
    table = pa.table(
        {
            "source": [f"u{a}" * (1 + at // 400 * 9) for at, (a, _) in enumerate(ENDS)],
            "target": [f"u{b}" for _, b in ENDS],
        }
    )
    parquet.write_table(table, tmp_path / "e.parquet", row_group_size=20)
    assert [row[:2] for row in outcome(tmp_path / "e.parquet", 3, piece_bytes)[0]] == list(
        zip(*table.to_pydict().values(), strict=True)
    )


@pytest.mark.parametrize("header", ["source,target\n", ""])
def test_each_part_is_read_as_if_it_had_been_examined(tmp_path, monkeypatch, header):
    rows = "".join(f"{a},{b}\n" for a, b in ENDS[:12])
    texts = [rows[:-1], "target,source\n" + rows, "from,weight\n" + rows, "0,1\n" + rows, "A title\n" + header + rows]
    texts += [header + text for text in ("", "-,-\n" + rows, rows + "Total,9\n", "# note\n" + rows, rows + "7\n")]
    texts += [(header + rows).replace(",", ";"), "\ufeff" + header + rows, header + rows * 50 + '1, "2"\n' + rows * 9]
    for text in texts:
        for number in range(6):
            (tmp_path / f"part-{number}.csv").write_text(text if number in (3, 4) else header + rows)
        found = outcome(tmp_path, 2)
        with monkeypatch.context() as patched:
            patched.setattr(likeness, "_is_plain", lambda _: False)
            assert found == outcome(tmp_path, 0), text


def test_parts_that_are_alike_are_examined_once_and_read_together(tmp_path, monkeypatch):
    for number, (a, b) in enumerate(ENDS[:40]):
        (tmp_path / f"part-{number:02}.csv").write_text(f"source,target\n{a},{b}\n")
    examined, sniff = [], likeness.sniff
    monkeypatch.setattr(likeness, "sniff", lambda path, *more: examined.append(path) or sniff(path, *more))
    (batch,) = open_edges(str(tmp_path), Ingest()).batches(pieces.Readers(map, 0, whole_numbers))
    assert len(examined) == 1 and np.column_stack(batch[:2]).tolist() == ENDS[:40]


def test_one_changed_part_among_many_is_examined_again(tmp_path):
    for number, (a, b) in enumerate(ENDS[:120]):
        (tmp_path / f"part-{number:03}.csv").write_text(f"source,target\n{a},{b}\n")
    assert outcome(tmp_path, 2)[0][7][:2] == tuple(map(str, ENDS[7]))
    (tmp_path / "part-007.csv").write_text("target,source\n1,2\n")
    assert outcome(tmp_path, 2)[0][7][:2] == ("2", "1")


def test_the_first_mistake_in_an_array_is_the_one_that_is_named(tmp_path):
    ends = np.zeros((3_000_000, 2), np.int16)
    ends[[1_000_000, 1_100_000, 2_200_000], 1] = 9, -1, 8
    np.save(tmp_path / "e.npy", ends)
    np.save(tmp_path / "x.npy", np.eye(3))
    with pytest.raises(InputError, match=r"row 1000000 \(counted from 0\): there is no node '9'"):
        ingested(tmp_path / "out", tmp_path / "e.npy", tmp_path / "x.npy")
