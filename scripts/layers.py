"""Check that each folder of src includes only from itself and from the folders before it."""

import re
import sys
from pathlib import Path

LAYERS = """base ir lang eval transform autodiff backend/nest backend/cpu backend/gpu
    runtime/device runtime compile compile/standalone call onnx/graph onnx/format onnx/trace
    onnx/rules onnx/infer onnx/lower onnx/simplify api cli""".split()
INCLUDE = re.compile(r'\s*#\s*include\s*"(?:\.\./)*([\w/]+)/')
SOURCES = Path(__file__).resolve().parent.parent / "src"


def complaints(path):
    name = path.relative_to(SOURCES.parent)
    layer = path.parent.relative_to(SOURCES).as_posix()
    if layer not in LAYERS:
        yield f"{name}: {layer} is not among the layers in scripts/layers.py"
        return
    later = LAYERS[LAYERS.index(layer) + 1 :]
    for number, line in enumerate(path.read_text().splitlines(), 1):
        include = INCLUDE.match(line)
        if include and include[1] in later:
            yield f"{name}:{number}: {layer} may not include from {include[1]}"


if __name__ == "__main__":
    found = [text for path in sorted(SOURCES.rglob("*.[ch]")) for text in complaints(path)]
    sys.exit("\n".join(found) or 0)
