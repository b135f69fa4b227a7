"""A run that fails because a table of positions is too short names the size to blame."""

import numpy as np
import pytest

import opweld as ow
from onnx_models import parse, run

SLICE = "rows = Slice(table, zeros, lengths)"
RANGE = "ids = Range(zero, length, one)"
POSITIONS = {
    "sliced": SLICE,
    "sliced positions": "ids = Slice(positions, zeros, lengths) rows = Gather(table, ids)",
    "sliced and expanded": """short = Slice(positions, zeros, lengths)
        ids = Expand(short, lengths) rows = Gather(table, ids)""",
    "range": f"{RANGE} rows = Gather(table, ids)",
    "range after an empty past": f"""{RANGE}
        later = Add(ids, zero) wide = Unsqueeze(later, zeros) rows = Gather(table, wide)""",
    "range on another axis": f"""{RANGE}
        turned = Transpose(table)
        columns = Gather<axis = -1>(turned, ids)
        rows = Transpose(columns)""",
}


def run_with(nodes, shape, size="sequence"):
    model = parse(
        f"""g (float[batch, {size}, width] x) => (float[batch, {size}, width] y) {{
            lengths = Shape<start = 1, end = 2>(x)
            length = Squeeze(lengths)
            {nodes}
            y = Add(x, rows)
        }}""",
        table=np.ones((8, 2), np.float32),
        positions=np.arange(8),
        zeros=[0],
        zero=0,
        one=1,
    )
    return run(model, {"x": np.ones(shape, np.float32)})[0]


@pytest.mark.parametrize("kind", POSITIONS)
def test_the_limit_is_named_before_the_node(kind, backend):
    assert (run_with(POSITIONS[kind], (3, 8, 2)) == 2).all()
    node = "Expand" if "Expand" in POSITIONS[kind] else "(Add|Gather)"
    message = f"^sequence must be at most 8, but is 9: .*{node}"
    with pytest.raises(ow.Error, match=message):
        run_with(POSITIONS[kind], (3, 9, 2))


@pytest.mark.parametrize(
    ("nodes", "shape", "size"),
    [
        (SLICE, (3, 8, 5), "sequence"),  # the width is wrong
        (SLICE, (3, 9, 2), "?"),  # there is no name to give
        (f"{RANGE} later = Add(ids, one) rows = Gather(table, later)", (3, 9, 2), "sequence"),
        ("ids = Range(one, length, one) rows = Gather(table, ids)", (3, 9, 2), "sequence"),
    ],
)
def test_no_limit_is_made_up(nodes, shape, size):
    ow.configure(device="eval")
    with pytest.raises(ow.Error, match=r"^the (Add|Gather) node"):
        run_with(nodes, shape, size)
