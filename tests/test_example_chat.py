"""examples/chat on SmolLM2 in 4 bits. Skipped if that cannot be made."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bench import published, standalone
from onnx_models import run_on_peer

pytestmark = pytest.mark.full

EXAMPLE = Path(__file__).parent.parent / "examples" / "chat"
QUESTION = "My name is Ada. What is gravity?"


def chat(*arguments, lines=""):
    command = [sys.executable, EXAMPLE / "chat.py", *arguments]
    return subprocess.run(command, input=lines, capture_output=True, text=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    pytest.importorskip("tokenizers")
    hub = pytest.importorskip("huggingface_hub")
    from examples.chat import chat

    folder = tmp_path_factory.mktemp("chat")
    try:
        (folder / "model.onnx").symlink_to(published.fetch("smollm2_genai_q4", published.FOLDER)[0])
        (folder / "tokenizer.json").symlink_to(
            hub.hf_hub_download(chat.REPOSITORY, "tokenizer.json")
        )
    except (OSError, subprocess.CalledProcessError) as error:
        pytest.skip(str(error))
    return folder


@pytest.fixture(scope="module")
def expected(folder):
    """ONNX Runtime's first tokens, each from the whole text and no cache."""
    from tokenizers import Tokenizer

    ids = list(map(int, chat("--folder", folder, "--ids", QUESTION).stdout.split()))
    feed = published.fetch("smollm2_genai_q4", published.FOLDER)[1]
    empty = {name: x[:, :, :0] for name, x in feed.items() if name.startswith("past")}
    for _ in range(3):
        text = {"input_ids": np.array([ids]), "attention_mask": np.ones((1, len(ids)), np.int64)}
        ids.append(
            int(run_on_peer((folder / "model.onnx").resolve(), empty | text)[0][0, -1].argmax())
        )
    return Tokenizer.from_file(str(folder / "tokenizer.json")).decode(ids[-3:])


def test_python_agrees_with_onnx_runtime_and_remembers(folder, expected):
    lines = f"{QUESTION}\nWhat is my name?\n"
    result = chat("--folder", folder, "--most-tokens", "40", lines=lines)
    assert result.stdout.startswith(expected), result.stderr
    assert "Ada" in result.stdout.splitlines()[-1]


def test_python_refuses_a_wrong_folder_and_too_long_a_conversation(folder, tmp_path):
    assert "has no model.onnx" in chat("--folder", tmp_path).stderr
    assert "more than 8192 tokens" in chat("--folder", folder, lines="a " * 9000).stderr


def test_c_agrees_with_onnx_runtime(folder, expected, tmp_path):
    ids = chat("--folder", folder, "--vocabulary", tmp_path / "words", "--ids", QUESTION).stdout
    shapes = ["batch_size=1", "input_ids=i64[1,tokens]", "attention_mask=i64[1,total]"]
    build = [standalone.COMMAND, "build", folder / "model.onnx", "--carry", "present", *shapes]
    subprocess.check_call([*build, "-o", tmp_path, "--name", "decoder"])
    sources = [EXAMPLE / "generate.c", "decoder.c"]
    subprocess.check_call([*standalone.COMPILER, "-I.", *sources, "-lm"], cwd=tmp_path)
    command = ["./a.out", "decoder.weights", "words", "3"]
    assert subprocess.check_output(command, input=ids, text=True, cwd=tmp_path) == expected + "\n"
