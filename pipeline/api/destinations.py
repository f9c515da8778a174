"""Where `export` and `assign` write: a local file, or a URL by way of one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from os import fspath
from pathlib import Path
from tempfile import TemporaryDirectory

from graphshoal.errors import InputError
from graphshoal.pipeline import guards
from graphshoal.pipeline.options import File
from graphshoal.settings import Job
from graphshoal.storage.export import ids_beside
from graphshoal.storage.paths import local
from graphshoal.storage.remote import urls
from graphshoal.storage.run.folder import RunFolder


@dataclass(frozen=True)
class Destination:
    paths: list[Path]
    """The file, and any that comes with it. For URLs, only their names."""
    urls: list[str]

    @classmethod
    def checked(cls, out: File, run: RunFolder, also_read: Iterable[str] = ()) -> "Destination":
        """Refuses one that is an input of the run, or would become part of one."""
        sources = [source for job in run.manifest.jobs() for source in Job.stored(job.job).inputs.sources().values()]
        sources += also_read
        if not urls.is_url(out := fspath(out)):
            for path in (paths := _files(local(out))):
                guards.check_out_file(path, run, [source for source in sources if not urls.is_url(source)])
            return cls(paths, [])
        url = urls.public(out)
        name, (scheme, rest) = urls.file_name(url), urls.split(url)
        if url.endswith("/") or "/" not in rest or not Path(name).suffix:
            raise InputError(f"{url} names no file. Add a name whose ending picks the format, like clusters.parquet.")
        paths = _files(Path(name))
        if paths[1:] and scheme in urls.WEB:
            raise InputError(f"{url}: an .npy comes with a second file, of ids. Export to .parquet or .csv instead.")
        targets = [url, *(url.removesuffix(name) + path.name for path in paths[1:])]
        for source in filter(urls.is_url, sources):
            if taken := [target for target in targets if urls.is_among(target, source)]:
                raise InputError(f"{taken[0]} is an input, or would become part of {source}. Write to another address.")
        return cls(paths, targets)

    def write(self, write: Callable[[Path], object]) -> list[Path] | list[str]:
        """Call `write` with a local path, and return where the files are now."""
        if not self.urls:
            write(self.paths[0])
            return self.paths
        from graphshoal.storage.remote import transfer

        with TemporaryDirectory(prefix="graphshoal-") as folder:
            try:
                write(first := folder / self.paths[0])
            except InputError as error:
                raise InputError(str(error).replace(str(first), self.urls[0])) from None
            for path, url in zip(self.paths, self.urls, strict=True):
                transfer.upload(folder / path, url)
        return self.urls


def _files(path: Path) -> list[Path]:
    return [path, ids_beside(path)] if path.suffix.lower() == ".npy" else [path]
