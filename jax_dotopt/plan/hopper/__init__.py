"""Plans for the Hopper kernel, ffi/kernels/hopper/dot.cuh."""
