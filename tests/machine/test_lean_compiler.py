"""The lean compiler gives what Numba's own gives, and loses neither memory nor vectors."""

import sys

import numba
import numpy as np
import pytest

from graphshoal.compute.kernels import jit


def uncached(function):
    return numba.core.registry.CPUDispatcher(function, **jit._options())


def loops_and_places(table, start, stop, step):
    out, count = np.zeros((2, table.shape[1]), np.float32), 0
    for at in range(start, stop, step):
        out[-1, np.int8(at)] += max(table[at % 2, at], np.uint8(2)) + int(min(table[-1, at], 4.5))
        count += 1
    out[0, np.uint8(0)] = count
    return out


@pytest.fixture(scope="module")
def compiled():
    return uncached(loops_and_places)


@pytest.mark.parametrize("span", [(0, 5, 1), (4, -5, -2), (-5, 5, 3), (3, 3, 1), (4, 0, 1), (0, 4, -1)])
def test_ranges_places_and_primitives_are_pythons(compiled, span):
    table = np.arange(10, dtype=np.float32).reshape(2, 5) * 0.75
    np.testing.assert_array_equal(compiled(table, *span), loops_and_places(table, *span))


def test_a_step_of_zero_is_refused(compiled):
    with pytest.raises(ValueError, match="must not be zero"):
        compiled(np.zeros((2, 5), np.float32), 0, 1, 0)


@jit.inline
def _tail(values):
    return values[1:]


def test_references_balance_between_functions_that_count_them_and_those_that_do_not():
    @jit.inline
    def first(values):
        return values[1:][0]

    values = np.arange(4.0)
    before = sys.getrefcount(values)
    tail = uncached(lambda values: _tail(values)[int(first(values)) :])(values)
    assert tail.tolist() == [2, 3]
    assert sys.getrefcount(values) == before + 1
    del tail
    assert sys.getrefcount(values) == before


def test_a_plain_loop_is_vectorised():
    def double(rows):
        for row in range(rows.shape[0]):
            for column in range(rows.shape[1]):
                rows[row, column] *= 2

    kernel = uncached(double)
    kernel(np.ones((1, 1), np.float32))
    assert "load <" in kernel.inspect_llvm(kernel.signatures[0])


def test_other_versions_of_numba_take_its_own_compiler(monkeypatch):
    monkeypatch.setattr(jit, "_LEAN_VERSIONS", set())
    kernel = uncached(lambda value: value + 1)
    assert kernel(1) == 2
    assert list(kernel.overloads[kernel.signatures[0]].metadata["pipeline_times"]) == ["nopython"]
