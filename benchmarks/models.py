"""A folder of published models.

It holds NAME.tflite or NAME.onnx, and beside each NAME.npz, with one array for each input by the tensor's name.
Its subfolder `inputs` has pictures, labels and published answers.
"""

from pathlib import Path

import numpy as np

DEFAULT_NAMES = (
    "mobilenet_v2_int8",
    "mobilenet_v2_uint8",
    "mobilenet_v1_025",
    "movenet_int8",
    "deeplabv3",
    "kws_int8",
    "hand_landmark",
    "ocr_detect",
    "silero_vad",
    "smart_turn_qdq",
    "minilm",
    "minilm_int8",
    "resnet50",
    "resnet50_qdq",
)


def find_model(folder: Path, name: str) -> Path:
    for suffix in (".tflite", ".onnx"):
        if (path := folder / (name + suffix)).is_file():
            return path
    raise FileNotFoundError(f"{folder} has neither {name}.tflite nor {name}.onnx")


def names_in(folder: Path) -> list[str]:
    return sorted(path.stem for path in folder.glob("*.npz"))


def stored_feeds(model: Path) -> dict[str, np.ndarray]:
    with np.load(model.with_suffix(".npz")) as archive:
        return dict(archive)


def published_keypoints(folder: Path) -> np.ndarray:
    """The y and x of each of the 17 joints in the picture that MoveNet's stored feed was made from."""
    table = np.genfromtxt(folder / "inputs" / "squat_keypoints.csv", delimiter=",", names=True)
    return np.stack([table["keypoint_y"], table["keypoint_x"]], axis=-1)
