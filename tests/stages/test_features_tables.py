"""Node tables through ingest and the features stage: kinds of column, the join, and files as people save them."""

import csv
import datetime
import itertools
import pickle

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from graphshoal.errors import InputError
from graphshoal.pipeline import runner
from graphshoal.resources import Resources
from graphshoal.settings import Inputs, Job, Settings
from graphshoal.stages.features.apply import Preparer
from graphshoal.storage.artifacts.ids import NodeIds
from graphshoal.storage.artifacts.matrix import Matrix
from graphshoal.storage.artifacts.prepared import FeatureSample
from graphshoal.storage.readers import dates
from graphshoal.storage.readers.node_table import Cells, Column, encode
from graphshoal.storage.scratch import prepared_runs

N = 120
_numbers = itertools.count()


def people():
    random, group = np.random.default_rng(0), np.arange(N) % 2
    words = [["violin", "piano", "choir", "opera", "drums"], ["tennis", "rowing", "running", "golf", "chess"]]
    return {
        "id": [f"u{at:03}" for at in range(N)],
        "age": [None if at % 11 == 0 else int(25 + 30 * group[at] + random.integers(9)) for at in range(N)],
        "income": (random.integers(20_000, 90_000, N) + 0.25).tolist(),
        "city": [None if at % 13 == 0 else ["New York", "Köln", "Oslo"][at % 3] for at in range(N)],
        "active": [bool(flag) for flag in random.random(N) < 0.5],
        "joined": [datetime.date(2020, 1, 1) + datetime.timedelta(9 * at) for at in range(N)],
        "bio": [f"I like {', '.join(random.choice(words[each], 4))}!" for each in group],
        "email": [f"p{at}@example.org" for at in range(N)],
        "tags": [["a b", "c", "d"][: 1 + at % 3] for at in range(N)],
        "vector": [None if at == 5 else random.normal(size=3).round(3).tolist() for at in range(N)],
        "label": group.tolist(),
    }


def write_csv(folder, table, spell=None, order=slice(None), **dialect):
    path = folder / f"nodes{next(_numbers)}.csv"
    spell = {"tags": "|".join} | (spell or {})
    columns = [[cell if cell is None else spell.get(name, str)(cell) for cell in table[name]] for name in table]
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows([list(table), *list(zip(*columns, strict=True))[order]])
    return path


def prepared(path, edges=None, **chosen):
    settings = Settings(method="s3gc" if edges else "segsc", ingest={"block_rows": 32}, features=chosen)
    job = Job(inputs=Inputs(features=str(path), edges=edges and str(edges)), settings=settings)
    run = runner.run(path.with_name(f"run{next(_numbers)}"), job, Resources(2**34, 1), until="features", durable=False)
    return Matrix.open(run.store("features"), "features.zarr").read_all(), run


def notes(run):
    return "\n".join(run.require("features").facts["notes"])


def test_each_column_is_treated_as_what_it_is(tmp_path):
    table = people()
    rows, run = prepared(write_csv(tmp_path, table))
    for line in (
        "Column id: the id, left out", "Column label: the label, left out", "Column active: booleans",
        "Column age: numbers, empty cells filled", "Column income: numbers.", "Column city: category, 4 values",
        "Column joined: dates", "Column bio: text, 12 words", "Column email: different for nearly every node",
        "Column tags: tags, 3 tags", "Column vector: vectors of 3 numbers",
    ):  # fmt: skip
        assert line in notes(run)
    sample = FeatureSample.open(run.store("features"))
    raw = dict(zip(sample.names, sample.values.toarray().T, strict=True))
    np.testing.assert_array_equal(raw["income"], table["income"])
    np.testing.assert_array_equal(raw["city = köln"], [city == "Köln" for city in table["city"]])
    np.testing.assert_array_equal(raw["bio: piano"], [bio.count("piano") for bio in table["bio"]])
    assert raw["age"][0] == np.median([age for age in table["age"] if age])
    assert raw["joined"][0] == pytest.approx(2020, abs=0.01)
    assert not [name for name in raw if name.startswith(("id", "label", "email"))]
    leading = np.linalg.svd(rows.astype(float), full_matrices=False)[0][:, 0]
    assert abs(np.corrcoef(leading, table["label"])[0, 1]) > 0.9


def test_the_same_table_saved_in_other_ways(tmp_path, monkeypatch):
    table = people()
    clean, _ = prepared(write_csv(tmp_path, table))
    monkeypatch.setattr(prepared_runs, "_RUN_BYTES", (1, 1))
    (tmp_path / "parts").mkdir()
    for part in range(3):
        parquet.write_table(pa.table(table).take(np.arange(part, N, 3)), tmp_path / "parts" / f"{part}.parquet")
    german = {"income": lambda x: f"{x}".replace(".", ","), "joined": lambda day: day.strftime("%d.%m.%Y")}
    loud = {
        "city": lambda city: city.upper().replace(" ", "  ").replace("Ö", "O\u0308"),
        "active": lambda flag: "yes" if flag else "No",
        "income": "${:,}".format,
    }
    for path in (
        tmp_path / "parts",
        write_csv(tmp_path, dict(reversed(table.items())), order=slice(None, None, -1)),
        write_csv(tmp_path, table, german, delimiter=";"),
        write_csv(tmp_path, table, loud | {"joined": lambda day: day.strftime("%m/%d/%y"), "tags": str}),
        write_csv(tmp_path, table | {"age": [age or "N/A" for age in table["age"]]}),
        write_csv(tmp_path, table | {"age": [age or "NaN" for age in table["age"]]}),
        write_csv(tmp_path, table | {"label": [1 - label for label in table["label"]]}),
    ):
        np.testing.assert_array_equal(prepared(path)[0], clean, err_msg=str(path))


