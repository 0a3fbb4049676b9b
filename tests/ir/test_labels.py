from tests.support.onnx_cases import cases
from ulna.ir.dims import Sizes, Symbol
from ulna.ir.labels import joined, label

N = Symbol("{n}")


@cases(
    {
        "numbers": (label("{}x{}", 3, 4), "3x4", "3x4"),
        "a shape": (label("map{}", (2 * N.dim, 4)), "map[2*{n}, 4]", "map[10, 4]"),
        "nested labels": (joined(" + ", [label("a{}", N.dim), label("b{}", N.dim + 1)]), "a{n} + b{n} + 1", "a5 + b6"),
        "braces in a model's text": (
            label("{} {}", label("{}", "{0.terms} {"), N.dim),
            "{0.terms} { {n}",
            "{0.terms} { 5",
        ),
    }
)
def test_a_label_shows_formulas_or_their_values(row):
    name, with_formulas, with_values = row
    assert (str(name), name.text(Sizes({N: 5}))) == (with_formulas, with_values)
