"""report.html: one file that loads nothing. Jinja escapes every value in its markup, and its script writes users'
text only as text. Its security policy lets no other script run."""

import base64
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from graphshoal import progress
from graphshoal.shape import Shape
from graphshoal.storage.report import formats
from graphshoal.storage.report.charts import line_chart
from graphshoal.storage.report.data import Map, page_data
from graphshoal.storage.run.results import Results

_SCRIPTS = ("model.js", "map.js", "tree.js", "card.js", "search.js", "start.js")


@dataclass(frozen=True)
class Report:
    title: str
    method: str
    shape: Shape
    results: Results
    losses: Mapping[str, list[float]]
    """The loss curve of each stage that trained."""
    largest: list[dict[str, Any]]
    """The summary's rows for the table that needs no script."""
    clusters: list[dict[str, Any]]
    """Its rows for the tree and the cards, with parents before their children."""
    map: Map

    def html(self) -> bytes:
        import jinja2

        environment = jinja2.Environment(
            autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        environment.filters |= {
            "count": "{:,.0f}".format,
            "share": formats.share,
            "size": progress.size,
            "clip": formats.clip,
        }
        here = files(__name__)
        script = '"use strict";\n' + "\n".join((here / name).read_text("utf-8") for name in _SCRIPTS)
        counts = [level["clusters"] for level in self.results.evaluate.scores["levels"]]
        facts = {
            "total": self.shape.nodes,
            "counts": counts,
            "chosen": self.results.levels.chosen_level,
            "hasEdges": bool(self.shape.entries),
            "isWeighted": self.shape.weighted,
            "sides": list(map(formats.clip, self.shape.node_types)),
            "firstTarget": int(self.map.nodes["node"].to_numpy().searchsorted(self.shape.sources)),
        }
        page = environment.from_string((here / "page.html").read_text("utf-8")).render(
            vars(self),
            counts=counts,
            features=self.results.summary.features,
            line_chart=line_chart,
            style=(here / "style.css").read_text("utf-8"),
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            data=page_data(facts, self.clusters, self.map),
        )
        return page.encode(errors="replace")
