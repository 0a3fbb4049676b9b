"""Dots of unsigned codes by signed bytes, as each instruction set does them best. All give the same integers.

A *step* takes four codes from each column's word, one from each byte, and four activations. Without a dot of bytes, the
sums stay in 16 bits for eight steps. Only codes of 4 bits leave room for that, so those of 8 are taken as two *planes*.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

from ulna.backends.cpu_acc.codegen.frame import Frame
from ulna.backends.cpu_acc.target import dots
from ulna.backends.cpu_acc.target.isa import Isa
from ulna.native.ir_builder import Value

_PAIR_SUMS = {8: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.avx512.pmaddw.d.512"}


class CodeDot:
    def __init__(self, code: Frame, bits: int) -> None:
        self._code, self._lanes, self._byte_dot = code, code.isa.lanes, code.isa.byte_dot
        self._has_pairs = "avx2" in code.isa.features
        # Arm's dot takes signed bytes alone.
        is_direct = self._byte_dot is not None and not code.isa.is_neon
        self._bits = bits if is_direct else min(bits, 4)
        self.planes, self.fields = bits // self._bits, 8 // self._bits
        """`fields` is how many steps' weights a word gives, counting each plane."""

    @staticmethod
    def tile_rows(isa: Isa) -> int:
        """Return how many rows' sums the registers hold."""
        if isa.is_neon:
            return 4 if isa.byte_dot else 2
        return 1 if not isa.features else 4 if isa.registers == 16 else 8

    def field(self, word: Value, number: int) -> Value:
        """Pick one code from each byte."""
        code, bits = self._code, self._bits
        if self._code.isa.is_neon:  # it can shift bytes, which spares the last field its mask
            shifted = code.binary("lshr", self._bytes(word), code.constant(number * bits, "i8"))
            masked = code.binary("and", shifted, code.constant(2**bits - 1, "i8"))
            return code.convert("bitcast", masked, "i32", self._lanes)
        shifted = code.binary("lshr", word, code.constant(number * bits, "i32"))
        return code.binary("and", shifted, code.constant((2**bits - 1) * 0x01010101, "i32"))

    def sums(
        self,
        rows: Sequence[Value],
        steps: int,
        weights: Callable[[int], list[Value]],
        addend: Callable[[int, int], Value],
        vectors: int,
    ) -> Iterator[Value]:
        """Yield for each row and vector its `addend`, plus the dots of at most eight steps, as int32."""
        code, places = self._code, [(r, v) for r in range(len(rows)) for v in range(vectors)]
        is_wide = self._byte_dot is not None
        planes = []
        for plane in range(self.planes):
            sums: list[Value | None] = [addend(*each) if is_wide and not plane else None for each in places]
            for step, words in enumerate(self._activations(rows, steps)):
                codes = weights(step * self.planes + plane)
                for r, word in enumerate(words):
                    for i, each in enumerate(codes, r * vectors):
                        sums[i] = self._step(sums[i], each, word)
            planes.append(sums)
        for place, *parts in zip(places, *planes, strict=True):
            terms = [self._widened(part, 16**plane) for plane, part in enumerate(parts)]
            yield functools.reduce(
                functools.partial(code.binary, "add"), terms if is_wide else [*terms, addend(*place)]
            )

    def _activations(self, rows: Sequence[Value], steps: int) -> Iterator[Iterator[Value]]:
        """Yield each step's word of each row, in every lane."""
        code, lanes = self._code, self._lanes
        for first in range(0, steps, 4):
            if code.isa.is_neon:
                held = [code.load(row, "i32", first, 4) for row in rows]
                yield from ((code.shuffle(each, [step] * lanes) for each in held) for step in range(4))
            else:
                steps_ = range(first, first + 4)
                yield from ((code.splat(code.load(row, "i32", step), lanes) for row in rows) for step in steps_)

    def _bytes(self, words: Value) -> Value:
        return self._code.convert("bitcast", words, "i8", 4 * self._lanes)

    def _step(self, total: Value | None, codes: Value, word: Value) -> Value:
        code, lanes = self._code, self._lanes
        if self._byte_dot:
            return dots.dot(code, self._byte_dot, total or code.constant(0, "i32", lanes), codes, word)
        if not self._has_pairs:
            products = code.binary("mul", *(code.convert("sext", self._bytes(each), "i16") for each in (codes, word)))
            return code.binary("add", total, products) if total else products
        # As assembly, for the reason that `dots.dot` gives.
        if total is None:
            text = 'asm sideeffect "vpmaddubsw $2, $1, $0", "=v,v,v"'
            return code.emit("i32", lanes, f"call {codes.type} {text}({codes}, {word}) nounwind")
        both = f"{{{total.type}, {total.type}}}"
        text = 'asm sideeffect "vpmaddubsw $3, $2, $1; vpaddw $1, $0, $0", "=v,=v,v,v,0"'
        pair = code.emit(both, 1, f"call {both} {text}({codes}, {word}, {total}) nounwind")
        return code.emit("i32", lanes, f"extractvalue {pair}, 0")

    def _widened(self, total: Value, factor: int) -> Value:
        """Add up each column's sums as int32, times a factor."""
        code, lanes = self._code, self._lanes
        if not self._byte_dot and self._has_pairs:
            halves = code.convert("bitcast", total, "i16", 2 * lanes)
            return code.call(_PAIR_SUMS[lanes], "i32", lanes, halves, code.constant(factor, "i16", 2 * lanes))
        total = code.convert("sext", total, "i32")
        while total.lanes > lanes:
            total = code.binary("add", *(code.shuffle(total, range(first, total.lanes, 2)) for first in (0, 1)))
        return code.binary("mul", total, code.constant(factor, "i32"))
