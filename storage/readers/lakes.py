"""Delta Lake, Iceberg and Hudi tables keep the files of earlier versions beside the current ones."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from graphshoal.errors import InputError

DELTA_LOG = "_delta_log"
_REFUSED = {"Iceberg": "metadata/*.metadata.json*", "Hudi": ".hoodie/hoodie.properties"}
_ADVICE = "Export its current version to a folder of plain Parquet files, and name that."


def current_files(source: str, paths: list[Path]) -> list[Path]:
    """The paths without the data files that a Delta table has replaced. The other kinds of table are refused."""
    data = {path: path.parent.resolve() / path.name for path in paths if path.suffix == ".parquet"}
    data = {path: place for path, place in data.items() if DELTA_LOG not in place.parts}
    replaced = set[Path]()
    for folder in {parent for place in data.values() for parent in place.parents}:
        for kind, marker in _REFUSED.items():
            if any(folder.glob(marker)):
                raise InputError(f"{source} is in an Apache {kind} table, which keeps replaced files. {_ADVICE}")
        if (folder / DELTA_LOG).is_dir():
            current = _delta_files(folder)
            replaced |= {path for path, place in data.items() if folder in place.parents and place not in current}
    if replaced and len(replaced) == len(data):
        raise InputError(f"{source} holds no file of its Delta table's current version.")
    return [path for path in paths if path not in replaced]


def _delta_files(table: Path) -> set[Path]:
    """Replay the log from its last checkpoint."""
    log, added, mapped = table / DELTA_LOG, dict[Path, Any](), False
    checkpoint = max(log.glob(f"{'[0-9]' * 20}.checkpoint.parquet"), default=None)
    first = int(checkpoint.name[:20]) + 1 if checkpoint else 0
    commits = [path for path in sorted(log.glob(f"{'[0-9]' * 20}.json")) if int(path.stem) >= first]
    try:
        for path in [checkpoint, *commits] if checkpoint else commits:
            # A commit may remove a file and add it again.
            for action in sorted(_actions(path), key=lambda action: "add" in action):
                if action.get("remove"):
                    added.pop(table / unquote(action["remove"]["path"]), None)
                if action.get("add"):
                    added[table / unquote(action["add"]["path"])] = action["add"].get("deletionVector")
                if action.get("metaData"):
                    mapped = dict(action["metaData"]["configuration"]).get("delta.columnMapping.mode", "none") != "none"
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{log} cannot be read ({error}). {_ADVICE}") from None
    is_whole = [int(path.stem) for path in commits] == list(range(first, first + len(commits)))
    if not (is_whole and added and all(path.is_file() for path in added)):
        raise InputError(f"{table} is a Delta table that lacks some of its files, or of its log. {_ADVICE}")
    if mapped or any(added.values()):
        raise InputError(f"{table} is a Delta table with deletion vectors or column mapping. {_ADVICE}")
    return set(added)


def _actions(path: Path) -> Any:
    if path.suffix == ".json":
        return map(json.loads, path.read_bytes().splitlines())
    from pyarrow import parquet

    return parquet.ParquetFile(path).read(["add.path", "add.deletionVector", "metaData"]).to_pylist()
