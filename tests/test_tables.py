from ulna.tables import table


def test_a_very_long_cell_pads_no_other_row():
    long = "n" * 10_000
    assert table([["a", "1"], [long, "2"], ["bb", "3"]], "<>").splitlines() == ["a   1", f"{long}  2", "bb  3"]
