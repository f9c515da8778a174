"""The features stage on matrix files: every format, the maths, bad input, resuming and memory."""

import gzip
import pickle
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import zarr
from scipy import io, sparse

from graphshoal.compute.features.kernels import product
from graphshoal.errors import InputError
from graphshoal.resources import Resources
from graphshoal.settings import Inputs, Settings
from graphshoal.shape import Shape
from graphshoal.stages import features
from graphshoal.stages.context import Context
from graphshoal.stages.features.apply import Preparer
from graphshoal.storage.artifacts.matrix import Matrix
from graphshoal.storage.artifacts.prepared import FeatureSample
from graphshoal.storage.readers import entries, libsvm
from graphshoal.storage.readers.libsvm import is_libsvm, libsvm_labels
from graphshoal.storage.readers.matrices import open_matrix
from graphshoal.storage.run.results import Results
from graphshoal.storage.run.store import Store


def context_for(path, method="s3gc", block_rows=64, threads=1, edges=0, **chosen):
    matrix = open_matrix(str(path))
    shape = Shape(matrix.shape[0], edges, columns=matrix.shape[1], values=matrix.values)
    settings = Settings(method=method, ingest={"block_rows": block_rows}, features=chosen)
    store = Store(path.with_name(f"{path.name}-{method}-{threads}.out"), durable=False)
    results = Results({"ingest": {"backend": "", "shape": shape}})
    return Context(Inputs(features=str(path)), settings, Resources(2**34, threads), store, {}, results, shape)


def prepared(path, **options):
    context = context_for(path, **options)
    facts = features.run(context)
    return Matrix.open(context.out, "features.zarr").read_all().astype(np.float64), facts, context


def saved(folder, values, name="x"):
    if sparse.issparse(values):
        sparse.save_npz(path := folder / f"{name}.npz", values)
    else:
        np.save(path := folder / f"{name}.npy", values)
    return path


def counts(rows=200, columns=300, topics=4):
    random = np.random.default_rng(0)
    rates = 0.01 + 0.4 * (np.arange(rows)[:, None] % topics == np.arange(columns) % topics)
    return random.poisson(rates).astype(np.float32)


def tfidf(values):
    weighted = np.log1p(values) * (np.log((1 + len(values)) / (1 + (values > 0).sum(axis=0))) + 1)
    return weighted / np.linalg.norm(weighted, axis=1, keepdims=True)


def write_libsvm(path, values):
    lines = [
        " ".join([str(at % 3), *(f"{j + 1}:{row[j]:g}" for j in np.flatnonzero(row))]) for at, row in enumerate(values)
    ]
    path.write_bytes(gzip.compress(("# made by hand\r\n" + "\r\n\r\n".join(lines)).encode()))


