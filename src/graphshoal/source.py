"""A digest of the package's source. It tells apart copies that a version number does not."""

import os
from functools import cache
from pathlib import Path

import xxhash


@cache
def source_digest() -> str:
    """Of every module, as it was when this process first asked."""
    root, hashed = Path(__file__).parent, xxhash.xxh3_64()
    found = (Path(folder, name) for folder, _, names in os.walk(root, followlinks=True) for name in names)
    for path in sorted(path for path in found if path.suffix == ".py" and path.stem.isidentifier()):
        hashed.update(f"{path.relative_to(root)}\0".encode() + path.read_bytes())
    return hashed.hexdigest()
