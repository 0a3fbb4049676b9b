import numpy as np
import pytest

import ulna
from tests.support.onnx import floats
from tests.support.onnx_packs import assert_rows_agree, int64s, model_of, node, reals


def test_blocks_move_between_depth_and_space(target):
    table = {
        "pixels first": node("DepthToSpace", "x", blocksize=2),
        "channels first": node("DepthToSpace", "x", blocksize=2, mode="CRD"),
        "to depth": node("SpaceToDepth", "x", blocksize=3),
    }
    runs = [{"x": floats(2, 12, 3, 6)}, {"x": floats(1, 4, 9, 3)}]
    assert_rows_agree(target, table, *runs, dynamic=True)


def test_grid_sample(target):
    table = {
        f"{mode} {edges}": node("GridSample", "x", "grid", mode=mode, padding_mode=edges, align_corners=(i + j) % 2)
        for i, mode in enumerate(["linear", "nearest", "cubic"])
        for j, edges in enumerate(["zeros", "border", "reflection"])
    }
    table["three axes"] = node("GridSample", "volume", "points")
    feeds = {
        "x": floats(2, 3, 5, 6),
        "grid": floats(2, 4, 7, 2) * 1.5,
        "volume": floats(1, 2, 3, 4, 5),
        "points": floats(1, 2, 3, 4, 3),
    }
    assert_rows_agree(target, table, feeds)


def test_sampling_with_dynamic_sizes(target):
    table = {
        "sampled": node("GridSample", "x", "grid", mode="bilinear", padding_mode="reflection"),
        "aligned": node("RoiAlign", "x", "boxes", "pictures", output_height=2, output_width=3),
    }
    boxes = {"boxes": reals([0, 1, 7, 4], [2, 2, 3, 9]), "pictures": int64s(1, 0)}
    first = {"x": floats(2, 3, 5, 6), "grid": floats(2, 4, 7, 2), **boxes}
    second = {"x": floats(3, 1, 9, 2), "grid": floats(3, 1, 2, 2), **boxes, "boxes": boxes["boxes"] / 2}
    assert_rows_agree(target, table, first, second, dynamic=True, opset=16)


def test_affine_grid(target):
    table = {
        "two axes": node("AffineGrid", "flat", "size"),
        "three axes": node("AffineGrid", "deep", [1, 1, 2, 3, 4], align_corners=1),
    }
    feeds = {"flat": floats(2, 2, 3), "deep": floats(1, 3, 4), "size": int64s(2, 3, 4, 5)}
    assert_rows_agree(target, table, feeds, feeds | {"size": int64s(2, 1, 7, 2)})


def test_roi_align(target):
    bins = {"output_height": 3, "output_width": 2}
    options = {
        "adaptive": bins,
        "fixed": bins | {"sampling_ratio": 2, "spatial_scale": 0.5},
        "unshifted": bins | {"coordinate_transformation_mode": "output_half_pixel"},
        "max": bins | {"mode": "max", "sampling_ratio": 1},
    }
    boxes = reals([0, 0, 9, 7], [2.2, 1.5, 2.6, 6], [-4, -3, 15, 11.5], [3, 3, 3, 3])
    table = {name: node("RoiAlign", "x", "boxes", [0, 1, 1, 0], **each) for name, each in options.items()}
    assert_rows_agree(target, table, {"x": floats(2, 3, 8, 10), "boxes": boxes})


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (node("DepthToSpace", "x", blocksize=2), "left over"),
        (node("SpaceToDepth", "x", blocksize=3), "left over"),
        (node("SpaceToDepth", "x", blocksize=0), "do not suit"),
        (node("GridSample", "x", np.zeros((1, 2, 2, 3), np.float32)), "3 coordinates"),
        (node("RoiAlign", "x", [[0.0] * 5], [0]), "5 numbers"),
    ],
)
def test_nonsense_is_an_error(row, message):
    with pytest.raises(ulna.ModelError, match=message):
        ulna.load(model_of({"y": row}, {"x": floats(1, 6, 4, 4)}), backends=["CpuRef"])
