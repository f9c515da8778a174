"""What people call their columns."""

import re
from collections.abc import Iterable

from graphshoal.errors import InputError

_END = r"(node|vertex|user|account)?(id|name|idx|index|key)?"
SOURCE = re.compile(rf"(source|src|from|start|head|sender|origin|citing|follower){_END}|u|(node|id|user|v)[1a]")
TARGET = re.compile(
    rf"(target|tgt|trg|dst|dest|destination|to|end|tail|receiver|recipient|cited|followee){_END}|v|(node|id|user|v)[2b]"
)
WEIGHT = re.compile(r"(edge)?weights?|w|wt|strength")
ID = re.compile(r"(node|vertex)?(id|idx|index|identifier)|node|vertex|nodename|uuid")
LABEL = re.compile(r"(true|node|class)?label|class|groundtruth|target")
TIME = re.compile(r"t|ts|time|timestamp|unixtime|date|datetime|day|year|step|timestep|when|created(at)?")
NAMING = "ignore", "categories", "text"
"""The settings under `features` that name columns."""
_NODE = re.compile(r"user|item|product|customer|member|author|movie")
_OTHER = re.compile(r"name|user|item|key|type|category|cluster|community|group|title|text|description|value|labels")
_ONE_OF_A_PAIR = re.compile(r"(node|id|user|v)[12ab]")
# The index that pandas writes.
_INDEX = re.compile(r"|Unnamed: 0|__index_level_0__")
_ENDS_IN_ID = re.compile(r".*([\W_](?i:id)|[a-z]I[dD])")
_NEO4J = re.compile(r"(?<=ID)\(.*\)$|:(?i:float|double|int|long)$")  # :START_ID(Person), weight:float

NONE = "none"
"""What a column flag takes to say that there is no such column."""


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def matching(kind: re.Pattern[str], names: Iterable[str]) -> list[str]:
    return [name for name in names if kind.fullmatch(plain(_NEO4J.sub("", name)))]


def only(kind: re.Pattern[str], names: Iterable[str]) -> str | None:
    found = matching(kind, names)
    return found[0] if len(found) == 1 else None


def weight_among(names: list[str]) -> str | None:
    return "weight" if "weight" in names else only(WEIGHT, names)


def has_ends(names: list[str]) -> bool:
    return bool(matching(SOURCE, names) and matching(TARGET, names))


def is_of_nodes(name: str) -> bool:
    """Whether a column's name says that it holds ids."""
    return ends_in_id(name) or any(kind.fullmatch(plain(name)) for kind in (SOURCE, TARGET, _NODE))


def is_index(name: str) -> bool:
    return bool(_INDEX.fullmatch(name))


def ends_in_id(name: str) -> bool:
    return bool(_ENDS_IN_ID.fullmatch(name))


def is_usual(name: str) -> bool:
    """Whether a cell is far more often a column's name than a value."""
    word = plain(name)
    if len(word) < 2 or _ONE_OF_A_PAIR.fullmatch(word):
        return False
    return ends_in_id(name) or any(kind.fullmatch(word) for kind in (SOURCE, TARGET, WEIGHT, ID, LABEL, _OTHER))


def require_on_a_side(wanted: str | None, columns: Iterable[str], flag: object) -> None:
    """Where each side has features, a setting names a column of either. `columns` are those of both."""
    there = list(dict.fromkeys(columns))
    if wanted is not None and plain(wanted) not in (*map(plain, there), NONE):
        fix = f"Give {flag} one of: {', '.join(there[:24])}{' ...' * (len(there) > 24)}" if there else f"Unset {flag}"
        raise InputError(f"The features of neither side have a column {wanted!r}. {fix}.")
