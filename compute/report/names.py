"""Short names for clusters, from their terms or their leading members. Siblings' names differ."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

JOINT = " · "
PARTS = 3

_LONGEST_PART, _LONGEST_NAME = 40, 48


def lists(values: pa.Array, there: NDArray[np.bool_]) -> pa.Array:
    """A list for each row of `there`, with the next of the values for each of its true cells."""
    return pa.ListArray.from_arrays(np.append(0, there.sum(axis=1).cumsum()).astype(np.int32), values)


def listed(values: pa.Array, places: NDArray[Any]) -> pa.Array:
    """A list for each row of places in `values`, without those that are -1."""
    return lists(values.take(places[places >= 0]), places >= 0)


def _clipped(texts: pa.Array, length: int) -> pa.Array:
    short = pc.binary_join_element_wise(pc.utf8_slice_codeunits(texts, 0, length - 1), "…", "")
    return pc.if_else(pc.greater(pc.utf8_length(texts), length), short, texts)


class Namer:
    """Names the clusters of one level, a batch at a time. Of earlier batches it keeps only hashes."""

    def __init__(self) -> None:
        self._term_sets, self._names = _Taken(), _Taken()

    def names(
        self, texts: pa.Array, terms: NDArray[Any], members: NDArray[Any], is_telling: NDArray[np.bool_],
        parents: NDArray[Any], ids: NDArray[Any],
    ) -> pa.Array:  # fmt: skip
        """`terms` and `members` have a row of places in `texts` for each cluster, best first and filled up with -1.

        Terms that are not telling alone get members beside them. So do those that an earlier cluster has too. A name
        that a sibling still has ends with the cluster's id.
        """
        texts = pc.replace_substring_regex(_clipped(texts, _LONGEST_PART), r"[\p{Cc}\p{Zl}\p{Zp}]+", " ")
        lengths = np.append(pc.utf8_length(texts).to_numpy() + len(JOINT), 0)
        # The same terms in another order are no other name.
        own = np.flatnonzero(is_telling)
        term_sets = pc.binary_join(listed(texts, np.sort(terms[own])), JOINT)
        is_alike, terms = np.zeros(len(terms), np.bool_), terms.copy()
        is_alike[own] = self._term_sets.repeated(hashes := _hashes(term_sets, np.zeros_like(own)))
        self._term_sets.add(hashes)
        needs_members = is_alike | ~is_telling
        terms[needs_members, 2:] = -1
        terms[needs_members & (lengths[terms].sum(axis=1) + lengths[members[:, 0]] > _LONGEST_NAME), 1:] = -1

        places = np.hstack([terms, np.where(needs_members[:, None], members, -1)])
        codes = np.append(pc.dictionary_encode(pc.utf8_lower(texts)).indices.to_numpy(), -1)
        for part in range(1, places.shape[1]):  # nothing is said twice
            places[(codes[places[:, :part]] == codes[places[:, part, None]]).any(axis=1), part] = -1
        ranks, ends = (places >= 0).cumsum(axis=1), lengths[places].cumsum(axis=1)
        places[(ranks > PARTS) | ((ranks > 2) & (ends > _LONGEST_NAME))] = -1
        names = pc.binary_join(listed(texts, places), JOINT)
        while (is_alike := self._names.repeated(hashes := _hashes(names, parents))).any():
            names = pc.if_else(
                is_alike, pc.binary_join_element_wise(names, pa.array(ids).cast(pa.string()), " #"), names
            )
        self._names.add(hashes)
        return names


class _Taken:
    def __init__(self) -> None:
        self._ascending = np.zeros(1, np.uint64)

    def repeated(self, hashes: NDArray[np.uint64]) -> NDArray[np.bool_]:
        """Whether each was added before, or stands earlier among these."""
        distinct, firsts = np.unique(hashes, return_index=True)
        repeated = np.ones(len(hashes), np.bool_)
        repeated[firsts] = self._ascending.take(self._ascending.searchsorted(distinct), mode="clip") == distinct
        return repeated

    def add(self, hashes: NDArray[np.uint64]) -> None:
        hashes = np.sort(hashes)
        self._ascending = np.insert(self._ascending, self._ascending.searchsorted(hashes), hashes)


def _hashes(names: pa.Array, parents: NDArray[Any]) -> NDArray[np.uint64]:
    spelled = names.cast(pa.binary()).to_numpy(zero_copy_only=False)
    return np.fromiter(map(xxhash.xxh3_64_intdigest, spelled, parents.tolist()), np.uint64, len(names))
