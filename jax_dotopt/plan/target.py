"""The GPUs that a plan can be made for."""

from dataclasses import dataclass

from jax_dotopt.ir.dtypes import E4M3, E4M3FNUZ, E5M2, E5M2FNUZ, I8, U8, DType


@dataclass(frozen=True)
class Kind:
    """An architecture, with the nominal figures of one GPU that has it."""

    cores: int
    shared_bytes: int  # the most that one block can have
    cycles: float  # in a microsecond
    dram_bytes: float  # in a microsecond
    core_products: int  # of 16-bit values in a cycle, by the warp-level instruction used here
    byte_types: tuple[DType, ...]  # the 8-bit ones that the tensor cores take
    banks: int = 32  # of shared memory, each four bytes wide
    rounding_instructions: int = 0  # for a pair of bf16, if no one instruction does it


_NVIDIA_BYTES = (I8, U8, E4M3, E5M2)
_KINDS = {
    "sm_80": Kind(108, 166912, 1410, 2.04e6, 1024, (I8, U8)),  # A100
    "sm_86": Kind(84, 101376, 1740, 0.70e6, 512, (I8, U8)),  # A40
    "sm_89": Kind(142, 101376, 2520, 0.86e6, 512, _NVIDIA_BYTES),  # L40S
    "sm_90": Kind(132, 232448, 1750, 3.35e6, 1280, _NVIDIA_BYTES),  # H100 SXM
    "sm_100": Kind(148, 232448, 1900, 8.0e6, 1024, _NVIDIA_BYTES),  # B200
    "sm_120": Kind(188, 101376, 2600, 1.79e6, 512, _NVIDIA_BYTES),  # RTX PRO 6000
    "gfx90a": Kind(110, 65536, 1700, 1.64e6, 512, (I8,), 32, 8),  # half of an MI250X
    "gfx942": Kind(304, 65536, 2100, 5.3e6, 1024, (I8, E4M3FNUZ, E5M2FNUZ), 32, 8),  # MI300X
    "gfx950": Kind(256, 163840, 2400, 8.0e6, 1024, (I8, E4M3, E5M2), 64),  # MI355X
}
TARGET_NAMES = tuple(_KINDS)
HOPPER = _KINDS["sm_90"]


@dataclass(frozen=True)
class Target:
    """A GPU. The defaults describe an H100 SXM."""

    name: str
    cores: int = HOPPER.cores
    shared_bytes: int = HOPPER.shared_bytes
    # How many clusters of 1, 2, ... 8 blocks run at once, at one block a core.
    resident_clusters: tuple[int, ...] = (132, 66, 39, 30, 22, 17, 15, 15)
    mma_rows: int = 64
    runs_on: str | None = None  # another GPU that stands in for this one
    takes_warp_kernel: bool = False  # although it is a Hopper GPU

    @property
    def has_kernels(self) -> bool:
        return self.name in _KINDS

    @property
    def is_hopper(self) -> bool:
        """Whether the plan is for the Hopper kernel."""
        return self.name == "sm_90" and not self.takes_warp_kernel

    @property
    def is_proven(self) -> bool:
        """Whether the project's tests have run on a GPU of this kind."""
        return self.name == "sm_90"

    @property
    def is_amd(self) -> bool:
        return self.name.startswith("gfx")

    @property
    def warp_lanes(self) -> int:
        return 64 if self.is_amd else 32

    @property
    def kind(self) -> Kind:
        return _KINDS[self.name]

    @property
    def hardware(self) -> str:
        """The name of the GPU that the kernel will run on."""
        return self.runs_on or self.name

    @property
    def rates(self) -> Kind:
        return _KINDS[self.hardware]

    @property
    def architecture(self) -> str:
        """As the compiler spells it."""
        return "sm_90a" if self.is_hopper else self.hardware

    def standing_in_for(self, name: str | None) -> "Target":
        if name is None or name == self.name:
            return self
        shared_bytes = min(self.shared_bytes, named_target(name).shared_bytes)
        return Target(name, self.cores, shared_bytes, (self.cores,), runs_on=self.name)


def named_target(name: str) -> Target:
    """The target for a GPU that need not be attached."""
    if name not in _KINDS:
        raise ValueError(f"unknown target {name!r}; choose one of {', '.join(TARGET_NAMES)}.")
    kind = _KINDS[name]
    if kind is HOPPER:
        return Target(name)
    return Target(name, kind.cores, kind.shared_bytes, (kind.cores,))
