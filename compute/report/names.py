"""Short names for clusters, from their terms or their leading members. Siblings' names differ."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from graphshoal.hierarchy import Level

JOINT = " · "
PARTS = 3

_LONGEST_PART, _LONGEST_NAME = 40, 48


def listed(values: pa.Array, places: NDArray[Any]) -> pa.Array:
    """A list for each row of places in `values`, without those that are -1."""
    there = places >= 0
    return pa.ListArray.from_arrays(
        np.append(0, there.sum(axis=1).cumsum()).astype(np.int32), values.take(places[there])
    )


def clipped(texts: pa.Array, length: int) -> pa.Array:
    short = pc.binary_join_element_wise(pc.utf8_slice_codeunits(texts, 0, length - 1), "…", "")
    return pc.if_else(pc.greater(pc.utf8_length(texts), length), short, texts)


def cluster_names(
    texts: pa.Array, terms: NDArray[Any], members: NDArray[Any], is_telling: NDArray[np.bool_], level: Level
) -> pa.Array:
    """`terms` and `members` have a row of places in `texts` for each cluster, best first and filled up with -1.

    Terms that are not telling alone get a member beside them. So do those that a sibling has too.
    """
    codes = np.append(pc.dictionary_encode(pc.utf8_lower(texts)).indices.to_numpy(), -1)
    lengths = np.append(pc.utf8_length(texts).to_numpy(), 0).astype(np.int32) + len(JOINT)

    def joined(first: NDArray[Any], then: NDArray[Any]) -> pa.Array:
        """The first two parts are always taken, and a third if it fits."""
        places = np.hstack([first, then])
        for part in range(1, places.shape[1]):  # nothing is said twice
            places[(codes[places[:, :part]] == codes[places[:, part, None]]).any(axis=1), part] = -1
        there = places >= 0
        ranks, ends = there.cumsum(axis=1, dtype=np.int8), (lengths[places] * there).cumsum(axis=1, dtype=np.int32)
        places[(ranks > PARTS) | ((ranks > 2) & (ends > _LONGEST_NAME))] = -1
        return pc.binary_join(listed(texts, places), JOINT)

    terms, members = terms[:, :PARTS].copy(), members[:, :PARTS].copy()
    terms[~is_telling, 2:] = -1
    names = joined(terms, np.where(is_telling[:, None], -1, members))
    # The same terms in another order are no other name.
    alike = _repeated(pc.binary_join(listed(texts, np.sort(terms)), JOINT), level.parents) & is_telling
    if alike.any():
        terms[:, 2:] = -1
        terms[lengths[terms].sum(axis=1) + lengths[members[:, 0]] > _LONGEST_NAME, 1:] = -1
        names = pc.if_else(alike, joined(terms, members), names)
    while (alike := _repeated(names, level.parents)).any():
        numbers = pa.array(level.names(np.arange(len(names)))).cast(pa.string())
        names = pc.if_else(alike, pc.binary_join_element_wise(names, numbers, " #"), names)
    return names


def name_parts(texts: pa.Array) -> pa.Array:
    """Texts as they stand in a name: short, and on one line."""
    return pc.replace_substring_regex(clipped(texts, _LONGEST_PART), r"[\p{Cc}\p{Zl}\p{Zp}]+", " ")


def _repeated(names: pa.Array, parents: NDArray[Any]) -> NDArray[np.bool_]:
    """Whether an earlier sibling has the same name."""
    keys = parents.astype(np.int64) << 32 | pc.dictionary_encode(names).indices.to_numpy()
    repeated = np.ones(len(keys), np.bool_)
    repeated[np.unique(keys, return_index=True)[1]] = False
    return repeated
