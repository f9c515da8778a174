"""Whether the two columns of an edge list hold one kind of node or two, as far as their names tell."""

import re

from graphshoal.errors import InputError
from graphshoal.storage.readers import names
from graphshoal.storage.readers.layout import head
from graphshoal.storage.readers.tables import Table
from graphshoal.wording import Flag

UNNAMED = "source", "target"
"""The types of node where no column names them."""

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
_NO_THING = re.compile(
    r".|id|idx|index|key|name|no|nr|num|number|code|uuid|node|vertex|vertices|row|col|column|field|var|endpoint|"
    r"source|src|from|start|head|origin|orig|out|target|tgt|trg|dst|dest|destination|to|end|tail|in|of|on|by|"
    r"left|right|first|second|one|two|lhs|rhs|begin"
)
_RELATION = re.compile(
    r"(friend|follow|cit(e|ing|ation)|depend|requir|refer|link|neighbo|connect|relat|similar|repl(y|ie)|mention|"
    r"retweet|trust|partner|collaborat|coauthor|contact|interactor|parent|child|ancestor|descendant|predecessor|"
    r"successor|manager|boss|supervisor|reports|mentor|sender|receiver|recipient|predator|prey|winner|loser|"
    r"opponent|import|export|calle|paye|regulator).*|ref|other|peer|ego|alter|home|away|prev|previous|next|pre|post"
)
"""One node's part in a relation between its like."""
_PERSON = re.compile(
    r"user|customer|client|member|author|actor|person|student|patient|viewer|listener|reader|reviewer|visitor|"
    r"shopper|buyer|employee|player|session|basket|order|playlist|doc|document"
)
_THING = re.compile(
    r"item|product|sku|movie|film|book|song|track|artist|album|game|video|article|paper|course|tag|term|word|"
    r"business|venue|merchant|store|event|group|club|team|project|skill|disease|drug|category|genre"
)


def says_bipartite(table: Table) -> bool:
    """KONECT's files begin with `% bip`."""
    return table.text and bool(re.match(rb"(\xef\xbb\xbf)?\s*%\s*bip\b", head(table.parts[0].path)[0], re.IGNORECASE))


def name_different_things(first: str, second: str, are_numbers: bool) -> bool:
    """Numbers are shared by chance, so there any two nouns count. Shared words speak for one kind of node, unless
    the names are as plain as `user` and `tag`."""
    words = [_words(name) for name in (first, second)]
    if not any(words) or any(_RELATION.fullmatch(word) for own in words for word in own):
        return False
    one, other = (own[-1] if own else "" for own in words)
    stem = sum(one[:length] == other[:length] for length in range(1, min(len(one), len(other)) + 1))
    if one == other or (stem >= 3 and max(len(one), len(other)) - stem <= 3):  # as in rater and rated
        return False
    return are_numbers or any(_PERSON.fullmatch(a) and _THING.fullmatch(b) for a, b in ((one, other), (other, one)))


def side_named(column: str | None, node_types: tuple[str, ...]) -> int | None:
    """The side that an id column is named after: `movie_id` goes with `movieId` and with `movie`."""
    for spelling in (names.plain, _words):
        own = spelling(column or "")
        sides = [side for side, name in enumerate(node_types) if own and spelling(name) == own]
        if len(sides) == 1:
            return sides[0]
    return None


def question(source: str, node_types: tuple[str, ...]) -> InputError:
    first, second = node_types
    return InputError(
        f"{source}: columns {first} and {second} seem to name different things, but some ids are in both. Give "
        f"{Flag.BIPARTITE.given(True)} if each column has ids of its own, as users and items do, or "
        f"{Flag.BIPARTITE.given(False)} if an id is the same node in both."
    )


def _words(name: str) -> list[str]:
    """Those that could name a thing, in the singular."""
    words = [word.lower() for word in _WORD.findall(name)]
    words = [re.sub(r"(?<=...)(id|idx|name|(?<!s)s)$", "", word) for word in words if not _NO_THING.fullmatch(word)]
    return [word for word in words if not _NO_THING.fullmatch(word)]
