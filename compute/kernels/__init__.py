"""What Numba kernels are built from: compilation, SIMD vectors, float16, atomics, threads and random numbers."""
