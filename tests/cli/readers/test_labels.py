import numpy as np
import pytest

from ulna import InputError, Quantization, TensorInfo
from ulna.cli.readers.labels import rank, read_labels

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
        '0, ant \n1," bee, wild "\n2, crêpe ',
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
    "content",
    [
        '0,ant,checked\n1,"bee, wild",checked\n2,crêpe,checked',
        "0,ant,checked\n1,bee, wild,checked\n2,crêpe,unsure",
        "0;ant;checked\n1;bee, wild;checked\n2;crêpe;checked\n",
        "0; ant; checked\n1; bee, wild; checked\n2; crêpe; checked",
        '0, ant, checked\n1, "bee, wild", checked\n2, crêpe, checked',
        "0\tant\n1\tbee, wild\tchecked\n2\tcrêpe",
        "0|ant|12|2024-01-02\n1|bee, wild|7|2024-01-03\n2|crêpe|90|2024-01-04",
        '"0","ant",""\r\n"1","bee, wild",""\r\n"2","crêpe",""\r\n',
        '0,ant,\n1,"bee, wild","seen twice,\nat dusk"\n2,crêpe,',
        '0,ant,a;b\n1,"bee, wild",a;b\n2,crêpe,a;b',
        '1,ant,ok\n2,"bee, wild",ok\n3,crêpe,ok',
        "0,n02219486,ant\n1,n02206856,bee, wild\n2,n07641138,crêpe",
        "0,noun,ant\n1,noun,bee, wild\n2,noun,crêpe",
        'crêpe,2,ok\nant,0,ok\n"bee, wild",1,ok',
        'ant,checked\n"bee, wild",checked\ncrêpe,checked',
        "0: ant\tchecked\n1: bee, wild\tchecked\n2: crêpe\tchecked",
        'index,mid,display_name\n0,/m/01,ant\n1,/m/02,"bee, wild"\n2,/t/03,crêpe',
        'id,note,Class Name\n0,small,ant\n1,rare,"bee, wild"\n2,flat,crêpe',
        'id,name,note\n0,ant\n1,"bee, wild",rare\n2,crêpe',
        ',id,name\n0,2,crêpe\n1,0,ant\n2,1,"bee, wild"',
        "Insects;;\n;;\nNr;Art;Status\n0;ant;ok\n1;bee, wild;ok\n;;\n2;crêpe;ok",
        'note, label\nsmall, ant\nrare, "bee, wild"\nflat, crêpe',
        "| id | name | note |\n|--|--|--|\n| 0 | ant | small |\n| 1 | bee, wild | rare |\n| 2 | crêpe | flat |",
    ],
)
def test_other_columns_are_no_part_of_the_labels(ranking, content):
    assert [each.label for each in ranking(content, DESCENDING)] == ["ant", "bee, wild", "crêpe"]


@pytest.mark.parametrize("line", ["{1}", '"{1}"', "{0},{1}", '{0},"{1}"', "{0}: {1}", "{0}\t{1}", "{0};{1}", "{1},{0}"])
@pytest.mark.parametrize("last", ["ray, skate", "ray", "ray, skate, flatfish"])
def test_labels_may_all_have_commas(ranking, line, last):
    labels = ["tench, Tinca tinca", "goldfish, Carassius auratus", last]
    content = "\n".join(line.format(*each) for each in enumerate(labels))
    assert [each.label for each in ranking(content, DESCENDING)] == labels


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
        ("0,a\n1,,\n2,b", ["a", ",", "b"]),
        ("a\n1,000\n,", ["a", "1,000", ","]),
        ("0;a,b\n1;c,d\n2;e,f", ["a,b", "c,d", "e,f"]),
        ("0,7,ok\n1,9,ok\n2,4,ok", ["7", "9", "4"]),
        ("0,ant,ok\n2,cat,ok", ["ant", "", "cat"]),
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
        ("0,a,ok\n1,b,ok\n1,c,ok\n2,d,ok", DESCENDING, "two labels for class 1"),
        ("0,ant,small\n1,bee,rare\n2,cat,shy", DESCENDING, "several columns.*'ant' and 'small'"),
        ("0,crane,bird\n1,crane,machine\n2,cat,pet", DESCENDING, "several columns"),
        ("0,ant\n1,bee,wild\n2,cat", DESCENDING, "more commas in '1,bee,wild'"),
        ("id,name,status\n0,,ok\n1,,new\n2,,old", DESCENDING, "no column of labels"),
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
