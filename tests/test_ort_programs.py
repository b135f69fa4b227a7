"""Programs from PyPI that were written for ONNX Runtime, with opweld.ort in its place."""

import numpy as np
import pytest

from bench import inference, programs, published, runners
from bench.process import in_fresh_process

pytestmark = pytest.mark.full


def answers(module, name, *files):
    """On opweld, and on ONNX Runtime."""
    pytest.importorskip(module)
    libraries = "opweld", "onnxruntime"
    return [in_fresh_process(programs.outcome, x, name, *files).answer for x in libraries]


def test_magika():
    ours, theirs = answers("magika", "magika")
    assert list(ours) == ["markdown", "python", "c"]
    assert ours == pytest.approx(theirs, abs=1e-4)


def test_rapidocr():
    ours, theirs = answers("rapidocr_onnxruntime", "rapidocr-onnxruntime")
    assert ours == theirs and "Invoice" in next(iter(ours))


def test_piper():
    pytest.importorskip("huggingface_hub")
    try:
        files = programs.voice_files()
    except OSError as error:
        pytest.skip(str(error))
    ours, theirs = answers("piper", "piper-tts", *files)
    assert len(ours) == len(theirs) > 20000
    assert np.linalg.norm(ours - theirs) < 1e-3 * np.linalg.norm(theirs)


def test_a_detector_from_torchvision():
    pytest.importorskip("torchvision")
    path, feed = published.fetch("faster_rcnn", published.FOLDER)
    ours, theirs = runners.on_opweld(path), runners.on_onnxruntime(path)
    for image in (feed["image"], np.ascontiguousarray(feed["image"][:, 50:, 100:])):
        expected = theirs({"image": image})
        check = inference.float_check("faster_rcnn", expected)
        assert len(expected[0]) > 10 and check.passes(check.error(ours({"image": image})))
