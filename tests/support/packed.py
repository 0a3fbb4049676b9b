"""Products and tables with weights in blocks, and what they stand for in float64."""

from dataclasses import dataclass

import numpy as np

from tests.support.onnx import Net, floats

DOMAIN = "com.microsoft"


@dataclass(frozen=True)
class Blocks:
    columns: int
    depth: int
    block: int = 32
    bits: int = 4
    zero_points: str | None = None
    """Their form in the file: "packed" or "float"."""
    scale_type: type = np.float32
    """One that holds the scales exactly. The file has them as float32 in any case."""
    seed: int = 0

    @property
    def arrays(self):
        """The codes `[columns, blocks, block]`, and each block's scale and zero point."""
        random, grid = (
            np.random.default_rng([self.columns, self.depth + self.seed]),
            (self.columns, -(-self.depth // self.block)),
        )
        codes = random.integers(0, 2**self.bits, (*grid, self.block), np.uint8)
        zeros = random.integers(0, 2**self.bits, grid) if self.zero_points else np.full(grid, 2 ** (self.bits - 1))
        scales = floats(*grid).astype(self.scale_type).astype(np.float32)
        return codes, scales, zeros + (0.25 if self.zero_points == "float" else 0)

    @property
    def reals(self):
        codes, scales, zeros = self.arrays
        return ((codes - zeros[..., None].astype(float)) * scales[..., None]).reshape(self.columns, -1)[:, : self.depth]

    def operands(self):
        codes, scales, zeros = self.arrays
        given = {None: [], "float": [zeros.astype(np.float32)], "packed": [self._bytes(zeros.astype(np.uint8))]}
        return self._bytes(codes), scales, *given[self.zero_points]

    def product(self, net, x, *, rounds=False):
        sizes = {"K": self.depth, "N": self.columns, "block_size": self.block, "bits": self.bits}
        return net.MatMulNBits(x, *self.operands(), accuracy_level=4 * rounds, domain=DOMAIN, **sizes)

    def lookup(self, net, indices):
        codes, *rest = self.operands()
        table = codes.reshape(self.columns, -1)
        return net.GatherBlockQuantized(table, indices, *rest, block_size=self.block, bits=self.bits, domain=DOMAIN)

    def model(self, *, rounds=False, rows="rows"):
        net = Net()
        return net.build(y=self.product(net, net.input("x", [rows, self.depth]), rounds=rounds))

    def rounded(self, x):
        """What 8 bits in blocks leave of some activations."""
        blocks = np.pad(x, [(0, 0), (0, -self.depth % self.block)]).reshape(
            len(x), -(-self.depth // self.block), self.block
        )
        largest = np.abs(blocks).max(-1, keepdims=True)
        rounded = np.rint(blocks * (127 / largest)) * (largest.astype(float) / 127)
        return rounded.reshape(len(x), blocks.shape[1] * self.block)[:, : self.depth]

    def _bytes(self, numbers):
        count = 8 // self.bits
        padded = np.pad(numbers, [*[(0, 0)] * (numbers.ndim - 1), (0, -numbers.shape[-1] % count)])
        return sum(padded[..., i::count] << (i * self.bits) for i in range(count)).astype(np.uint8)
