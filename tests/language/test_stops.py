from hypothesis import given, settings
from hypothesis import strategies as st

from ulna.language.stops import StopStrings


def test_only_what_may_start_a_stop_string_is_held_back():
    stops = StopStrings(["aab", "\n\n"])
    assert [stops.release(piece) for piece in ("xa", "a", "a", "c\n", "y", "\n", "\nz")] == [
        *("x", "", "a", "aac", "\ny", "", "")
    ]
    assert stops.is_found


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.text("ab", max_size=4), max_size=6), st.lists(st.text("ab", min_size=1, max_size=5), max_size=3))
def test_the_text_does_not_depend_on_its_pieces(pieces, strings):
    text, stops, released = "".join(pieces), StopStrings(strings), ""
    for piece in pieces:
        released += "" if stops.is_found else stops.release(piece)
    starts = (text[:end] for end in range(len(text) + 1))
    cuts = (
        start.removesuffix(each) for start in starts for each in sorted(strings, key=len)[::-1] if start.endswith(each)
    )
    assert released + stops.held == next(cuts, text)
