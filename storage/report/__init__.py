"""report.html: one file with no script and no outside reference. Jinja escapes every value in it."""

import colorsys
import math
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files

from graphshoal import progress
from graphshoal.shape import Shape
from graphshoal.storage.report.charts import line_chart
from graphshoal.storage.run.results import Results

_LONGEST_TEXT = 80
_FIRST_COLOURS = (
    "#3b6fd4", "#ee8a2b", "#2ba37a", "#dc4c5c", "#8d62cc", "#27b0cf",
    "#d9b31c", "#e074b4", "#8db33a", "#a0704c", "#56678f", "#f2a08a",
)  # fmt: skip


@dataclass(frozen=True)
class Trait:
    name: str
    is_share: bool
    inside: float
    outside: float


@dataclass(frozen=True)
class Card:
    """One cluster."""

    number: int
    size: int
    radius: float
    """The root mean square distance of its members to its centre."""
    confidence: float
    edges_inside: float | None
    label: tuple[str, float] | None
    """The commonest label, with its share of the labelled members."""
    members: list[str]
    traits: list[Trait]
    nearest: list[int]


@dataclass(frozen=True)
class Patch:
    """One cluster's nodes on the map, in the unit square."""

    number: int
    points: list[list[float]]
    middle: list[float]


@dataclass(frozen=True)
class Report:
    title: str
    method: str
    shape: Shape
    results: Results
    losses: Mapping[str, list[float]]
    """The loss curve of each stage that trained."""
    cards: list[Card]
    patches: list[Patch]

    def html(self) -> bytes:
        import jinja2

        environment = jinja2.Environment(
            autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        environment.filters |= {
            "colour": _colour,
            "count": "{:,.0f}".format,
            "share": _share,
            "number": _number,
            "size": progress.size,
            "clip": _clip,
        }
        here = files(__name__)
        page = environment.from_string((here / "page.html").read_text("utf-8")).render(
            vars(self), line_chart=line_chart, style=(here / "style.css").read_text("utf-8")
        )
        return page.encode(errors="replace")


def _colour(cluster: int) -> str:
    if cluster < len(_FIRST_COLOURS):
        return _FIRST_COLOURS[cluster]
    channels = colorsys.hls_to_rgb(cluster * 0.381966 % 1, (0.42, 0.55, 0.66)[cluster % 3], 0.55)
    return "#" + bytes(round(255 * channel) for channel in channels).hex()


def _share(value: float) -> str:
    return f"{abs(value):.{1 if 0.0005 <= value < 0.0995 else 0}%}"


def _number(value: float, other: float) -> str:
    """With enough decimals to show two digits of its difference from the other."""
    if max(abs(value), abs(other)) >= 1e15:
        return f"{value:.4g}"
    decimals = min(max(1 - math.floor(math.log10(abs(value - other))), 0), 12)
    return f"{value:{',' if abs(value) >= 1e4 else ''}.{decimals}f}"


def _clip(text: object, length: int = _LONGEST_TEXT) -> str:
    whole = str(text)
    return whole if len(whole) <= length else whole[: length - 1] + "…"
