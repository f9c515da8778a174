"""Read the user's edges, ids and labels, and build the graph."""

from dataclasses import replace

from graphshoal import progress
from graphshoal.resources import Resources
from graphshoal.settings import Inputs, Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages.context import Context
from graphshoal.stages.ingest.released import released_flags, released_result
from graphshoal.storage.run.results import IngestResult, SideFeatures
from graphshoal.wording import Flag

_BACKEND = "Arrow, Numba"
_LEAST_BYTES = 96 * 2**20
_ID_BYTES = 64
_COMBINED = {"auto": " (repeats add up)", "sum": " (all add up)", "max": " (the heaviest is kept)", "once": ""}
_SECONDS_AN_ENTRY = 20e-9
_SECONDS_A_PACKED_ENTRY = 20e-9
_SECONDS_AN_INPUT_BYTE = 1.5e-9


def probe(inputs: Inputs, settings: Settings) -> Shape:
    """The job's size, from the files' headers and first rows."""
    from graphshoal.stages.ingest.survey import Survey

    return Survey.open(inputs, settings.ingest).guess()


def estimate(shape: Shape, settings: Settings, resources: Resources) -> Need:
    """A shape does not tell whether ids need mapping or an input is text, so there is room for both."""
    from graphshoal.compute.graph.csr import sort_bytes
    from graphshoal.stages.ingest.scatter import segment_edges

    words, edges = 2 + shape.weighted, shape.entries // 2
    least = _LEAST_BYTES + (8 if shape.labelled else 4) * shape.nodes
    grouping = 16 * words * min(edges, segment_edges(edges, resources.threads) * resources.threads)
    sorting = sort_bytes(words) * min(shape.entries, 2**24 * resources.threads)
    # Buckets shrink as the CSR grows, and codes, which are half their size, go before it starts.
    scratch = max(6 * words * shape.entries - shape.graph_bytes, 0)
    # Before that, the codes lie beside a sorted copy of the ids.
    scratch = max(scratch, 4 * words * edges + (shape.id_bytes + 13) * shape.nodes - shape.graph_bytes)
    # At worst one thread reads, as from compressed text. It passes over what dense features take.
    reading = _SECONDS_AN_INPUT_BYTE * max(shape.input_bytes - 4 * shape.values, 4 * shape.entries)
    reading += _SECONDS_A_PACKED_ENTRY * shape.entries * shape.packed  # the edges are then in an archive too, as a rule
    seconds = reading + _SECONDS_AN_ENTRY * shape.entries / resources.threads
    ample = least + max(grouping, sorting, 4 * max(_ID_BYTES, shape.id_bytes) * shape.nodes)
    return Need(least, ample, shape.graph_bytes + shape.id_bytes * shape.nodes, scratch, 0.5 + seconds, _BACKEND)


def run(context: Context) -> IngestResult:
    from graphshoal.compute.kernels.threads import Team
    from graphshoal.stages.ingest import csr
    from graphshoal.stages.ingest.joins import join
    from graphshoal.stages.ingest.named_rows import NamedRows, has_named_rows
    from graphshoal.stages.ingest.numbering import Names
    from graphshoal.stages.ingest.positions import Positions, blocks_of
    from graphshoal.stages.ingest.scatter import Stream
    from graphshoal.stages.ingest.survey import Survey, require_limits
    from graphshoal.storage.artifacts.ids import NodeIds
    from graphshoal.storage.readers.display_names import check_name_column
    from graphshoal.storage.scratch.buckets import Tally
    from graphshoal.storage.scratch.id_runs import remove_runs

    flags = context.settings.ingest
    if released := released_result(context):
        flags = released_flags(flags, released)
    survey = Survey.open(context.inputs, flags)
    edges, features = survey.edges, survey.features
    tables = [file.table.table for file in survey.feature_files if file.table]
    check_name_column(tables, context.settings.summary.name_column)  # a mistake shows now
    if size := survey.size(context.resources):
        require_limits(size.nodes, size.source, flags.block_rows)
    by_rows = NamedRows if has_named_rows(survey) else Positions
    numbering = by_rows(context, survey, size) if size else Names(context, survey)
    joined = join(context, survey, numbering)
    nodes = joined.nodes

    def release() -> None:
        with Team(context.resources.threads) as team:
            remove_runs(context.out, team.each)

    notes, entries, weighted, duplicates, isolated, tally = [], 0, False, 0, 0, Tally()
    if edges:
        stream = Stream(edges.estimate, edges.weighted, edges.repeats, numbering.edges, release, numbering.is_portable)
        graph, tally, isolated = csr.build(context, blocks_of(context, nodes), stream)
        entries, weighted = graph.entries, graph.weighted
        duplicates = tally.edges - tally.loops - tally.weightless - entries // 2
        too_light = f" or below {Flag.MIN_WEIGHT}" * (flags.min_weight is not None)
        notes += [
            *edges.notes,
            f"{nodes:,} nodes, {isolated:,} of them isolated, and {entries // 2:,} edges; merged {duplicates:,} "
            f"repeated or reversed rows{_COMBINED[edges.repeats] * weighted}; dropped {tally.loops:,} loops"
            + f" and {tally.weightless:,} rows of weight 0{too_light}"
            * bool(tally.weightless),
        ]
    else:
        notes.append(f"{nodes:,} nodes, without edges")
    release()
    ids, side_features = NodeIds.open(context.out), []
    if ids.sources:
        first, second = ids.node_types
        notes.append(f"two kinds of node: {ids.sources:,} of {first} and {nodes - ids.sources:,} of {second}")
        for file, (start, stop) in zip(survey.feature_files, joined.spans, strict=True):
            own = SideFeatures(role=file.role, first=start, stop=stop)
            if table := file.table:
                own.id_column, own.label_column, own.has_header = table.id, table.label, table.table.has_header
            side_features.append(own)
    if columns := [file.table.id for file in survey.feature_files if file.table]:
        by_id = f"joined by column {' and '.join(filter(None, columns))}; "
        by_id += f"{joined.without_features:,} unmatched nodes have no features"
        notes.append(f"features: {by_id if any(columns) else 'no id column, so row i is node i'}")
    if labels := survey.labels:
        column = f"column {labels.table.label}; " if labels.table else ""
        notes.append(
            f"labels: {column}{joined.labelled:,} nodes have one; {joined.unmatched_labels:,} rows match no node"
        )
    if not progress.is_shown():  # otherwise they are among the notes
        progress.warn(survey.ignored())
    return IngestResult(
        backend=_BACKEND,
        notes=[*notes, *survey.ignored()],
        repeats=edges.repeats if edges else flags.repeats,
        shape=replace(
            survey.shape(nodes, entries, weighted, joined.labelled), sources=ids.sources, node_types=ids.node_types
        ),
        side_features=side_features,
        duplicates=duplicates,
        loops=tally.loops,
        zero_weights=tally.weightless,
        isolated=isolated,
        without_features=joined.without_features,
        unmatched_labels=joined.unmatched_labels,
        classes=joined.classes,
        id_column=features.id if features else None,
        label_column=features.label if features else None,
        has_header=features.table.has_header if features else None,
    )
