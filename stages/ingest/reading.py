"""The threads that read the input."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from graphshoal.compute.graph.digits import whole_numbers
from graphshoal.compute.kernels.threads import Team
from graphshoal.resources import Resources
from graphshoal.storage.readers.pieces import Readers

_AHEAD = 2
_THREAD_BYTES = 2**26
_MOST_PIECE_BYTES = 2**26


@contextmanager
def reading_team(resources: Resources) -> Iterator[tuple[Team, Readers]]:
    """They take a quarter of the spare memory. Each step of reading runs on the same team, so no core has two."""
    room = resources.spare_bytes() // 4
    with Team(min(resources.threads, max(room // _THREAD_BYTES, 2))) as team:
        piece_bytes = min(room // team.size // (_AHEAD + 1), _MOST_PIECE_BYTES)
        yield team, Readers(partial(team.stream, ahead=_AHEAD), piece_bytes, whole_numbers)
