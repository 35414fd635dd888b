"""Plans for the warp-level kernel, ffi/kernels/warp/dot.cuh."""