WRITERS = {
    "fortran.npy": lambda path, x: np.save(path, np.asfortranarray(x)),
    "bytes.npy": lambda path, x: np.save(path, x.astype(np.uint8)),
    "big_endian.npy": lambda path, x: np.save(path, x.astype(">f4")),
    "dense.npz": lambda path, x: np.savez_compressed(path, x=x.astype(np.float16), y=np.zeros((len(x), 2))),
    "csr.npz": lambda path, x: sparse.save_npz(path, sparse.csr_array(x)),
    "csc.npz": lambda path, x: sparse.save_npz(path, sparse.csc_array(x)),
    "coo.npz": lambda path, x: sparse.save_npz(path, sparse.coo_array(x.T).T),
    "x.zarr": lambda path, x: zarr.create_array(path, data=x.astype(np.float16), chunks=(50, 70)),
    "listed.mtx": lambda path, x: io.mmwrite(path, sparse.csc_array(x)),
    "dense.mtx": lambda path, x: io.mmwrite(path, x),
    "libsvm.gz": write_libsvm,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_rows(tmp_path, monkeypatch, name):
    monkeypatch.setattr(entries, "_RUN_ENTRIES", 1000)
    monkeypatch.setattr(libsvm, "_TEXT_BYTES", 5000)
    WRITERS[name](tmp_path / name, counts())
    found, _, context = prepared(tmp_path / name, width=8)
    np.testing.assert_array_equal(found, prepared(saved(tmp_path, counts()), width=8)[0])
    assert not [name for name in context.out.names() if name.startswith("spool")]


@pytest.mark.parametrize("width", [5, 16, 80, 100])
def test_sparse_product(width):
    rows = sparse.random_array((50, 40), density=0.2, format="csr", dtype=np.float32, rng=width)
    basis = np.random.default_rng(0).standard_normal((40, width), np.float32)
    np.testing.assert_allclose(product(rows, basis), rows.toarray() @ basis, atol=1e-5)


@pytest.mark.parametrize("columns", [300, 1500], ids=["exact", "iterated"])
def test_counts_become_the_principal_components_of_tfidf(tmp_path, columns):
    values = counts(columns=columns)
    found, facts, _ = prepared(saved(tmp_path, sparse.csr_array(values)), method="segsc", width=3)
    left, sigma, _ = np.linalg.svd(tfidf(values) - tfidf(values).mean(axis=0), full_matrices=False)
    scores = left[:, :3] * sigma[:3]
    scores /= np.sqrt((scores**2).sum(axis=1).mean())
    np.testing.assert_allclose(found @ found.T, scores @ scores.T, atol=0.02)
    assert facts.text and facts.reduced


def test_measurements_are_standardised_without_losing_digits(tmp_path):
    values = np.random.default_rng(0).standard_normal((300, 5))
    found, *_ = prepared(saved(tmp_path, values * [1e-9, 1, 1e20, 1, 5] + [0, 0, 0, 1.7e9, 3]))
    standard = (values - values.mean(axis=0)) / values.std(axis=0)
    np.testing.assert_allclose(found, standard / np.linalg.norm(standard, axis=1, keepdims=True), atol=1e-3)


def test_one_outlier_does_not_flatten_its_column(tmp_path):
    values = np.random.default_rng(0).normal(5, 0.1, (500, 2))
    values[::2, 0] *= 4
    values[1, 0] = 1e9
    found, *_ = prepared(saved(tmp_path, values))
    assert found[::2, 0].mean() - found[3::2, 0].mean() > 0.5


def test_scaling_follows_the_values(tmp_path):
    random = np.random.default_rng(0)
    pixels = random.integers(1, 256, (100, 200)) * (random.random((100, 200)) < 0.2)
    with_money = np.column_stack([counts(), random.normal(5e4, 1e4, 200)])
    cases = {"common scale": pixels, "unit length": tfidf(counts()), "standardised": with_money, "TF-IDF": counts()}
    cases["each column"] = random.normal(size=(50, 150)) * np.repeat([1, 1, 1000], 50)
    for number, (words, values) in enumerate(cases.items()):
        assert words in prepared(saved(tmp_path, values, number))[1].notes[0]
    assert "standardised" in prepared(saved(tmp_path, counts()), scaling="standard")[1].notes[0]


def test_two_billion_sparse_columns(tmp_path):
    narrow = sparse.csr_array(counts())
    wide = sparse.csr_array((narrow.data, narrow.indices * 7_000_000, narrow.indptr), (200, 2**31 - 1))
    np.testing.assert_array_equal(prepared(saved(tmp_path, wide, "wide"))[0], prepared(saved(tmp_path, narrow))[0])


def test_only_the_most_used_columns_are_kept(tmp_path):
    rare = sparse.csr_array((np.ones(40_000), (np.arange(40_000) % 200, np.arange(40_000))))
    _, facts, context = prepared(saved(tmp_path, sparse.hstack([rare, sparse.csr_array(counts())], "csr")), width=4)
    assert "only the 32,768 most used" in facts.notes[0]
    assert {f"feature {40_000 + at}" for at in range(300)} <= set(FeatureSample.open(context.out).names)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "-infinity")])
def test_nan_and_infinity_are_refused_with_file_and_row(tmp_path, form, value, word):
    values = counts()
    values[133, 7] = value
    with pytest.raises(InputError, match=rf"x\.np., row 133, column 7 .* {word}\."):
        prepared(saved(tmp_path, form(values)), sample_rows=16)


def test_constant_features(tmp_path):
    for number, constant in enumerate([np.zeros((20, 3)), np.full((20, 3), 0.1), np.tile(counts()[0], (20, 1))]):
        path = saved(tmp_path, constant, number)
        with pytest.raises(InputError, match="no feature differs"):
            prepared(path)
        context = context_for(path, edges=10)
        assert features.run(context).width == 0
        assert FeatureSample.open(context.out) is None


@pytest.mark.parametrize("columns", [6, 300, 2000])
def test_two_distinct_rows_stay_two(tmp_path, columns):
    values = np.random.default_rng(0).standard_normal((2, columns))[np.arange(40) % 2]
    values[:, 0] = 7
    found, *_ = prepared(saved(tmp_path, values))
    np.testing.assert_allclose(found @ found[0], 1 - 2 * (np.arange(40) % 2), atol=2e-3)


def test_rows_far_outside_the_sample_stay_finite(tmp_path):
    *_, context = prepared(saved(tmp_path, 1e-20 * np.random.default_rng(0).random((50, 100))), method="segsc", width=4)
    ((_, rows),) = Preparer.open(context.out).rows(np.full((1, 100), 1e29))
    assert np.isfinite(rows).all()


