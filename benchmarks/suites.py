"""What is measured, and what it has to show."""

from dataclasses import dataclass

from jax_dotopt.cli.programs import Format, Layer, Order

FUSED = ("dotopt-kn", "dotopt-nk")
WARP_LEVEL = ("sm80-kn", "sm80-nk")
PEERS = ("humming", "tokamax", "torch-int4", "marlin", "machete")


@dataclass(frozen=True)
class Goal:
    """What each storage order must achieve, besides being fused with no weight-sized temporary."""

    microseconds: float | None = None
    no_slower_than: tuple[str, ...] = ()  # contenders of the same run
    order_gap: float | None = None  # the slower order over the faster, less one
    subjects: tuple[str, ...] = FUSED


@dataclass(frozen=True)
class Case:
    """One row of a table. Its contenders are timed in the same interleaved rounds."""

    format: Format
    k: int
    n: int
    m: int
    contenders: tuple[str, ...]
    goal: Goal | None = None

    def layer(self, order: Order = Order.KN) -> Layer:
        return Layer(self.format, self.k, self.n, order)

    def __str__(self) -> str:
        return f"{self.format} {self.k} × {self.n}, M={self.m}"


def _headline() -> list[Case]:
    ours = (*FUSED, "stock-kn", "floor")

    def int4(k: int, n: int, m: int, limit: float | None, *rivals: str) -> Case:
        goal = Goal(limit, rivals, order_gap=0.1)
        return Case(Format.INT4, k, n, m, (*ours, "bf16", *PEERS), goal)

    return [
        int4(8192, 28672, 1, 47, "humming"),
        int4(8192, 28672, 16, 47, "humming"),
        int4(8192, 28672, 64, 64),
        int4(8192, 28672, 128, 92),
        int4(8192, 28672, 4096, None, "stock-kn"),
        int4(4096, 4096, 1, 10),
        int4(4096, 4096, 16, 10),
        Case(Format.INT8, 8192, 28672, 16, (*ours, "bf16"), Goal(85)),
        Case(Format.BF16, 8192, 28672, 16, ours, Goal(160)),
    ]


def _ablation() -> list[Case]:
    def without(m: int, *features: str) -> Case:
        variants = (f"{name}-no-{feature}" for feature in features for name in FUSED)
        return Case(Format.INT4, 8192, 28672, m, (*FUSED, *variants))

    return [without(1, "swap"), without(16, "swap", "swizzle"), without(128, "swap", "swizzle")]


def _sweep() -> list[Case]:
    """Rows that the cost model was not fitted on."""
    weights = [
        (Format.INT4, Order.KN, 4096, 14336, (3, 200)),
        (Format.INT4, Order.NK, 14336, 4096, (24, 1000)),
        (Format.INT4, Order.KN, 4096, 1024, (7, 333)),
        (Format.INT4, Order.NK, 3584, 18944, (1, 77)),
        (Format.INT4, Order.KN, 11008, 4000, (33,)),
        (Format.INT8, Order.NK, 5120, 13824, (5, 2000)),
        (Format.FP8, Order.KN, 7168, 2048, (48, 600)),
        (Format.BF16, Order.NK, 4096, 6144, (9, 1500)),
    ]
    return [
        Case(weight_format, k, n, m, (f"dotopt-{order}", f"stock-{order}"))
        for weight_format, order, k, n, row_counts in weights
        for m in row_counts
    ]


def _warp_level() -> list[Case]:
    """Ampere's plans, on this GPU. The limits are Marlin's times on an H100, from another run."""
    contenders = (*WARP_LEVEL, "dotopt-kn", "stock-kn", "floor", "marlin")
    limited = [
        Case(Format.INT4, 8192, 28672, m, contenders, Goal(limit, subjects=WARP_LEVEL))
        for m, limit in ((1, 61.0), (16, 55.3), (32, 62.3))
    ]
    unfitted = [
        (Format.INT4, 8192, 28672, 27),
        (Format.INT4, 3584, 18944, 1),
        (Format.INT4, 11008, 4096, 7),
        (Format.INT4, 2560, 1024, 13),
        (Format.INT8, 5120, 13824, 40),
        (Format.FP8, 7168, 2048, 5),
    ]
    return [*limited, *(Case(*row, contenders) for row in unfitted)]


SUITES = {
    "headline": _headline(),
    "ablation": _ablation(),
    "sweep": _sweep(),
    "warp": _warp_level(),
}