def test_a_table_of_counts_equals_its_matrix(tmp_path):
    values = np.random.default_rng(0).poisson(0.1, (N, 150))
    np.save(tmp_path / "x.npy", values)
    path = write_csv(tmp_path, {f"w{at}": column for at, column in enumerate(values.T)})
    np.testing.assert_allclose(prepared(path, width=4)[0], prepared(tmp_path / "x.npy", width=4)[0], atol=2e-3)


def test_an_age_beside_a_bag_of_words_is_still_a_number(tmp_path):
    values, table = np.random.default_rng(0).poisson(0.1, (N, 150)), people()
    path = write_csv(tmp_path, {"age": table["age"]} | {f"w{at}": column for at, column in enumerate(values.T)})
    rows, run = prepared(path)
    assert "w149): counts, weighted by TF-IDF" in notes(run)
    assert np.corrcoef(rows[:, 0], table["label"])[0, 1] > 0.9


def test_rows_are_joined_by_id_and_nodes_without_one_are_average(tmp_path):
    ids = ["0042", "42", "NA", "null", str(2**63 + 5), "x" * 10_000]
    path = write_csv(tmp_path, {"id": ids, "size": [1, 2, 3, 4, 5, 9]}, order=slice(None, None, -1))
    (tmp_path / "edges.csv").write_text("source,target\n0042,42\nNA,null\n42,lone\nNA,42\n")
    rows, run = prepared(path, tmp_path / "edges.csv")
    found = dict(zip(NodeIds.open(run.store("ingest")).block(0).to_pylist(), rows[:, 0], strict=True))
    sizes = np.array([1, 2, 3, 4, 5, 9, 4])
    np.testing.assert_allclose([found[name] for name in [*ids, "lone"]], (sizes - 4) / sizes[:6].std(), atol=2e-3)
    assert "1 of the nodes" in notes(run)


@pytest.mark.parametrize(
    ("name", "cell", "sample_rows"),
    [("income", "12 apples", 16), ("income", "12 apples", 999), ("income", "inf", 999), ("age", "1e99", 16),
     ("vector", [0.5], 999),
     ("vector", [1.5, float("nan"), 2], 999), ("joined", "soon", 999), ("active", "maybe", 16)],
)  # fmt: skip
def test_a_bad_cell_is_refused_with_its_place(tmp_path, name, cell, sample_rows):
    table = people()
    table[name][99] = cell
    with pytest.raises(InputError, match=rf"\.csv, data row 21: column {name} holds"):
        prepared(write_csv(tmp_path, table, order=slice(None, None, -1)), sample_rows=sample_rows)


def test_a_stored_nan_is_refused_and_a_stored_gap_is_not(tmp_path):
    parquet.write_table(pa.table({"x": [1, None, 3, np.nan], "y": [1, 2, None, 2]}), tmp_path / "t.parquet")
    with pytest.raises(InputError, match=r"t\.parquet, data row 4: column x holds 'nan'"):
        prepared(tmp_path / "t.parquet")
    assert np.isfinite(prepared(tmp_path / "t.parquet", ignore=["x"])[0]).all()


def test_a_partitioned_folder_keeps_the_column_in_its_paths(tmp_path):
    parquet.write_to_dataset(pa.table(people()), tmp_path / "parts", ["city"])
    np.testing.assert_array_equal(prepared(tmp_path / "parts")[0], prepared(write_csv(tmp_path, people()))[0])


def test_negatives_as_accountants_write_them(tmp_path):
    table = {"id": list("abcdef"), "balance": [-1200.5, 3.25, -7.0, 40.0, 0.0, -0.5]}
    clean, _ = prepared(write_csv(tmp_path, table))
    for form in "(${:,})", "{}-":
        spell = {"balance": lambda x, form=form: form.format(-x) if x < 0 else x}
        np.testing.assert_array_equal(prepared(write_csv(tmp_path, table, spell))[0], clean)


def test_numbers_with_a_unit_are_not_taken_for_words(tmp_path):
    with pytest.raises(InputError, match=r"column income holds '[\d.]+ kg'"):
        prepared(write_csv(tmp_path, people(), {"income": "{} kg".format}))


def test_one_typo_in_a_small_table_does_not_drop_the_column(tmp_path):
    with pytest.raises(InputError, match="data row 5: column size holds 'x'"):
        prepared(write_csv(tmp_path, {"id": list("abcdef"), "size": [1, 2, 3, 4, "x", 5]}))


