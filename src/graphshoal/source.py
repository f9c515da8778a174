"""A digest of the package's source. It tells apart copies that a version number does not."""

import os
from functools import cache
from pathlib import Path

import xxhash


@cache
def source_digest(without: tuple[str, ...] = ()) -> str:
    """Of every module outside the top-level folders `without`, as it was when this process first asked."""
    root, hashed = Path(__file__).parent, xxhash.xxh3_64()
    found = (Path(folder, name) for folder, _, names in os.walk(root, followlinks=True) for name in names)
    for path in sorted(path for path in found if path.suffix == ".py" and path.stem.isidentifier()):
        if (name := path.relative_to(root)).parts[0] not in without:
            hashed.update(f"{name}\0".encode() + path.read_bytes())
    return hashed.hexdigest()
