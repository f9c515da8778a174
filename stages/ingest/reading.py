"""The threads that read the input."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from graphshoal.compute.graph.digits import whole_numbers
from graphshoal.compute.kernels.threads import Team
from graphshoal.resources import Resources
from graphshoal.storage.readers.pieces import Readers

_TEXT_PIECE_BYTES = 2**24
_TYPED_PIECE_BYTES = 2**26
"""Room for a usual row group of Parquet."""
_PIECES_A_THREAD = 3


@contextmanager
def reading_team(resources: Resources, is_text: bool = True) -> Iterator[tuple[Team, Readers]]:
    """They take a quarter of the spare memory. All steps of reading share the team, so that it keeps to `--threads`."""
    room = resources.spare_bytes() // 4 // _PIECES_A_THREAD
    fitting = room // (_TEXT_PIECE_BYTES if is_text else _TYPED_PIECE_BYTES)
    with Team(min(resources.threads, max(fitting, 2))) as team:
        stream = partial(team.stream, ahead=2 if fitting >= team.size else 1)
        yield team, Readers(stream, min(room // team.size, 2 * _TYPED_PIECE_BYTES), whole_numbers)