def test_unusable_files_are_refused(tmp_path):
    np.lib.format.open_memmap(tmp_path / "wide.npy", "w+", np.uint8, (2, 2**17 + 1))
    (tmp_path / "short.npy").write_bytes(saved(tmp_path, counts()).read_bytes()[:-9])
    np.savez(tmp_path / "two.npz", a=np.eye(3), b=np.eye(3))
    np.savez(tmp_path / "outside.npz", format="csr", shape=[2, 2], data=[1, 1], indices=[0, 9], indptr=[0, 1, 2])
    (tmp_path / "bad.libsvm").write_text("1 1:2\n\n0 2:x\n")
    (tmp_path / "cut.mtx").write_text("%%MatrixMarket matrix coordinate real general\n3 3 2\n1 1 5\n")
    saved(tmp_path, np.zeros((2, 2, 2)), "cube")
    saved(tmp_path, np.array([{}, {}]), "pickled")
    saved(tmp_path, np.zeros((0, 3)), "empty")
    for name, words in {
        "wide.npy": "the limit is 131,072", "short.npy": "cut short", "two.npz": "under the key", "cube.npy": "one row",
        "outside.npz": "outside", "bad.libsvm": "line 3: '2:x'", "cut.mtx": "header says 2", "empty.npy": "is empty",
        "pickled.npy": "not real numbers",
    }.items():  # fmt: skip
        with pytest.raises(InputError, match=f"{name}.*{words}"):
            prepared(tmp_path / name)


def test_libsvm_is_told_by_its_lines(tmp_path):
    (tmp_path / "a9a").write_text("+1 qid:3 2:0.5 10:1 # note\n-1\n1,2 3:1e-2\n 4:1\n")
    (tmp_path / "times.txt").write_text("1 10:30\n2 11:45\n")
    assert is_libsvm(str(tmp_path / "a9a")) and not is_libsvm(str(tmp_path / "times.txt"))
    np.testing.assert_array_equal(libsvm_labels(str(tmp_path / "a9a")), [1, -1, np.nan, np.nan])
    (rows,) = open_matrix(str(tmp_path / "a9a")).batches(10)
    assert dict(rows.todok()) == {(0, 2): 0.5, (0, 10): 1, (2, 3): 0.01, (3, 4): 1}


def test_symmetric_matrix_market(tmp_path):
    (tmp_path / "s.mtx").write_text("%%MatrixMarket matrix coordinate pattern symmetric\n%\n3 3 2\n2 1\n3 3\n")
    found = sparse.vstack(list(open_matrix(str(tmp_path / "s.mtx")).batches(2))).toarray()
    np.testing.assert_array_equal(found, io.mmread(tmp_path / "s.mtx").toarray())


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_any_lost_file_is_rebuilt_alone_and_threads_change_nothing(tmp_path, form):
    path = saved(tmp_path, form(counts(600, 1500)))
    first, facts, context = prepared(path, block_rows=256, sample_rows=520, width=8)
    np.testing.assert_array_equal(first, prepared(path, block_rows=256, sample_rows=520, width=8, threads=2)[0])
    store = context.out
    for name in store.names():
        before = store.path(name).read_bytes()
        others = {
            other: store.path(other).stat().st_mtime_ns for other in store.names("features.zarr") if other != name
        }
        store.remove(name)
        assert features.run(context) == facts
        assert store.path(name).read_bytes() == before
        assert others == {other: store.path(other).stat().st_mtime_ns for other in others}


def test_new_rows_are_prepared_like_the_old(tmp_path):
    values = counts()
    found, _, context = prepared(path := saved(tmp_path, values), width=8)
    preparer = pickle.loads(pickle.dumps(Preparer.open(context.out)))
    for data in path, values, sparse.coo_matrix(values), values.astype(np.int64):
        np.testing.assert_allclose(np.vstack([rows for _, rows in preparer.rows(data)]), found, atol=1e-3)
    with pytest.raises(InputError, match="299 features, but the run had 300"):
        list(preparer.rows(values[:, 1:]))
    sample = FeatureSample.open(context.out)
    np.testing.assert_array_equal(sample.values.toarray(), values[sample.rows])
    assert (sample.names[7], sample.kinds[7]) == ("feature 7", "flag")


def test_memory_stays_within_the_estimate(tmp_path):
    random = np.random.default_rng(0)
    words = sparse.csr_array(
        (np.ones(600_000), (np.repeat(np.arange(20_000), 30), random.zipf(1.2, 600_000) % 1_000_000))
    )
    for values in words, random.standard_normal((400_000, 64), np.float32):
        context = context_for(saved(tmp_path, values), block_rows=65536)
        tracemalloc.start()
        features.run(context)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < features.estimate(context.shape, context.settings, context.resources).least_memory_bytes < 2**27


def test_the_matrix_path_imports_no_heavy_library():
    code = "import sys, graphshoal.stages.features; print({'torch', 'sklearn', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_zarr_chunks_beyond_the_budget_are_refused_before_one_is_decoded(tmp_path):
    zarr.create_array(tmp_path / "x.zarr", shape=(2**20, 64), chunks=(2**20, 64), dtype="f4")
    context = replace(context_for(tmp_path / "x.zarr", block_rows=2**16), resources=Resources(2**29, 1))
    with pytest.raises(InputError, match=r"takes 512 MiB.* chunks of fewer rows"):
        features.run(context)
