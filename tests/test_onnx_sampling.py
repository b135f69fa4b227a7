"""Sampling, regions, boxes, Det and Unique on random inputs, against ONNX Runtime or NumPy."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import opweld as ow
from onnx_models import assert_close, run, run_on_peer, single_node


def check(op, inputs, opset=21, oracle=run_on_peer, **attributes):
    model, feeds = single_node(op, inputs, opset, **attributes)
    for actual, expected in zip(run(model, feeds), oracle(model, feeds), strict=True):
        assert_close(actual, expected, 1e-4, 1e-4)


def on_reference(model, feeds):
    return ReferenceEvaluator(model).run(None, feeds)


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
def test_grid_sample(backend, rng, mode, padding_mode, align_corners):
    inputs = normal(rng, 2, 3, 5, 7), 1.5 * normal(rng, 2, 9, 4, 2)
    check("GridSample", inputs, mode=mode, padding_mode=padding_mode, align_corners=align_corners)


def test_grid_sample_on_one_and_three_axes(backend, rng):
    check("GridSample", [normal(rng, 1, 2, 5), normal(rng, 1, 9, 1)], oracle=on_reference)
    check("GridSample", [normal(rng, 1, 2, 3, 1, 5), normal(rng, 1, 2, 3, 4, 3)])


@pytest.mark.parametrize("padding_mode, expected", [("border", [6, 4, 6]), ("zeros", [0, 0, 0])])
@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
def test_grid_sample_pads_to_infinity(backend, mode, padding_mode, expected):
    x = np.float32([[[[1, 2, 3], [4, 5, 6]]]])
    grid = np.float32([[[[np.inf, 0.5], [-np.inf, 0.5], [3e38, np.inf]]]])
    (y,) = run(*single_node("GridSample", [x, grid], 21, mode=mode, padding_mode=padding_mode))
    assert y.ravel().tolist() == expected


def boxes(rng, count, side):
    corners = rng.uniform(-0.2 * side, side, (count, 2))
    return np.float32(np.hstack([corners, corners + rng.uniform(0, side, (count, 2))]))


@pytest.mark.parametrize("shift", ["half_pixel", "output_half_pixel"])
@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align(backend, rng, mode, ratio, shift):
    inputs = normal(rng, 2, 11, 9, 12), boxes(rng, 20, 24), rng.integers(2, size=20)
    options = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5, "mode": mode}
    check("RoiAlign", inputs, sampling_ratio=ratio, coordinate_transformation_mode=shift, **options)


def test_max_roi_pool(backend, rng):
    rois = np.hstack([np.float32(rng.integers(2, size=(20, 1))), boxes(rng, 20, 24)])
    check("MaxRoiPool", [normal(rng, 2, 11, 9, 12), rois], pooled_shape=[3, 2], spatial_scale=0.5)


@pytest.mark.parametrize("far", [np.nan, np.inf, 1e15, 3e38])
def test_a_wild_region_ends_soon(backend, far):
    x, rois = np.ones((1, 2, 4, 4), np.float32), np.float32([[-far, -far, far, far], [0, 0, 3, 3]])
    assert run(*single_node("RoiAlign", [x, rois, np.int64([0, 0])]))[0][1].tolist() == [[[1]]] * 2
    rois = np.hstack([np.zeros((2, 1), np.float32), rois])
    assert run(*single_node("MaxRoiPool", [x, rois], pooled_shape=[1, 1]))[0][1].all()


def test_a_region_outside_the_batch_is_refused(backend):
    inputs = np.ones((1, 2, 4, 4), np.float32), np.float32([[0, 0, 3, 3]]), np.int64([1])
    with pytest.raises(ow.RequireError, match="outside the batch"):
        run(*single_node("RoiAlign", inputs))


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize("settings", [(1000, 0.3), (7, 0.5, 0.2), (5, 0.0, 9.0), ()], ids=str)
def test_non_max_suppression(backend, rng, settings, centred):
    given = np.stack([boxes(rng, 150, 20), boxes(rng, 150, 20)[:, ::-1]])
    scores = np.round(normal(rng, 2, 3, 150), 1)  # with ties
    scalars = [np.array([x], np.float32 if i else np.int64) for i, x in enumerate(settings)]
    check("NonMaxSuppression", [given, scores, *scalars], center_point_box=centred)


def test_boxes_and_scores_that_are_nan(backend):
    given = np.float32([[[np.nan] * 4, [0, 0, 1, 1], [0, 0, 1, 1], [5, 5, 6, 6]]])
    inputs = given, np.float32([[[3, 2, 1, np.nan]]]), np.int64([9]), np.float32([0.5])
    assert run(*single_node("NonMaxSuppression", inputs))[0][:, 2].tolist() == [0, 1]
    empty = given[:, :0], inputs[1][..., :0], *inputs[2:]
    assert run(*single_node("NonMaxSuppression", empty))[0].shape == (0, 3)


def test_deform_conv(backend, rng):
    x, weights = normal(rng, 2, 4, 6, 5), normal(rng, 6, 2, 3, 2)
    offsets, mask = normal(rng, 2, 24, 3, 4), normal(rng, 2, 12, 3, 4)
    options = {"strides": [2, 1], "pads": [1, 0, 1, 1], "dilations": [1, 2]}
    inputs = x, weights, offsets, normal(rng, 6), mask
    check("DeformConv", inputs, oracle=on_reference, group=2, offset_group=2, **options)


def test_col2im(backend, rng):
    inputs = normal(rng, 2, 18, 12), np.int64([6, 5]), np.int64([3, 2])
    check("Col2Im", inputs, strides=[2, 1], pads=[1, 0, 1, 1], dilations=[1, 2])
    with pytest.raises(ow.ShapeError, match="blocks of the image"):
        run(*single_node("Col2Im", inputs))


@pytest.mark.parametrize("shape", [(2, 3, 7, 7), (1, 1), (2, 0, 0), (40, 40)], ids=str)
def test_det(backend, rng, shape):
    x = normal(rng, *shape) / 3
    x[..., :1, :1] *= shape[-1] == 1  # so that rows must be swapped
    assert_close(
        run(*single_node("Det", [x]))[0], np.float32(np.linalg.det(np.float64(x))), 1e-5, 0
    )
    assert run(*single_node("Det", [np.ones((3, 3), np.float32)]))[0] == 0


@pytest.mark.parametrize("is_sorted", [0, 1])
@pytest.mark.parametrize("axis", [{}, {"axis": 0}, {"axis": -1}], ids=str)
def test_unique(backend, rng, axis, is_sorted):
    x = np.float32(rng.integers(2, size=(2, 2, 30)))
    check("Unique", [x], outputs=4, sorted=is_sorted, **axis)


def test_unique_of_nothing_and_of_nans(backend):
    assert [y.shape for y in run(*single_node("Unique", [np.int8([])], outputs=4))] == [(0,)] * 4
    counts = run(*single_node("Unique", [np.float32([np.nan, 1, np.nan])], outputs=4))[3]
    assert counts.tolist() == [1, 2]
