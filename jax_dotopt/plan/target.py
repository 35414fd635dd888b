"""The GPUs that a plan can be made for."""

from dataclasses import dataclass

TARGET_NAMES = (
    "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120", "gfx90a", "gfx942", "gfx950",
)  # fmt: skip


@dataclass(frozen=True)
class Target:
    """A GPU. The defaults describe an H100 SXM."""

    name: str
    cores: int = 132
    shared_bytes: int = 232448  # the most that one block can have
    # How many clusters of 1, 2, ... 8 blocks run at once, at one block a core.
    resident_clusters: tuple[int, ...] = (132, 66, 39, 30, 22, 17, 15, 15)
    mma_rows: int = 64

    @property
    def has_kernels(self) -> bool:
        return self.name == "sm_90"


def named_target(name: str) -> Target:
    """The target for a GPU that need not be attached."""
    if name not in TARGET_NAMES:
        raise ValueError(f"unknown target {name!r}; choose one of {', '.join(TARGET_NAMES)}.")
    return Target(name)
