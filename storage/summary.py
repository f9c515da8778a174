"""The few lines that end a run in the terminal."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphshoal import progress
from graphshoal.shape import Shape

_GRAPH_SCORES = {"modularity": "modularity", "conductance": "conductance"}
_LABEL_SCORES = {"nmi": "NMI", "accuracy": "accuracy", "f1": "macro-F1", "ari": "ARI"}
_OUTPUTS = {
    "cluster": "clusters.parquet",
    "report": "report.html",
    "evaluate": "metrics.json",
    "embed": "embeddings.zarr",
}


def summary_lines(facts: Mapping[str, Mapping[str, Any]], folder: Path) -> list[str]:
    """What the finished stages found, and where their outputs are."""
    lines = []
    if found := facts.get("cluster"):
        shape, k = Shape(**facts["ingest"]["shape"]), found["k"]
        edges = f" and {shape.entries // 2:,} edges" if shape.entries else ""
        seconds = sum(stage["seconds"] for stage in facts.values())
        peak = progress.size(max(stage["peak_memory_bytes"] for stage in facts.values()))
        lines.append(f"{k:,} cluster{'s' * (k != 1)} of {shape.nodes:,} nodes{edges} ({seconds:,.1f} s, peak {peak})")
        if curve := found.get("curve"):
            lines.append(_row("choice of k", _sparkline(curve, k)))
        lines.append(_row("sizes", f"{found['smallest']:,} to {found['largest']:,} nodes"))
    scores = facts.get("evaluate", {}).get("scores", {})
    if "modularity" in scores:
        lines.append(_row("graph", _listed(scores, _GRAPH_SCORES)))
    if "labelled_only" in scores:
        lines.append(_row("labels", f"{_listed(scores, _LABEL_SCORES)} (k-means on all nodes)"))
        lines.append(_row("", f"{_listed(scores['labelled_only'], _LABEL_SCORES)} (k-means on labelled nodes only)"))
    elif "nmi" in scores:
        lines.append(_row("labels", _listed(scores, _LABEL_SCORES)))
    return lines + [str(folder / name) for stage, name in _OUTPUTS.items() if stage in facts]


def _row(name: str, text: str) -> str:
    return f"  {name:<13}{text}"


def _listed(scores: Mapping[str, float], names: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {scores[key]:.3f}" for key, name in names.items())


def _sparkline(curve: list[dict[str, Any]], k: int) -> str:
    low, high = min(point["score"] for point in curve), max(point["score"] for point in curve)
    bars = "".join("▁▂▃▄▅▆▇█"[round(7 * (point["score"] - low) / (high - low or 1))] for point in curve)
    return f"{curve[0]['k']} {bars} {curve[-1]['k']}, best at {k}"
