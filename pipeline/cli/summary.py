"""The few lines that end a run in the terminal."""

import sys
from collections.abc import Mapping
from typing import Any

from graphshoal import progress
from graphshoal.storage.run.results import Results

_GRAPH_SCORES = {"modularity": "modularity", "conductance": "conductance"}
_LABEL_SCORES = {"nmi": "NMI", "accuracy": "accuracy", "f1": "macro-F1", "ari": "ARI"}


def summary_lines(results: Results) -> list[str]:
    """What the finished stages found."""
    lines = []
    if "cluster" in results:
        found, shape, stages = results.cluster, results.ingest.shape, results.each().values()
        k = found.k
        edges = f" and {shape.entries // 2:,} edges" if shape.entries else ""
        seconds = sum(stage.seconds for stage in stages)
        peak = progress.size(max(stage.peak_memory_bytes for stage in stages))
        lines.append(f"{k:,} cluster{'s' * (k != 1)} of {shape.nodes:,} nodes{edges} ({seconds:,.1f} s, peak {peak})")
        if found.explanation:
            lines.append(f"  {found.explanation}")
        if len(found.curve) > 1 and k > 1:
            lines.append(_row("choice of k", _sparkline(found.curve, k)))
        lines.append(_row("sizes", f"{found.smallest:,} to {found.largest:,} nodes"))
    if "levels" in results and len(results.levels.counts) > 1:
        counts = " > ".join(f"{count:,}" for count in results.levels.counts)
        lines.append(_row("levels", f"{counts} clusters; `cluster` is level_{results.levels.chosen_level}"))
    if "summary" in results:
        for place, (number, size, name) in enumerate(largest := results.summary.largest):
            width = len(f"{largest[0][1]:,}")
            lines.append(_row("largest" * (not place), f"{size:>{width},}  {_printable(name)} (cluster {number})"))
    if "follow" in results:
        change = results.follow
        nodes = f"{change.came:,} came, {change.went:,} went, {change.moved:,} moved, {change.stayed:,} stayed"
        clusters = f"{change.born:,} born, {change.died:,} died, {change.split:,} split off, {change.merged:,} merged"
        lines += [_row("nodes", nodes), _row("clusters", clusters), *[f"  {change.advice}"] * (not change.fits)]
    scores = results.evaluate.scores if "evaluate" in results else {}
    if "modularity" in scores:
        lines.append(_row("graph", _listed(scores, _GRAPH_SCORES)))
    if "labelled_only" in scores:
        lines.append(_row("labels", f"{_listed(scores, _LABEL_SCORES)} (k-means on all nodes)"))
        lines.append(_row("", f"{_listed(scores['labelled_only'], _LABEL_SCORES)} (k-means on labelled nodes only)"))
    elif "nmi" in scores:
        lines.append(_row("labels", _listed(scores, _LABEL_SCORES)))
    return lines


def _row(name: str, text: str) -> str:
    return f"  {name:<13}{text}"


def _printable(name: str) -> str:
    """Without anything that a terminal would act on."""
    text = "".join(letter if letter.isprintable() else " " for letter in name)
    return text if _has_unicode() else text.replace("·", "/").replace("…", "...")


def _has_unicode() -> bool:
    return (sys.stdout.encoding or "").lower().startswith("utf")


def _listed(scores: Mapping[str, float], names: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {scores[key]:.3f}" for key, name in names.items())


def _sparkline(curve: list[dict[str, Any]], k: int) -> str:
    low, high = min(point["score"] for point in curve), max(point["score"] for point in curve)
    heights = "▁▂▃▄▅▆▇█" if _has_unicode() else "_.:-=+*#"
    bars = "".join(heights[round(7 * (point["score"] - low) / (high - low or 1))] for point in curve)
    return f"{curve[0]['k']} {bars} {curve[-1]['k']}, best at {k}"