def test_settings_override_the_judgement(tmp_path):
    _, run = prepared(write_csv(tmp_path, people()), ignore=["Bio"], categories=["age"], text=["city"])
    for line in "bio: ignored", "age: category", "city: text":
        assert line in notes(run)
    with pytest.raises(InputError, match="no column 'nope'"):
        prepared(write_csv(tmp_path, people()), ignore=["nope"])


def test_an_ambiguous_date_is_not_guessed(tmp_path):
    path = write_csv(tmp_path, {"id": list("abcd"), "day": ["01/02/2024", "01/03/2024", "02/01/2024", "03/01/2024"]})
    with pytest.raises(InputError, match=r"01/02/2024 .*features\.day_first"):
        prepared(path)
    assert prepared(path, day_first=True)[0][:, 0].argsort().tolist() == [2, 3, 0, 1]
    assert prepared(path, day_first=False)[0][:, 0].argsort().tolist() == [0, 1, 2, 3]


def test_written_dates_equal_stored_ones():
    moment = dates.stored_years(pa.array([datetime.datetime(2024, 3, 5, 14, 30)]))[0]
    for order, texts in {
        "ymd": ["2024-03-05t14:30:00z", "2024/3/5 14:30", "2024-03-05 09:00:00.000-05:30"],
        "dmy": ["5 march 2024 14:30", "05-mar-24 2:30 pm", "5.3.2024, 14:30"],
        "mdy": ["mar 5, 2024 2:30pm", "3/5/24 14:30"],
    }.items():
        np.testing.assert_allclose(dates.written_years(pa.array(texts), order), moment, rtol=0, atol=1e-9)
    assert np.isnan(dates.written_years(pa.array(["1.2.10", "13/13/2020", None, "x"]), "dmy")).all()


def test_new_rows_are_prepared_like_the_old(tmp_path):
    table = people()
    rows, run = prepared(write_csv(tmp_path, table))
    preparer = pickle.loads(pickle.dumps(Preparer.open(run.store("features"))))
    few = {name: cells[:7] for name, cells in reversed(table.items()) if name != "label"}
    for data in write_csv(tmp_path, few), pa.table(few):
        ((ids, found),) = preparer.rows(data, "id")
        assert ids.to_pylist() == few["id"]
        np.testing.assert_array_equal(found, rows[:7])
    ((_, unseen),) = preparer.rows(pa.table(few | {"city": ["Lima"] * 7, "bio": [None] * 7, "vector": [None] * 7}))
    assert np.isfinite(unseen).all()
    with pytest.raises(InputError, match="Column age"):
        list(preparer.rows(pa.table(few).drop_columns("age")))


@pytest.mark.parametrize("header", ["0,1,2", "2019,2020,2021"])
def test_a_few_new_rows_may_have_numbers_for_names(tmp_path, header):
    lines = [header, *(f"{at % 7},{at % 5},{at}.5" for at in range(N))]
    (tmp_path / "old.csv").write_text("\n".join(lines))
    (tmp_path / "new.csv").write_text("\n".join(lines[:4]))
    rows, run = prepared(tmp_path / "old.csv")
    ((_, found),) = Preparer.open(run.store("features")).rows(tmp_path / "new.csv")
    np.testing.assert_array_equal(found, rows[:3])


def test_a_lost_block_is_rebuilt(tmp_path):
    rows, run = prepared(write_csv(tmp_path, people()))
    store = run.store("features")
    store.path("features.zarr/c.2.0").unlink()
    runner.run(store.folder.parent.parent, None, Resources(2**34, 2), until="features")
    np.testing.assert_array_equal(Matrix.open(store, "features.zarr").read_all(), rows)
    assert not store.names("spool")


@pytest.mark.parametrize("stored", ["k\u00f6ln", "ko\u0308ln"])
def test_a_stored_category_is_found_in_either_unicode_form(stored):
    cells = Cells(None, pa.record_batch({"city": ["K\u00f6ln", "Oslo", "Ko\u0308ln"]}), np.arange(3))
    assert encode(cells, [Column("city", "category", values=[stored])]).toarray().ravel().tolist() == [1, 0, 1]


def test_a_caption_that_repeats_a_numbered_id_is_no_feature(tmp_path):
    table = {"Id": range(N), "Label": range(N), "income": people()["income"]}
    rows, run = prepared(write_csv(tmp_path, table))
    assert rows.shape == (N, 1) and "Column Label: the id again, left out." in notes(run)


@pytest.mark.parametrize("stem", ["", "n"])
def test_a_table_of_ids_and_their_captions_leaves_the_graph_alone(tmp_path, stem):
    ids = [f"{stem}{at}" for at in range(N)]
    edges = write_csv(tmp_path, {"Source": ids, "Target": ids[1:] + ids[:1]})
    job = Job(
        inputs=Inputs(edges=str(edges), features=str(write_csv(tmp_path, {"Id": ids, "Label": ids}))),
        settings=Settings(),
    )
    assert "the graph alone is clustered" in notes(
        runner.run(tmp_path / "run", job, Resources(2**34, 1), until="features")
    )
