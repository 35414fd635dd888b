"""What a compiler gives back, and how it fails."""

import base64
import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self


class CompileError(RuntimeError):
    """The compiler refused a kernel."""


class CompilerUnavailableError(RuntimeError):
    """There is no compiler to ask."""


@dataclass(frozen=True)
class CodeObject:
    """One compiled kernel."""

    name: str  # the entry point
    image: bytes = field(repr=False)
    log: str = field(repr=False)  # with the assembler's report of registers and spills
    parameter_bytes: tuple[int, ...]  # the size of each of the entry point's parameters

    @cached_property
    def key(self) -> str:
        """A hash of the image."""
        return hashlib.sha256(self.image).hexdigest()[:32]

    def to_bytes(self) -> bytes:
        image = base64.b64encode(self.image).decode()
        return json.dumps([self.name, image, self.log, self.parameter_bytes]).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        name, image, log, parameter_bytes = json.loads(data)
        return cls(name, base64.b64decode(image), log, tuple(parameter_bytes))
