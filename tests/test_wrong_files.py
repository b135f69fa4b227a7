"""A file of another kind than the one that is wanted gets a message that names its kind."""

import gzip
import io
import zipfile

import numpy as np
import onnx
import pytest

import opweld as ow
from onnx_models import parse
from test_cli import refuse


def archive(name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        file.writestr(name, b"contents")
    return buffer.getvalue()


KINDS = {
    "a Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n",
    "a zip archive": archive("model.onnx"),
    "a PyTorch checkpoint": archive("archive/data.pkl"),
    "compressed with gzip": gzip.compress(b"contents"),
    "a safetensors file": (2).to_bytes(8, "little") + b'{"w": 0}',
    "a web page": b"<!DOCTYPE html>",
    "UTF-16 text": "op f".encode("utf-16"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_in_place_of_each_kind_of_input(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, line in [
        ("m.ONNX", "run m.ONNX"),
        ("x.npy", "run relu x=x.npy"),
        ("f.ow", "run f.ow"),
    ]:
        (tmp_path / name).write_bytes(KINDS[kind])
        message = refuse(line)
        assert name in message and f"but {kind}" in message


def test_an_array_in_place_of_a_model(tmp_path):
    np.save(tmp_path / "x.npy", [1])
    with pytest.raises(ow.ModelError, match=r"not an ONNX model, but a \.npy array"):
        ow.load(tmp_path / "x.npy")


@pytest.mark.parametrize("count", [4, 4000])
def test_a_pointer_in_place_of_external_data(count, tmp_path):
    model = parse("g (float[n] x) => (y) { y = Add(x, w) }", w=np.ones(count, np.float32))
    path = tmp_path / "m.onnx"
    onnx.save(model, path, save_as_external_data=True, location="m.data", size_threshold=0)
    (tmp_path / "m.data").write_bytes(KINDS["a Git LFS pointer"])
    with pytest.raises(ow.ModelError, match=r"m\.data is not .* 'w', but a Git LFS pointer"):
        ow.load(path)


def test_a_space_from_a_web_page():
    with pytest.raises(ow.CompileError, match="non-breaking space"):
        ow.compile("op\N{NO-BREAK SPACE}f() -> (y: f32) { y = 1 }")
