"""Programs from PyPI that were written for ONNX Runtime, with opweld.ort in its place."""

import json
from pathlib import Path

import numpy as np
import pytest

import child

pytestmark = pytest.mark.full
ROOT = Path(__file__).parent.parent


def answers(package, program):
    """The `answer` that the program leaves on opweld, and on ONNX Runtime."""
    pytest.importorskip(package)
    swap = "import opweld.ort; sys.modules['onnxruntime'] = opweld.ort"
    lines = [line.strip() for line in program.splitlines()]
    return [
        json.loads(child.run("\n".join([first, *lines, "import json; print(json.dumps(answer))"])))
        for first in (swap, "")
    ]


def test_magika():
    files = [str(ROOT / name) for name in ("README.md", "tests/oracle.py", "src/ir/size.c")]
    ours, theirs = answers(
        "magika",
        f"""from magika import Magika
        results = Magika().identify_paths({files})
        answer = [str(x.output.label) for x in results], [x.score for x in results]""",
    )
    assert ours[0] == theirs[0] == ["markdown", "python", "c"]
    np.testing.assert_allclose(ours[1], theirs[1], atol=1e-4)


def test_rapidocr():
    ours, theirs = answers(
        "rapidocr_onnxruntime",
        """from PIL import Image, ImageDraw, ImageFont
        from rapidocr_onnxruntime import RapidOCR
        image, font = Image.new("RGB", (640, 240), "white"), ImageFont.load_default(40)
        ImageDraw.Draw(image).text((30, 30), "Invoice 2026\\n\\nTotal 41.50", "black", font)
        answer = [[box, text] for box, text, _ in RapidOCR()(image)[0]]""",
    )
    assert ours == theirs and "Invoice" in ours[0][1]


def test_piper():
    hub = pytest.importorskip("huggingface_hub")
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    try:
        paths = [hub.hf_hub_download("rhasspy/piper-voices", voice + end) for end in ("", ".json")]
    except OSError as error:
        pytest.skip(str(error))
    ours, theirs = answers(
        "piper",
        f"""from piper import PiperVoice, SynthesisConfig
        steady = SynthesisConfig(noise_scale=0, noise_w_scale=0)
        chunks = PiperVoice.load(*{paths}).synthesize("The train leaves at noon.", steady)
        answer = [x for chunk in chunks for x in chunk.audio_float_array.tolist()]""",
    )
    assert len(ours) == len(theirs) > 20000
    assert np.linalg.norm(np.subtract(ours, theirs)) < 1e-3 * np.linalg.norm(theirs)
