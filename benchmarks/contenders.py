"""Everything that can be timed, by name."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.entry import Entry, UnsupportedError, import_peer
from benchmarks.flagged import flag_off, flag_on
from benchmarks.floor import plain_read
from benchmarks.suites import Case
from jax_dotopt.cli.programs import Format, Layer, Order

Build = Callable[[Layer, int], Entry]


@dataclass(frozen=True)
class Contender:
    label: str
    load: Callable[[], Build]  # imports what is needed, on the main thread
    order: Order = Order.KN
    format: Format | None = None  # replaces the row's
    baselines: tuple[str, ...] = ()  # its speed-up is over the first of these that the row has

    def layer(self, case: Case) -> Layer:
        return dataclasses.replace(case.layer(self.order), format=self.format or case.format)


def _fused(order: Order, without: str | None = None) -> Contender:
    if without is None:
        stock = (f"stock-{order}", "stock-kn")
        return Contender(f"dotopt {order.label}", lambda: flag_on, order, baselines=stock)
    # The cost model might hand the crippled kernel's dot to XLA, which would measure nothing.
    build = functools.partial(flag_on, force=True, **{without: False})
    label = f"{order.label}, no {without}"
    return Contender(label, lambda: build, order, baselines=(f"dotopt-{order}",))


def _warp_level(order: Order) -> Contender:
    build = functools.partial(flag_on, plans_for="sm_80")
    return Contender(f"sm_80 {order.label}", lambda: build, order, baselines=("stock-kn",))


def _peer(label: str, project: str, module: str, function: str) -> Contender:
    def load() -> Build:
        build = getattr(import_peer(module, project), function)

        def build_int4(layer: Layer, m: int) -> Entry:
            if layer.format is not Format.INT4:
                raise UnsupportedError("timed for int4 only")
            return build(layer, m)

        return build_int4

    return Contender(label, load)


CONTENDERS = {
    **{f"dotopt-{order}": _fused(order) for order in Order},
    **{
        f"dotopt-{order}-no-{feature}": _fused(order, feature)
        for feature in ("swap", "swizzle")
        for order in Order
    },
    **{f"sm80-{order}": _warp_level(order) for order in Order},
    **{f"stock-{o}": Contender(f"stock JAX {o.label}", lambda: flag_off, o) for o in Order},
    "bf16": Contender("stock JAX, bf16 weights", lambda: flag_off, format=Format.BF16),
    "floor": Contender("floor", lambda: plain_read),
    "humming": _peer("Humming", "humming", "humming", "humming"),
    "tokamax": _peer("tokamax", "tokamax", "tokamax", "tokamax"),
    "torch-int4": _peer("PyTorch int4", "torch", "pytorch", "torch_int4"),
    "marlin": _peer("Marlin", "vllm", "vllm", "marlin"),
    "machete": _peer("Machete", "vllm", "vllm", "machete"),
}
