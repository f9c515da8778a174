"""report.html: one file that loads nothing. Jinja escapes every value in its markup, and its script writes users'
text only as text. Its security policy lets no other script run."""

import base64
import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any

import jinja2
import pyarrow as pa

from graphshoal import progress
from graphshoal.shape import Shape
from graphshoal.storage.report import formats
from graphshoal.storage.report.charts import line_chart
from graphshoal.storage.report.data import Map, page_data
from graphshoal.storage.run.results import Results

_SCRIPTS = ("model.js", "map.js", "tree.js", "card.js", "search.js", "start.js")


def page_template() -> jinja2.Template:
    """Compiling it costs as much as the rest of a small report, so its bytecode is kept beside this module's."""
    folder, pattern = Path(cache_from_source(__file__)).parent, f"jinja-{jinja2.__version__}.%s"
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True,
        loader=jinja2.PackageLoader(__name__, "."),
    )  # fmt: skip
    environment.filters |= {
        "count": "{:,.0f}".format,
        "share": formats.share,
        "size": progress.size,
        "clip": formats.clip,
    }
    cached = environment.overlay(bytecode_cache=jinja2.FileSystemBytecodeCache(str(folder), pattern))
    with suppress(OSError, EOFError, ValueError):  # the folder cannot be written, or the file is damaged
        folder.mkdir(exist_ok=True)
        return cached.get_template("page.html")
    return environment.get_template("page.html")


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
    clusters: pa.RecordBatch
    """Its rows for the tree and the cards, with parents before their children."""
    changes: pa.RecordBatch | None
    """After an update, their rows of changes.parquet."""
    map: Map

    def html(self, template: jinja2.Template) -> bytes:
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
        page = template.render(
            vars(self),
            counts=counts,
            features=self.results.summary.features,
            line_chart=line_chart,
            style=(here / "style.css").read_text("utf-8"),
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            data=page_data(facts, self.clusters, self.changes, self.map),
        )
        return page.encode(errors="replace")
