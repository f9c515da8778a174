"""Every intrinsic, run on an x86-64 with no extensions, and compiled for ARM."""

import os
import re
import subprocess
import sys

import numba
import numpy as np
import pytest
from llvmlite import binding

from graphshoal.compute.kernels import atomics, simd, tiles
from graphshoal.compute.kernels.float16 import to_float16, to_float32


def every_intrinsic(stored, floats, counters):
    simd.prefetch(stored, 0)
    one, two = simd.load(stored, 0), simd.load(floats, 0)
    simd.store(stored, 0, simd.if_less(one, two, simd.exp(one), one * two - simd.splat(1.0)))
    simd.store(floats, 0, one + simd.splat(simd.total(two) + simd.lowest(one)))
    tiles.transpose(floats, 0, 16, floats, 256, 16)
    tiles.sum_rows(floats, 256, floats, 0)
    atomics.add_one(counters, 0)
    atomics.give_way()
    return atomics.claim(counters, 0, atomics.read(counters, 0))


def probes():
    """Every float16; and as float32 each of them, each tie between two, their neighbours, and random bits."""
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    exact = every.astype(np.float32).view(np.uint32)
    finite = np.append(every[:0x7C00].astype(np.float32), np.float32(2**16))
    ties = ((finite[:-1] + finite[1:]) / 2).view(np.uint32)
    random = np.random.default_rng(0).integers(2**32, size=2**20, dtype=np.uint32)
    bits = np.concatenate([exact, ties, ties | 2**31])
    return every, np.concatenate([bits - 1, bits, bits + 1, random]).view(np.float32)


def results():
    every, floats = probes()
    stored, values = np.arange(-8, 8, dtype=np.float16), np.arange(512, dtype=np.float32) / 4
    kernel = numba.njit(_nrt=False)(every_intrinsic)  # Numba's reference counts would bring in x86 code
    assert kernel(stored.view(np.uint16), values, atomics.new_counters())
    code = kernel.inspect_llvm(kernel.signatures[0])
    return {"wide": to_float32(every), "narrow": to_float16(floats), "stored": stored, "values": values, "code": code}


@pytest.fixture(scope="module")
def here():
    return results()


@pytest.fixture(scope="module")
def generic(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generic")
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(folder)}
    subprocess.run([sys.executable, __file__, folder / "results.npz"], env=environment, check=True)
    return np.load(folder / "results.npz")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_cpu_without_extensions_gives_the_same_bits(here, generic):
    for name in ("wide", "narrow", "stored", "values"):
        assert generic[name].tobytes() == here[name].tobytes(), name
    every, floats = probes()
    np.testing.assert_array_equal(generic["wide"], every.astype(np.float32))
    np.testing.assert_array_equal(generic["narrow"], floats.astype(np.float16))


@pytest.mark.parametrize("triple", ["aarch64-unknown-linux-gnu", "arm64-apple-darwin"])
def test_arm_code_calls_no_helper_that_numba_lacks(here, triple):
    assert "llvm.x86" not in here["code"]
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple(triple).create_target_machine(codemodel="small")
    module = binding.parse_assembly(re.sub(r'"target-(cpu|features)"="[^"]*"', "", here["code"]))
    module.triple, module.data_layout = triple, str(machine.target_data)
    called = set(re.findall(r"\tbl\t(\S+)", machine.emit_assembly(module)))
    declared = {"_" * ("apple" in triple) + function.name for function in module.functions}
    assert any("sched_yield" in name for name in called) and called <= declared


if __name__ == "__main__":
    np.savez(sys.argv[1], **results())
