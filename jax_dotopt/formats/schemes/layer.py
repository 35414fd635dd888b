"""Hands a scheme the tensors of one quantised layer, checked, and notes which it took."""

from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np

from jax_dotopt.formats.base import VALUE_DTYPES, Blocks
from jax_dotopt.formats.settings import Settings
from jax_dotopt.formats.tensors import Checkpoint, Tensor

FP8 = ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz")


@dataclass
class Layer:
    name: str  # in the unquantised checkpoint
    parts: list[Tensor]  # those that showed it to be quantised, which all have to be taken
    checkpoint: Checkpoint
    settings: Settings
    model_dtype: str
    taken: set[str] = field(default_factory=set)

    def sibling(self, name: str) -> str:
        """The full name of another tensor of the layer's module."""
        return self.name.removesuffix("weight") + name

    def has(self, name: str) -> bool:
        return name in self.checkpoint.tensors

    def find(self, name: str) -> Tensor:
        return self.checkpoint.find(name, beside=self.parts[0])

    def take(self, name: str, dtypes: tuple[str, ...], *shapes: tuple[int, ...]) -> np.ndarray:
        """It must have one of `shapes`, if any is given, and is reshaped to the first."""
        tensor = self.find(name)
        if tensor.dtype.name not in dtypes:
            raise tensor.error(f"has dtype {tensor.dtype}, but should have one of {dtypes}.")
        if shapes and tensor.shape not in shapes:
            raise tensor.error(
                f"has shape {tensor.shape}, but the layer's other tensors and"
                f" {self.settings.source} call for {shapes[0]}; check that they belong together."
            )
        self.taken.add(name)
        return tensor.read().reshape(shapes[0] if shapes else tensor.shape)

    def take_codes(self, name: str, dtypes: tuple[str, ...]) -> np.ndarray:
        tensor = self.find(name)
        if len(tensor.shape) < 2 or not tensor.nbytes:
            raise tensor.error(f"has shape {tensor.shape}, but should be a matrix or a stack.")
        return self.take(name, dtypes)

    def take_per_block(
        self, name: str, dtypes: tuple[str, ...], blocks: Blocks, shape: tuple[int, ...]
    ) -> np.ndarray:
        """Axes that a block covers whole may have been dropped."""
        grid = blocks.grid(shape)
        dropped: dict[Any, list[tuple[int, ...]]] = {
            (None, None): [grid[:-1], grid[:-2]],
            (1, None): [grid[:-1]],
        }
        return self.take(name, dtypes, grid, *dropped.get(blocks.size, ()))

    def take_scales(self, name: str, blocks: Blocks, shape: tuple[int, ...]) -> np.ndarray:
        """Floats, or powers of two as biased exponents."""
        dtypes = (*VALUE_DTYPES, "float8_e8m0fnu", "uint8")
        scales = self.take_per_block(name, dtypes, blocks, shape)
        return scales.view(jnp.float8_e8m0fnu) if scales.dtype == np.uint8 else scales

    def take_groups(self, name: str, size: int, count: int) -> np.ndarray:
        """The group of each of `size` places along K."""
        groups = self.take(name, ("int32", "int64"), (size,))
        if groups.min() < 0 or groups.max() >= count:
            raise self.find(name).error(f"names groups outside the {count} that have scales.")
        return groups.astype(np.int32)

    def value_dtype(self, scales: np.ndarray) -> str:
        return scales.dtype.name if scales.dtype.itemsize == 2 else self.model_dtype
