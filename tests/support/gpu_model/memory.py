"""The buffers of a call, and what has happened to each of their bytes."""

import numpy as np

from jax_dotopt.codegen.dot import BUFFER_ALIGNMENT
from support.gpu_model.errors import ModelError

POISON = 0xFF  # NaN in every float type that has one

# The bits of a byte's history, as in runtime/global_memory.cc.
READ_BY_TMA, LOADED, WRITTEN = 1, 2, 4
_EVER, _THIS_LAUNCH, _TO_PREVIOUS_LAUNCH = 7, 24, 2

_GAP = 2**20  # so that an access outside one buffer does not land in another
_PAGE = 4096


class Memory:
    def __init__(self, operands, result_bytes):
        sizes = [*(operand.size for operand in operands), *result_bytes]
        arena = np.zeros(sum(2 * size + _GAP + _PAGE for size in sizes), np.uint8)
        self.buffers, start = [], 0
        for size in sizes:
            # No better aligned than XLA promises.
            start += (BUFFER_ALIGNMENT - arena.ctypes.data - start) % _PAGE
            self.buffers.append(arena[start:][:size])
            start += 2 * size + _GAP
        self._starts = [buffer.ctypes.data for buffer in self.buffers]
        self.results = self.buffers[len(operands) :]
        for buffer, operand in zip(self.buffers, operands, strict=False):
            buffer[:] = operand
        for buffer in self.results:
            buffer[:] = POISON
        self._histories = [np.zeros(size, np.uint8) for size in sizes]
        self._writers = []

    def pointer(self, address, reach=0):
        """`reach` bytes from there must be inside the buffer."""
        if not 0 <= address.buffer < len(self.buffers):
            raise ModelError(f"{address} is in none of the {len(self.buffers)} buffers")
        size = self.buffers[address.buffer].size
        if not 0 <= address.offset <= size - reach:
            raise ModelError(f"{reach} bytes from {address} are outside the buffer's {size}")
        return self._starts[address.buffer] + address.offset

    def fill(self, memset):
        self.pointer(memset.address, memset.size)
        self._begin_step()
        span = slice(memset.address.offset, memset.address.offset + memset.size)
        self.buffers[memset.address.buffer][span] = memset.value
        self._histories[memset.address.buffer][span] |= WRITTEN

    def table_for_launch(self):
        """The runtime's array of Buffers."""
        self._begin_step()
        self._writers = [np.zeros(result.size, np.uint32) for result in self.results]
        writers = [0] * (len(self.buffers) - len(self.results))
        writers += [each.ctypes.data for each in self._writers]
        rows = zip(self._starts, self._histories, writers, strict=True)
        table = [(start, history.size, history.ctypes.data, each) for start, history, each in rows]
        return np.array(table, np.uint64)

    def masks(self, bit):
        return [(history & bit).astype(bool) for history in self._histories]

    def _begin_step(self):
        for history in self._histories:
            history[:] = history & _EVER | (history & _THIS_LAUNCH) << _TO_PREVIOUS_LAUNCH
