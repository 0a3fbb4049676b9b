"""A record must behave as the frozen dataclass with the same fields does."""

import copy
import dataclasses
import math
import pickle

import pytest

from ulna.records import record


@record
class Stored:
    count: int


@pytest.fixture(params=[record, dataclasses.dataclass(frozen=True)], ids=["record", "dataclass"])
def kinds(request):
    @request.param
    class Base:
        size: float

    @request.param
    class Derived(Base):
        links: tuple = dataclasses.field(kw_only=True)
        name: str = "x"
        notes: list = dataclasses.field(default_factory=list, compare=False, repr=False)

    return Base, Derived


def test_fields_take_arguments_defaults_and_factories(kinds):
    _, derived = kinds
    first, second = derived(1, links=()), derived(size=2, name="y", links=(3,))
    assert vars(first) == {"size": 1, "links": (), "name": "x", "notes": []}
    assert dataclasses.astuple(dataclasses.replace(second, size=4)) == (4, (3,), "y", [])
    assert first.notes is not second.notes
    assert repr(second).endswith("Derived(size=2, links=(3,), name='y')")
    assert derived.__match_args__ == ("size", "name", "notes")


@pytest.mark.parametrize("arguments", [(), (1,), (1, "x", [], ())])
def test_wrong_arguments_are_refused_by_the_name_of_the_class(kinds, arguments):
    with pytest.raises(TypeError, match=r"Derived\.__init__"):
        kinds[1](*arguments)


def test_equality_is_by_class_and_compared_fields(kinds):
    base, derived = kinds
    assert derived(1, links=(), notes=[1]) == derived(1, links=()) != derived(1, links=(2,))
    assert base(1) == base(1) != derived(1, links=())
    assert (hash(base(math.pi)), hash(derived(1, links=()))) == (hash((math.pi,)), hash((1, (), "x")))


def test_no_field_can_change(kinds):
    with pytest.raises(dataclasses.FrozenInstanceError):
        kinds[0](1).size = 2


def test_without_eq_only_the_same_object_is_equal():
    @record(eq=False)
    class Unique:
        def __repr__(self):
            return "its own"

    assert len({Unique(), Unique()}) == 2
    assert repr(Unique()) == "its own"


def test_a_record_can_be_copied_and_pickled():
    assert copy.copy(Stored(3)) == pickle.loads(pickle.dumps(Stored(3))) == Stored(3)
