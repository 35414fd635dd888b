"""The code generator's product."""

from dataclasses import dataclass


@dataclass(frozen=True)
class KernelSource:
    name: str  # the extern "C" entry point
    text: str  # may include the headers of ffi/kernels, by their path below that folder
    architecture: str  # as the compiler spells it, such as "sm_90a"
