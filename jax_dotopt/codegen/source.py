"""The code generator's product."""

from dataclasses import dataclass


@dataclass(frozen=True)
class KernelSource:
    name: str  # the extern "C" entry point
    text: str  # may include the headers of ffi/kernels, by their path below that folder
    architecture: str  # as the compiler spells it, such as "sm_90a"


def definitions(target_name: str) -> list[str]:
    """The lines that choose a GPU's instructions, in ffi/kernels/types.cuh."""
    if target_name.startswith("gfx"):
        return [f"#define DOTOPT_GFX 0x{target_name.removeprefix('gfx')}"]
    return [f"#define DOTOPT_SM {target_name.removeprefix('sm_')}"]
