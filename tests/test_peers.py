"""PyTorch's and JAX's arrays as arguments and results. Skipped where those are missing."""

import gc
import weakref

import numpy as np
import pytest

import opweld as ow

TYPE_NAMES = (
    "bool float16 bfloat16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64"
).split()


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def jnp():
    return pytest.importorskip("jax.numpy")


@pytest.mark.parametrize("name", TYPE_NAMES)
def test_every_torch_type_goes_in_and_comes_out(torch, name):
    dtype = getattr(torch, name)
    result = ow.one_hot(torch.tensor([1, 0]), 2, dtype=dtype)
    assert type(result) is torch.Tensor and result.dtype == dtype and result.is_contiguous()
    assert result.tolist() == [[0, 1], [1, 0]]
    assert ow.assign(np.empty((2, 2)), result).tolist() == [[0, 1], [1, 0]]


def test_a_torch_view_is_written_in_place(torch):
    table = torch.zeros(3, 4)
    target = table[1:, ::2].T
    assert ow.assign(target, torch.tensor([[1, 2], [3, 4]])) is target
    assert table.tolist() == [[0, 0, 0, 0], [1, 0, 3, 0], [2, 0, 4, 0]]


def test_overlapping_torch_views_are_read_first(torch):
    table = torch.arange(9).reshape(3, 3)
    ow.assign(table[:, 1:], table[:, :-1])
    assert table.tolist() == [[0, 0, 1], [3, 3, 4], [6, 6, 7]]
    assert ow.assign(table, table.T).tolist() == [[0, 3, 6], [0, 3, 6], [1, 4, 7]]


def test_an_expanded_torch_tensor_is_a_source_but_no_target(torch):
    expanded = torch.tensor([1.0, 2.0]).expand(2, 2)
    with pytest.raises(ow.ArgumentError, match="target"):
        ow.assign(expanded, 0)
    assert ow.assign(torch.empty(2, 2), expanded).tolist() == [[1, 2], [1, 2]]


def test_the_first_tensor_of_the_signature_decides_the_kind_of_result(torch):
    tensor, array = torch.ones(3), np.ones(3, np.float32)
    assert type(ow.equal_count(tensor, array)) is torch.Tensor
    assert type(ow.equal_count(array, tensor)) is np.ndarray
    assert type(ow.equal_count(y=array, x=tensor)) is torch.Tensor
    assert type(ow.one_hot(np.array([1]), torch.tensor(2))) is np.ndarray
    assert type(ow.constant_of_shape(torch.tensor([2]))) is torch.Tensor


def test_a_torch_size_is_a_list_of_sizes(torch):
    result = ow.constant_of_shape(torch.Size([2, 3]))
    assert (type(result), result.shape) == (np.ndarray, (2, 3))


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)])
def test_torch_scalars_and_empty_tensors_work(torch, shape):
    result = ow.constant_of_shape(shape, torch.tensor(2.0))
    assert torch.equal(result, torch.full(shape, 2.0))
    assert torch.equal(ow.assign(torch.empty(shape), result), result)


def test_a_torch_result_is_freed_with_its_last_view(torch):
    ow.trim_memory()
    labels = torch.arange(512)
    row = ow.one_hot(labels, 512)[0]
    address = row.data_ptr()
    other = ow.one_hot(labels, 512)
    assert other.data_ptr() != address
    del row
    assert ow.one_hot(labels, 512).data_ptr() == address


def test_calls_keep_no_reference_to_torch_tensors(torch):
    tensor = torch.zeros(3)
    watcher = weakref.ref(tensor)
    ow.assign(tensor, tensor)
    with pytest.raises(ow.ShapeError):
        ow.assign(tensor, np.zeros(2))
    del tensor
    gc.collect()
    assert watcher() is None


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda torch: torch.tensor([1j, 2j]).conj().imag, ow.ArgumentError, "negative bit"),
        (lambda torch: torch.ones(2).to_sparse(), ow.ArgumentError, "layout"),
        (lambda torch: torch.tensor([1j, 2j]), ow.DTypeError, "unsupported"),
    ],
)
def test_an_unusable_torch_tensor_is_refused_with_the_reason(torch, make, error, message):
    with pytest.raises(error, match=f"source.*{message}"):
        ow.assign(np.zeros(2), make(torch))
    with pytest.raises(error, match=f"target.*{message}"):
        ow.assign(make(torch), np.zeros(2))


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda torch: torch.ones(2, requires_grad=True), ow.ArgumentError, "requires gradients"),
        (lambda torch: torch.nn.Parameter(torch.ones(2)), ow.ArgumentError, "requires gradients"),
        (lambda torch: torch.ones(2, device="meta"), ow.DeviceError, "meta"),
    ],
)
def test_what_pytorch_records_is_not_written_to_numpy(torch, make, error, message):
    with pytest.raises(error, match=f"source.*{message}.*target must be a PyTorch tensor"):
        ow.assign(np.zeros(2), make(torch))


@pytest.mark.parametrize("name", ["float32", "bfloat16", "int8", "bool"])
def test_a_jax_array_is_a_source_but_no_target(jnp, name):
    array = jnp.array([[1, 0, 1]], name)
    with pytest.raises(ow.ArgumentError, match="read-only"):
        ow.assign(array, 0)
    assert ow.assign(np.empty((1, 3)), array).tolist() == [[1, 0, 1]]


def test_jax_arguments_and_types_give_numpy_results(jnp):
    result = ow.one_hot(jnp.array([1, 0]), 2, dtype=jnp.float16)
    assert (type(result), result.dtype) == (np.ndarray, np.float16)
    assert result.tolist() == [[0, 1], [1, 0]]


def test_a_jax_array_that_is_still_being_computed_is_waited_for(jnp):
    square = jnp.ones((512, 512))
    assert ow.equal_count(square @ square, np.float32(512)).item() == 512 * 512
