import attrs
import pytest

from harness.records.classes import define, frozen


def defined_with(decorator):
    @decorator
    class Point:
        x: int
        name: str = attrs.field(default="a", eq=str.lower)
        key: str = attrs.field(default="secret", eq=False, repr=False)

    @decorator(kw_only=True)
    class Deep(Point):
        z: int = 0

    class Plain(Point):
        pass

    return Point, Deep, Plain


QUESTIONS = {
    "equal": lambda point, deep, plain: [point(1) == point(1, "A", "other"), point(1) == point(2)],
    "unequal": lambda point, deep, plain: [deep(1) != deep(1, z=1), deep(1) != point(1), point(1) != 1],
    "hash": lambda point, deep, plain: len({plain(1), plain(1, "A"), point(1), deep(1), deep(1, z=1)}),
    "repr": lambda point, deep, plain: [repr(plain(1)), repr(deep(1)), repr(point(1))],
}


@pytest.mark.parametrize("first", QUESTIONS)
def test_a_class_behaves_as_one_of_attrs_whichever_method_is_used_first(first):
    ours, theirs = defined_with(frozen), defined_with(attrs.frozen)
    for question in (QUESTIONS[first], *QUESTIONS.values()):
        assert question(*ours) == question(*theirs)


@pytest.mark.parametrize("first", ["equal", "repr"])
def test_a_class_that_can_change_is_compared_and_never_hashed(first):
    ours, theirs = defined_with(define), defined_with(attrs.define)
    for question in (first, "equal", "unequal", "repr"):
        with pytest.raises(TypeError, match="unhashable"):
            hash(ours[0](1))
        assert QUESTIONS[question](*ours) == QUESTIONS[question](*theirs)


def test_a_class_keeps_a_method_of_its_own():
    @frozen
    class Key:
        text: str

        def __repr__(self):
            return "Key(...)"

    assert Key("a") == Key("a")
    assert repr(Key("a")) == "Key(...)"
