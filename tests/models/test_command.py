"""The command on published classifiers, from the photo to the label."""

import pytest

from tests.models.folder import input_path, model_path
from ulna.cli import main


@pytest.mark.parametrize(
    ("name", "photo", "expected"),
    [
        ("mobilenet_v2_int8", "parrot.jpg", "89  macaw"),
        ("mobilenet_v2_uint8", "parrot.jpg", "89  macaw"),
        ("mobilenet_v1_025", "cat.bmp", "286  Egyptian cat"),
        ("resnet50", "parrot.jpg", "88  macaw"),
    ],
)
def test_a_photo_gets_its_label_with_no_further_flags(name, photo, expected, capsys):
    files = [model_path(name), input_path(photo), "--labels", input_path("imagenet_labels.txt")]
    assert main(["run", *map(str, files)]) == 0
    assert capsys.readouterr().out.splitlines()[0].endswith(expected)
