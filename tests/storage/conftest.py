import itertools

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from ingested import ingested


@pytest.fixture
def run(tmp_path):
    """Ingest files given as text, arrays, tables or paths."""
    numbers = itertools.count()

    def file(role, value):
        stem = tmp_path / f"{role}{next(numbers)}"
        if isinstance(value, str | bytes):
            stem.with_suffix(".csv").write_bytes(value.encode() if isinstance(value, str) else value)
        elif isinstance(value, dict):
            parquet.write_table(pa.table(value), stem.with_suffix(".parquet"))
        elif isinstance(value, list | np.ndarray):
            np.save(stem, value)
        else:
            return value
        return next(tmp_path.glob(f"{stem.name}.*"))

    def ingest(edges=None, features=None, labels=None, **flags):
        paths = map(file, ("edges", "features", "labels"), (edges, features, labels))
        flags |= {role: file(role, value) for role, value in flags.items() if role.endswith("_features")}
        return ingested(tmp_path / f"out{next(numbers)}", *paths, **flags)

    return ingest
