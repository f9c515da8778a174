"""The size of a job whose inputs may be remote, from no more than a sample of them."""

from dataclasses import dataclass, replace
from itertools import accumulate

from graphshoal.errors import InputError
from graphshoal.progress import size
from graphshoal.resources import Resources
from graphshoal.settings import Job
from graphshoal.shape import Shape
from graphshoal.stages.ingest import probe
from graphshoal.storage import staging
from graphshoal.storage.remote import urls

SAMPLE_BYTES = 2**28
"""The most that is downloaded of each input."""
_USUAL_BYTES_AN_ENTRY, _USUAL_ENTRIES_A_NODE, _USUAL_COLUMNS = 5, 16, 128


@dataclass(frozen=True)
class Preview:
    shape: Shape
    download_bytes: int = 0
    notes: tuple[str, ...] = ()


def preview(job: Job, resources: Resources) -> Preview:
    sources = job.inputs.sources()
    with staging.temporary(resources, job.settings.ingest.weight_column) as stage:
        sizes, factors, samples = {}, {}, {}
        for url in dict.fromkeys(filter(urls.is_url, sources.values())):
            sizes[url], factors[url], samples[url] = _sample(url, stage)
        total, is_whole = sum(sizes.values()), set(factors.values()) <= {1}
        if all(samples.values()):
            inputs = job.inputs.model_copy(update={role: samples.get(name, name) for role, name in sources.items()})
            try:
                shape = probe(stage.local(inputs), job.settings)
            except InputError:
                if is_whole:
                    raise
            else:
                notes = () if is_whole else ("The sizes are scaled up from the first files of the remote inputs.",)
                scaled = _scaled(shape, *(factors.get(sources.get(role, ""), 1) for role in ("edges", "features")))
                return Preview(replace(scaled, input_bytes=max(shape.input_bytes, total)), total, notes)
    note = f"Files over {size(SAMPLE_BYTES)} are not downloaded for a plan, so this one is a guess from their sizes."
    edges, features = (
        sizes.get(name) or _local_bytes(name) for name in (job.inputs.edges or "", job.inputs.features or "")
    )
    entries, columns = edges // _USUAL_BYTES_AN_ENTRY, _USUAL_COLUMNS * bool(features)
    nodes = max(entries // _USUAL_ENTRIES_A_NODE, features // (4 * _USUAL_COLUMNS), 1)
    return Preview(Shape(nodes, entries, False, columns, nodes * columns, 0, edges + features), total, (note,))


def _sample(url: str, stage: staging.Staging) -> tuple[int, float, str | None]:
    """The input's bytes, how many times those of the sample they are, and the sample if any file is small enough."""
    from graphshoal.storage.remote import transfer

    listing = whole = transfer.list_files(url)
    if whole.size_bytes > SAMPLE_BYTES:
        parts = [file for file in whole.files if not any(step.startswith(("_", ".")) for step in file.name.split("/"))]
        ends = accumulate(file.size_bytes or 0 for file in parts)
        listing = replace(whole, files=[file for file, end in zip(parts, ends, strict=True) if end <= SAMPLE_BYTES])
        if not listing.size_bytes:
            return whole.size_bytes, 0, None
    factor = 1 if listing is whole else whole.size_bytes / listing.size_bytes
    return whole.size_bytes, factor, stage.download(url, listing)


def _scaled(shape: Shape, edges: float, features: float) -> Shape:
    """More edges bring fewer and fewer new nodes."""
    entries = int(shape.entries * edges)
    by_edges = max(shape.nodes, min(shape.nodes * edges, entries / _USUAL_ENTRIES_A_NODE))
    nodes = int(shape.nodes * features if shape.columns else by_edges)
    values, table_bytes = int(shape.values * features), int(shape.table_bytes * features)
    return replace(shape, nodes=nodes, entries=entries, values=values, table_bytes=table_bytes)


def _local_bytes(source: str) -> int:
    from graphshoal.storage.readers.sources import files

    return sum(path.stat().st_size for path in files(source)) if source and not urls.is_url(source) else 0
