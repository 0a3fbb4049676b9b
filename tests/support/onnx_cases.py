"""Tables of one-node ONNX models, for the tests of the lowerings."""

from dataclasses import dataclass

import pytest

from tests.support.onnx import assert_agrees, feeds_for, one_node


@dataclass(frozen=True)
class Case:
    model: bytes
    feeds: dict

    def assert_agrees(self, target):
        """Twice, since a kernel that spoils its own state is right only the first time."""
        assert_agrees(target, self.model, self.feeds, self.feeds)


def case(op, *operands, **options):
    """Takes what `one_node` takes."""
    return Case(one_node(op, *operands, **options), feeds_for(*operands))


def cases(table):
    """Runs a test with each `row` of a table, under the row's name."""
    return pytest.mark.parametrize("row", table.values(), ids=table.keys())
