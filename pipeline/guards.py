"""No command writes over an input, or writes a file that would become part of one."""

import os
from collections.abc import Iterable
from functools import cache
from itertools import filterfalse
from pathlib import Path

from graphshoal.errors import InputError
from graphshoal.pipeline import chain
from graphshoal.settings import Inputs
from graphshoal.storage import paths, staging
from graphshoal.storage.readers.sources import matching_files
from graphshoal.storage.run.folder import MANIFEST, SPARE_MANIFEST, WORK, RunFolder
from graphshoal.storage.run.store import digest

_TYPICAL_WORK = ("model.npz", "header.json", *chain.OUTPUTS)


def check_run_folder(root: Path, inputs: Inputs) -> None:
    written = [root / name for name in (MANIFEST, *chain.OUTPUTS)]
    written += [root / WORK / "stage" / name for name in _TYPICAL_WORK]
    for source in filterfalse(paths.is_url, inputs.sources().values()):
        if paths.reaches(source, [root]):
            raise InputError(f"--out {root} lies inside the input {source}. Put the run somewhere else.")
        if _first_owned(root, [Path(source), *matching_files(source)]):
            raise InputError(f"{source} is part of the run in {root}, and would be replaced. Use another --out.")
        if not paths.ends_in_wildcard(source) and (found := paths.reaches(source, written)):
            raise InputError(f"The run's {found.name} would become part of the input {source}. Use another --out.")


def check_out_file(path: Path, run: RunFolder, also_read: Iterable[str] = ()) -> None:
    """For `export` and `assign`. The inputs of every job that the folder knows are spared."""
    if _first_owned(run.root, [path]) or path.resolve() in {run.root.resolve() / name for name in run.manifest.outputs}:
        raise InputError(f"{path} is part of the run in {run.root}. Write to another file.")
    fetched = [job.data for job in run.manifest.jobs() if job.data]
    sources = [source for data in fetched for source in Inputs.stored(data.inputs).sources().values()]
    for source in dict.fromkeys([*sources, *also_read]):
        if paths.reaches(source, [path]) or (path.exists() and any(map(path.samefile, paths.existing_files(source)))):
            raise InputError(f"{path} is an input, or would become part of {source}. Write to another file.")
    if path.is_file():  # an input may have been moved since the run
        size = path.stat().st_size
        alike = {state[-1] for data in fetched for state in data.hashes.values() if size and state[0] == size}
        if alike and digest(path) in alike:
            raise InputError(f"{path} is an input of the run, or a copy of one. Write to another file.")


def _first_owned(root: Path, candidates: Iterable[Path]) -> Path | None:
    """The first that lies where a run in `root` writes."""
    owned = {root.resolve() / name for name in (MANIFEST, SPARE_MANIFEST, WORK, staging.FOLDER, *chain.OUTPUTS)}

    @cache
    def real(folder: str) -> tuple[Path, bool]:
        """Many files share a folder."""
        place = Path(folder).resolve()
        return place, not owned.isdisjoint((place, *place.parents))

    names = {path.name for path in owned}
    for path in candidates:
        folder, is_owned = real(os.path.dirname(path))  # noqa: PTH120
        if is_owned or (path.name in names and folder / path.name in owned):
            return path
        if (path.is_symlink() or path.name == "..") and real(str(path))[1]:
            return path
    return None
