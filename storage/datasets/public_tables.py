"""SEG_SC's tables come in a format each. They are read once and cached in the gnn-benchmark layout."""

import tarfile
import uuid
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from graphshoal.storage.readers.archive import damaged
from graphshoal.storage.run.store import digest, sync

NEWSGROUP_WORDS = 26_214
"""As many as the paper's matrix has."""


class Table(NamedTuple):
    features: Any
    labels: NDArray[Any]
    names: list[str] | None = None


def cached(folder: Path, name: str, paths: list[Path], read: Callable[[list[Path]], Table]) -> Path:
    """The bundle made from these files. Its name covers their contents, so it is never stale."""
    path = folder / f"{name}-{xxhash.xxh3_64(''.join(map(digest, paths)).encode()).hexdigest()}.npz"
    if path.exists():
        return path
    try:
        features, labels, names = read(paths)
    except (ValueError, KeyError, EOFError, OSError, zipfile.BadZipFile, tarfile.TarError) as error:
        raise damaged(" or ".join(map(str, paths)), error) from None
    arrays = {"labels": np.unique(labels, return_inverse=True)[1]} | ({"attr_names": np.array(names)} if names else {})
    if isinstance(features, np.ndarray):
        arrays["attr_matrix"] = features.astype(np.float32)
    else:
        arrays |= {f"attr_{part}": getattr(features, part) for part in ("data", "indices", "indptr", "shape")}
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f".{uuid.uuid4().hex}.npz"
    np.savez(draft, allow_pickle=False, **arrays)
    sync(draft)
    return draft.replace(path)


def _label_last(text: Any, names: list[str] | None = None) -> Table:
    rows = np.loadtxt(text, np.float32, delimiter=",", skiprows=1 if names else 0, ndmin=2)
    return Table(rows[:, :-1], rows[:, -1], names and names[:-1])


def bare_csv(paths: list[Path]) -> Table:
    return _label_last(paths[0])


def headed_csv(paths: list[Path]) -> Table:
    header = np.loadtxt(paths[0], str, delimiter=",", max_rows=1)
    return _label_last(paths[0], [name.strip() for name in header])


def wine(_: list[Path]) -> Table:
    from sklearn.datasets import load_wine

    shipped = load_wine()
    return Table(shipped.data, shipped.target, shipped.feature_names)


def pendigits(paths: list[Path]) -> Table:
    """UCI's test part, which is the paper's 3,498 rows."""
    with zipfile.ZipFile(paths[0]) as archive, archive.open("pendigits.tes") as text:
        return _label_last(text)


def libsvm(paths: list[Path]) -> Table:
    from sklearn.datasets import load_svmlight_files

    parts = load_svmlight_files(paths)
    return Table(np.vstack([part.toarray() for part in parts[::2]]), np.concatenate(parts[1::2]))


def counts_and_labels(paths: list[Path]) -> Table:
    from scipy import sparse

    return Table(sparse.load_npz(paths[0]).tocsr(), np.load(paths[1]))


def newsgroups(paths: list[Path]) -> Table:
    """Word counts of each post's subject and body. Other header lines can name the group outright."""
    from sklearn.feature_extraction.text import CountVectorizer

    texts, groups = [], []
    with tarfile.open(paths[0]) as archive:
        for entry in archive:
            if entry.isfile() and (post := archive.extractfile(entry)):
                header, _, body = post.read().decode("latin1").partition("\n\n")
                subject = [line[8:] for line in header.splitlines() if line.startswith("Subject:")]
                texts.append(" ".join([*subject, body]))
                groups.append(Path(entry.name).parent.name)
    words = CountVectorizer(stop_words="english", max_features=NEWSGROUP_WORDS, token_pattern=r"\b[a-z]{2,30}\b")
    return Table(words.fit_transform(texts), np.array(groups), words.get_feature_names_out().tolist())
