"""What became of each dot of a program."""

from dataclasses import dataclass, field, replace

from jax.extend import source_info_util
from tabulate import tabulate

from jax_dotopt.codegen.dot import generate_siblings
from jax_dotopt.codegen.source import KernelSource
from jax_dotopt.plan.siblings import Siblings


@dataclass(frozen=True)
class DotReport:
    source_info: source_info_util.SourceInfo = field(repr=False, compare=False)
    operands: str
    reason: str  # for the choice of sides if it is fused, else for leaving it with XLA
    swapped: bool = False
    sources: tuple[KernelSource, ...] = field(default=(), repr=False)  # the dot's kernel first
    result_order: str | None = None  # of an MFMA: "row-major" or "column-major"

    def among(self, siblings: Siblings) -> "DotReport":
        reason = f"{self.reason}; {len(siblings.members)} dots on one activation share the launch"
        return replace(self, reason=reason, sources=(generate_siblings(siblings),))

    @property
    def source(self) -> str:
        """As "file:line". It is slow to find, so only a report that is read pays for it."""
        file, _, position = (
            source_info_util.summarize(self.source_info).split(" (")[0].partition(":")
        )
        return f"{file}:{position.partition(':')[0]}" if file else "unknown:0"

    @property
    def code(self) -> KernelSource | None:
        return self.sources[0] if self.sources else None

    @property
    def fused(self) -> bool:
        return self.code is not None

    @property
    def kernel(self) -> str | None:
        return self.code.name if self.code else None


@dataclass(frozen=True)
class Report:
    target: str
    dots: tuple[DotReport, ...]

    def __str__(self) -> str:
        fused = sum(dot.fused for dot in self.dots)
        title = f"jax_dotopt: {fused} of {len(self.dots)} dots fused for {self.target}"
        rows = [
            (d.source, d.operands, d.kernel or "XLA", "yes" if d.swapped else "no", d.reason)
            for d in self.dots
        ]
        headers = ("source", "operands", "kernel", "swapped", "reason")
        return f"{title}\n{tabulate(rows, headers)}" if rows else title
