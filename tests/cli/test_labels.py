import numpy as np
import pytest

from ulna import InputError, Quantization, TensorInfo
from ulna.cli.labels import rank, read_labels

DESCENDING = np.float32([[3, 2, 1]])


@pytest.fixture
def ranking(tmp_path):
    def ranked(content, *arrays, quantization=None):
        path = tmp_path / "labels.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        results = {f"y{i}": array for i, array in enumerate(arrays)}
        infos = [TensorInfo(name, array.shape, array.dtype, quantization) for name, array in results.items()]
        _, (top,) = rank(infos, results, read_labels(path))
        return top

    return ranked


@pytest.mark.parametrize(
    "content",
    [
        "ant\nbee, wild\ncrêpe",
        "\ufeffant\r\nbee, wild\r\ncrêpe\r\n",
        "ant\rbee, wild\rcrêpe\r",
        "\n ant \n\nbee, wild\t\n\ncrêpe\n\n",
        "0 ant\n1 bee, wild\n2 crêpe",
        "0:ant\n1:bee, wild\n2:crêpe",
        "1. ant\n2. bee, wild\n3. crêpe",
        'id,name\n0,ant\n1,"bee, wild"\n2,crêpe',
        "ant\r\nbee, wild\r\ncrêpe\r\n".encode("utf-16"),
        "\ufeffant\nbee, wild\ncrêpe".encode("utf-16-be"),
        "0\tant\n1\tbee, wild\n2\tcrêpe",
        "0|ant\n1|bee, wild\n2|crêpe",
        "0 = ant\n1 = bee, wild\n2 = crêpe",
        "0 - ant\n1 - bee, wild\n2 - crêpe",
        '"0","ant"\n"1","bee, wild"\n"2","crêpe"',
        "Insects;\n;\nid;name;\n0;ant;\n1;bee, wild;\n;\n2;crêpe;",
        'name,id\ncrêpe,2\nant,0\n"bee, wild",1',
        "0.0,ant\n1.0,bee, wild\n2.0,crêpe",
        "2: crêpe\n0: ant\n1: bee, wild",
        'Label\nant\n"bee, wild"\ncrêpe',
        'ant,"bee, wild",crêpe',
        "ant; bee, wild; crêpe",
        "{0: 'ant',\n 1: 'bee, wild',\n 2: 'crêpe'}",
        "background\nant\nbee, wild\ncrêpe",
        '["ant", "bee, wild", "crêpe"]',
        '{"id2label": {"2": "crêpe", "0": "ant", "1": "bee, wild"}}',
    ],
)
def test_labels_are_read_as_people_save_them(ranking, content):
    assert [each.label for each in ranking(content, DESCENDING)] == ["ant", "bee, wild", "crêpe"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("30 km/h\n50 km/h\n70 km/h", ["30 km/h", "50 km/h", "70 km/h"]),
        ("1 cent\n2 cent\n1 euro", ["1 cent", "2 cent", "1 euro"]),
        ('["3 stars", "2 stars", "1 star"]', ["3 stars", "2 stars", "1 star"]),
        ("4:3\n16:9\n1:1", ["4:3", "16:9", "1:1"]),
        ("Grade: 1\nGrade: 2\nGrade: 3", ["Grade: 1", "Grade: 2", "Grade: 3"]),
        ("name\ndate\nplace", ["name", "date", "place"]),
        ("0: a\n1: ,\n2: ;", ["a", ",", ";"]),
        ("<unk>\n<s>\n</s>", ["<unk>", "<s>", "</s>"]),
        ("0\n1\n2", ["0", "1", "2"]),
        ("[PAD]\na\nb", ["[PAD]", "a", "b"]),
        ("0 ant\n2 cat", ["ant", "", "cat"]),
        ("ant\n\ncat", ["ant", "", "cat"]),
    ],
)
def test_labels_keep_their_text_and_their_places(ranking, content, expected):
    assert [each.label for each in ranking(content, DESCENDING)] == expected


@pytest.mark.parametrize(
    ("content", "scores", "cause"),
    [
        ("a\nb", DESCENDING, "has 2 labels, but output 'y0' has 3 classes; if class 0 is the background"),
        ("a\nb\nc\nd", DESCENDING, "has 4 labels.*if 'a' is a heading"),
        ("3 stars\n2 stars\n1 star", DESCENDING, "out of order"),
        ("0 a\n1 b\n1 c\n2 d", DESCENDING, "two labels for class 1"),
        ("[]", DESCENDING, "no labels"),
        pytest.param("[" * 100_000, DESCENDING, "has 1 labels", id="nested"),
        ("0 a\n1 b\n5 c", DESCENDING, "numbers its labels up to 5"),
        ("\n\n", DESCENDING, "no labels"),
        ("a\nb\ncrêpe".encode("cp1252"), DESCENDING, "not UTF-8"),
        ("[1, 2, 3]", DESCENDING, "is JSON"),
        ("a\nb\nc", np.zeros((1, 4, 3)), "one score for each class"),
    ],
)
def test_labels_that_do_not_fit_are_refused(ranking, content, scores, cause):
    with pytest.raises(InputError, match=cause):
        ranking(content, scores)


def test_the_top_five_are_dequantized_and_ties_keep_their_order(ranking):
    top = ranking("\n".join("abcdef"), np.uint8([[0, 255, 10, 10, 9, 12]]), quantization=Quantization(0.5, 10))
    assert [(each.index, each.score) for each in top] == [(1, 122.5), (5, 1), (2, 0), (3, 0), (4, -0.5)]


def test_nan_ranks_last(ranking):
    assert [each.label for each in ranking("a\nb\nc", np.float32([np.nan, 1, 2]))] == ["c", "b", "a"]


def test_the_output_with_a_score_for_each_label_is_ranked(ranking):
    assert ranking("a\nb\nc", np.zeros((1, 8)), np.float32([1, 5, 2]).reshape(1, 3, 1, 1))[0].label == "b"
