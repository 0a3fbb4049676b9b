"""Teams of work-items, for a kernel that must combine something over several neighbouring vectors of a row."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ulna.backends.gpu_acc.codegen.source import Index, KernelBuilder, all_of
from ulna.backends.gpu_acc.opencl.launches import PLAIN_GROUP, fitted_group, power_of_two
from ulna.ir import dims
from ulna.ir.dims import Dim


class Team:
    """Begins a kernel over `rows` of `vectors`, in which each team takes at most `span` vectors of one `row`.

    With local memory, a team has a work-item for each vector, and lies within a group. All must reach the barriers, so
    spare ones repeat the work of others. Without it, a team is one work-item that takes its vectors in turn.
    """

    def __init__(self, code: KernelBuilder, rows: Dim, vectors: int, span: int) -> None:
        self._code, self._vectors = code, vectors
        span, (group, _) = power_of_two(min(span, vectors)), fitted_group(PLAIN_GROUP, 1, code.limits)
        self._members = min(span, group) if code.limits.has_local_memory else 1
        self._rounds = span // self._members
        self._padded = -(-vectors // span) * span
        in_row = self._padded // self._rounds
        items = dims.round_up(rows * in_row, group if self._members > 1 else 1)
        item, _ = code.begin(items, 1, group, is_exact=True)
        row, self._first = code.named(item // in_row), code.named(item % in_row * self._rounds)
        self._has_row = f"{row} < {code.size(rows)}" if items != rows * in_row else ""
        self.row = code.below(row, rows)

    @contextlib.contextmanager
    def own_vectors(self) -> Iterator[tuple[Index, str]]:
        """Loops over this work-item's vectors, giving each with the condition on which its results may be stored."""
        with self._code.loop(0, self._rounds, unroll=1) as round_:
            vector = self._first + round_
            is_real = f"{vector} < {self._vectors}" if self._padded != self._vectors else ""
            yield self._code.named(vector % self._vectors if is_real else vector), all_of(self._has_row, is_real)

    def gathered(self, word: str) -> list[str]:
        """Gives every member's value of a `uint`."""
        if self._members == 1:
            return [word]
        code = self._code
        shared, local_id = code.shared("uint"), code.local_id(0)
        code.do(f"{shared}[{local_id}] = {word};")
        code.barrier()
        first = code.named(local_id // self._members * self._members)
        return [f"{shared}[{first + member}]" for member in range(self._members)]
