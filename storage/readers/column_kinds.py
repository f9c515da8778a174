"""What each column of a node table is, judged from a sample of its rows."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphshoal.errors import InputError
from graphshoal.settings.features import Features
from graphshoal.storage.readers import dates, names
from graphshoal.storage.readers.matrices import check_width
from graphshoal.storage.readers.node_table import EMPTY, TRUTHS, Cells, Column, is_list

_MOST_VALUES = 20_000
_GLANCE_ROWS = 2000
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?"
_NEARLY_A_NUMBER = r"^[-+−($€£]*\d[\d']*(,\d+)*(\.\d+)?(e[-+]?\d+)?([-%)]| ?[$€£]| [a-z°]{1,4})?$"
_CODE = re.compile(r"zip|zipcode|postcode|postalcode|modularityclass")  # the last is Gephi's
_PERSONAL = re.compile(r"(first|last|full|sur|user|nick|display|screen)?name|e?mail(address)?|url|phone(number)?")
_NOUNS = {"category": "values", "text": "words", "tags": "tags"}


def judge(cells: Cells, settings: Features) -> tuple[list[Column], list[str]]:
    """The columns that become features, and notes on what is done with every column."""
    forced = dict.fromkeys(named(cells, settings.categories, "features.categories"), "category")
    forced |= dict.fromkeys(named(cells, settings.text, "features.text"), "text")
    columns, said = [], dict[str, list[str]]()
    for name in cells.batch.schema.names:
        column, note = _counted(cells, name, forced[name]) if name in forced else _judged(cells, name, settings)
        columns += [column] if column else []
        said.setdefault(note, []).append(name)
    return columns, [f"{listed(found)}: {note}." for note, found in said.items()]


def named(cells: Cells, wanted: tuple[str, ...], setting: str) -> list[str]:
    return [cells.table.column(name, setting) for name in wanted]


def listed(found: list[str]) -> str:
    if len(found) <= 12:
        return f"Column{'s' * (len(found) > 1)} {', '.join(found)}"
    return f"{len(found):,} columns ({', '.join(found[:4])} ... {found[-1]})"


Verdict = tuple[Column | None, str]


def _judged(cells: Cells, name: str, settings: Features) -> Verdict:
    stored = cells.batch.column(name)
    if stored.null_count == len(stored):
        return None, "empty, left out"
    if pa.types.is_date(stored.type) or pa.types.is_timestamp(stored.type):
        return _scalar(cells, Column(name, "date"))
    if is_list(stored):
        return _listed_values(cells, name)
    if pa.types.is_nested(stored.type) or re.search("binary|extension|interval", str(stored.type)):
        return None, f"of type {str(stored.type)[:40]}, left out"
    plain = names.plain(name)
    if names.ends_in_id(name) or names.ID.fullmatch(plain) or _CODE.fullmatch(plain):
        return _counted(cells, name, "category") if _repeated_share(cells.plain(name)) >= 0.2 else _identifier()
    if pa.types.is_temporal(stored.type) or cells.as_numbers(stored) is not None:
        return _scalar(cells, Column(name, "number"))
    text = cells.plain(name).drop_null()
    glance = text[:: max(len(text) // _GLANCE_ROWS, 1)]
    if pc.is_in(text, pa.array(TRUTHS)).false_count == 0:
        return _scalar(cells, Column(name, "boolean"))
    if order := _date_order(cells, name, text, glance, settings.day_first):
        return _scalar(cells, Column(name, "date", order=order))
    # A few stray words among many different numbers are mistakes: reading them as numbers names the first.
    strays = pc.match_substring_regex(glance, _NEARLY_A_NUMBER).false_count
    if strays <= max(len(glance) // 10, len(glance) > 2) and len(text.unique()) > min(20, len(text) // 2):
        return _scalar(cells, Column(name, "number"))
    return _written(cells, name, text, glance)


def _written(cells: Cells, name: str, text: pa.Array, glance: pa.Array) -> Verdict:
    """Lists, categories, free text or identifiers."""
    numbers = rf"^[\[({{]?\s*{_NUMBER}([\s,;|]+{_NUMBER})+\s*[\])}}]?$"
    # Three bare whole numbers are more likely a telephone number.
    if _share(glance, numbers) >= 0.9 and _share(glance, r"^[\[({]|[.;|]|(\S+[ ,]+){7}") >= 0.9:
        return _listed_values(cells, name)
    glimpse = Cells(cells.table, pa.record_batch([glance], [name]), cells.file_rows[: len(glance)])
    words, tags = (len(glimpse.tokens(name, kind)[0]) / len(glance) for kind in ("text", "tags"))
    if _share(glance, r"[|;]|^\[.*\]$") >= 0.2 and words <= 3 * tags:
        return _counted(cells, name, "tags")
    repeated, spaced = _repeated_share(text), _share(glance, r"[\s,]|\p{Han}")
    if repeated >= 0.5 and (words < 4 or spaced < 0.2) and (tags < 1.5 or len(text.unique()) <= 50):
        return _counted(cells, name, "category")
    if _PERSONAL.fullmatch(names.plain(name)) and words < 3:
        return _identifier()
    if spaced >= 0.2:
        return _counted(cells, name, "text")
    return _counted(cells, name, "category") if repeated >= 0.2 else _identifier()


def _identifier() -> Verdict:
    return None, "different for nearly every node, left out"


def _scalar(cells: Cells, column: Column) -> Verdict:
    values = cells.scalars(column)
    there = values[~np.isnan(values)]
    if not len(there):
        return None, "empty, left out"
    fill, gaps = float(np.median(there)), ""
    if len(there) < len(values):
        gaps = ", empty cells filled with the median"
        if there.min() == there.max() == 1:  # a column of ticks
            fill, gaps = 0.0, ", empty cells taken as 0"
    return replace(column, fill=(fill,)), f"{column.kind}s{gaps}"


def _listed_values(cells: Cells, name: str) -> Verdict:
    lists = cells.lists(name)
    lengths = np.asarray(pc.list_value_length(lists).fill_null(0))
    flat, written = lists.flatten(), not is_list(cells.batch.column(name))
    if not len(flat):
        return None, "empty, left out"
    if pa.types.is_nested(flat.type):
        return None, "lists of nested values, left out"
    usual = int(np.bincount(lengths)[1:].argmax()) + 1
    if written:
        fractions = _share(flat[:_GLANCE_ROWS], r"[.e]") > 0
    elif pa.types.is_string(flat.type) or pa.types.is_large_string(flat.type):
        return _counted(cells, name, "tags")
    else:
        fractions = pa.types.is_floating(flat.type)
    if not fractions and np.mean(lengths[lengths > 0] == usual) < 0.9:
        return _counted(cells, name, "tags")
    check_width(f"{cells.table.source}: column {name}", (len(cells), usual), sparse=False)
    vectors, there = cells.vectors(name, usual)
    gaps = len(there) < len(cells)
    # Counts keep their zeros, so that they are still taken for counts.
    fill = np.median(vectors[:: -(-len(vectors) // _GLANCE_ROWS)], axis=0)
    note = f"vectors of {usual:,} numbers{', empty cells filled with the median' * gaps}"
    return Column(name, "vector", fill.tolist(), weight=min(usual, 16)), note


def _counted(cells: Cells, name: str, kind: str) -> Verdict:
    """A feature for each value that occurs twice or more."""
    step = max(2**22 * len(cells) // max(cells.batch.column(name).nbytes, 1), 1)
    counts = [pc.value_counts(cells.slice(at, step).tokens(name, kind)[0]) for at in range(0, len(cells), step)]
    table = pa.Table.from_struct_array(pa.concat_arrays(counts))
    totals: dict[str, int] = {}
    for value, count in zip(*(column.to_pylist() for column in table.columns), strict=True):
        totals[value] = totals.get(value, 0) + count
    common = sorted((value for value in totals if totals[value] > 1), key=lambda value: (-totals[value], value))
    values = sorted(common[:_MOST_VALUES])
    if kind == "category" and len(totals) == 1:
        return None, "the same for every node, left out"
    if not set(values) - {EMPTY}:
        return None, "nothing in it occurs twice, left out"
    # The variance of longer text is spread over more directions, so it needs more of it to be heard.
    weight = 1.0 if kind == "category" else float(np.clip(sum(totals.values()) / len(cells), 1, 8))
    how = "one-hot" if kind == "category" else "weighted by TF-IDF"
    return Column(name, kind, values=values, weight=weight), f"{kind}, {len(values):,} {_NOUNS[kind]}, {how}"


def _date_order(cells: Cells, name: str, text: pa.Array, glance: pa.Array, day_first: bool | None) -> str | None:
    if max(np.isfinite(dates.written_years(glance, order)).mean() for order in dates.ORDERS) < 0.9:
        return None
    years = {order: dates.written_years(text, order) for order in dates.ORDERS}
    by_day, by_month = (int(np.isfinite(years[order]).sum()) for order in ("dmy", "mdy"))
    if by_day != by_month or not by_day:
        return "dmy" if by_day > by_month else "mdy" if by_month else "ymd"
    differ = np.flatnonzero(np.abs(years["dmy"] - years["mdy"]) > 0)
    if day_first is None and len(differ) and "." not in (example := text[differ[0]].as_py())[:5]:
        raise InputError(
            f"{cells.table.source}: in column {name}, {example} could have the day or the month first. "
            "Say which with --set features.day_first=true or false."
        )
    return "mdy" if day_first is False else "dmy"


def _share(text: pa.Array, pattern: str) -> float:
    return float(pc.match_substring_regex(text, pattern).true_count / max(len(text), 1))


def _repeated_share(text: pa.Array) -> float:
    counts = np.asarray(pc.value_counts(text.drop_null()).field("counts"))
    return float(counts[counts > 1].sum() / max(counts.sum(), 1))
