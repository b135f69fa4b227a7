"""Small likenesses of PyTorch, CuPy and any DLPack producer, on the stand-in CUDA driver.

For child processes. Their arrays are rows of `f32`, and their work is copies that wait in a stream.
"""

import ctypes
import sys
from contextlib import contextmanager
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from types import SimpleNamespace

import numpy as np

import stand_in

COUNT = 64
DLPACK_CUDA, DLPACK_FLOAT = 2, 2
RELAXED_CAPTURE = 2
NAME, USED_NAME = b"dltensor", b"used_dltensor"
Deleter = ctypes.CFUNCTYPE(None, c_void_p)

cuda = stand_in.Cuda()
cuda.push_context()


class Managed(ctypes.Structure):
    _fields_ = [
        *(("data", c_void_p), ("device_type", c_int32), ("device_id", c_int32), ("rank", c_int32)),
        *(("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)),
        *(("shape", POINTER(c_int64)), ("strides", c_void_p), ("offset", c_uint64)),
        *(("manager", c_void_p), ("deleter", Deleter)),
    ]


def python_function(name, result, *parameters):
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


new_capsule = python_function("PyCapsule_New", ctypes.py_object, c_void_p, c_char_p, Deleter)
open_capsule = python_function("PyCapsule_GetPointer", c_void_p, ctypes.py_object, c_char_p)
rename_capsule = python_function("PyCapsule_SetName", c_int32, ctypes.py_object, c_char_p)
exports = {}  # by the capsule's id: what it keeps alive
end_export = Deleter(lambda capsule: exports.pop(capsule) and None)


@contextmanager
def context_of(device):
    cuda.push_context(device)
    yield
    cuda.make("cuCtxPopCurrent_v2")


def new_stream(device=0):
    with context_of(device):
        return cuda.stream()


def pinned(value):
    """Copies from and to this do not wait."""
    array = np.frombuffer(cuda.pinned(4 * COUNT), np.float32)
    array[:] = value
    return array


class Array:
    """Any producer's array. `streams` has the current stream of its library, for each device."""

    streams = {0: 0, 1: 0}
    managed = None

    def __init__(self, value, device=0):
        """The value arrives only when the current stream gets to it."""
        self.device, self.streams_given = device, []
        with context_of(device):
            self.address = cuda.allocate(4 * COUNT)
        self.fill(value)

    @classmethod
    def from_capsule(cls, capsule):
        self = cls.__new__(cls)
        self.managed = managed = Managed.from_address(open_capsule(capsule, NAME))
        rename_capsule(capsule, USED_NAME)
        described = (managed.device_type, managed.rank, managed.shape[0], managed.bits)
        assert described == (DLPACK_CUDA, 1, COUNT, 32) and managed.offset == 0
        self.device, self.address, self.streams_given = managed.device_id, managed.data, []
        return self

    @classmethod
    def from_dlpack(cls, producer):
        return cls.from_capsule(producer.__dlpack__(stream=cls.streams[0] or 1))

    @classmethod
    def empty(cls, shape, dtype, device):
        """As PyTorch's allocator does, this allocates in a capture too."""
        if np.prod(shape) > COUNT:
            raise MemoryError("the likeness has no room")
        self = cls.__new__(cls)
        self.device, self.streams_given = int(device.removeprefix("cuda:")), []
        mode = ctypes.c_int(RELAXED_CAPTURE)
        with context_of(self.device):
            cuda.call("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))
            self.address = cuda.allocate(4 * COUNT)
            cuda.call("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))
        return self

    def data_ptr(self):
        return self.address

    def clone(self):
        copy, stream = self.empty(COUNT, "f", f"cuda:{self.device}"), self.streams[self.device]
        with context_of(self.device):
            cuda.call("cuMemcpyDtoDAsync_v2", copy.address, self.address, 4 * COUNT, stream)
        return copy

    def __del__(self, addressof=ctypes.addressof):
        if self.managed:
            self.managed.deleter(addressof(self.managed))

    def fill(self, value):
        with context_of(self.device):
            cuda.upload(self.address, pinned(value), self.streams[self.device])

    def read_later(self):
        """Returns a function that waits for the values that the array has at this point."""
        stream, array = self.streams[self.device], pinned(np.nan)
        with context_of(self.device):
            cuda.call("cuMemcpyDtoHAsync_v2", array.ctypes.data, self.address, 4 * COUNT, stream)
        device = self.device

        def wait():
            with context_of(device):
                cuda.call("cuStreamSynchronize", stream)
            return set(array.tolist())

        return wait

    def values(self):
        return self.read_later()()

    def to_capsule(self):
        shape = (c_int64 * 1)(COUNT)
        managed = Managed(self.address, DLPACK_CUDA, self.device, 1, DLPACK_FLOAT, 32, 1, shape)
        capsule = new_capsule(ctypes.addressof(managed), NAME, end_export)
        exports[id(capsule)] = (self, managed)
        return capsule

    def __dlpack_device__(self):
        return DLPACK_CUDA, self.device

    def __dlpack__(self, *, stream):
        assert stream > 0, "DLPack has no stream 0"
        self.streams_given.append(stream)
        with context_of(self.device):
            event = cuda.make("cuEventCreate", 2)
            cuda.call("cuEventRecord", event, self.streams[self.device])
            cuda.call("cuStreamWaitEvent", stream, event, 0)
            cuda.call("cuEventDestroy_v2", event)
        return self.to_capsule()


class Torch(Array):
    streams = {0: 0, 1: 0}
    requires_grad = False
    is_neg = is_inference = storage_offset = bool  # each call gives False


class Cupy(Array):
    streams = {0: 0, 1: 0}


class Jax(Array):
    streams = {0: 0, 1: 0}


sys.modules["torch"] = SimpleNamespace(
    empty=Torch.empty,
    float32="f",
    Tensor=Torch,
    SymInt=type("SymInt", (), {}),
    _C=SimpleNamespace(
        _is_tracing=bool, _len_torch_dispatch_stack=int, _is_any_autocast_enabled=bool
    ),
    overrides=SimpleNamespace(has_torch_function_unary=lambda tensor: False),
    is_inference_mode_enabled=bool,
    is_grad_enabled=bool,
    autograd=SimpleNamespace(
        forward_ad=SimpleNamespace(_current_level=-1),
        graph=SimpleNamespace(increment_version=lambda tensor: None),
    ),
    utils=SimpleNamespace(
        dlpack=SimpleNamespace(to_dlpack=Torch.to_capsule, from_dlpack=Torch.from_capsule)
    ),
    cuda=SimpleNamespace(
        OutOfMemoryError=MemoryError,
        is_initialized=lambda: True,
        current_stream=lambda device: SimpleNamespace(cuda_stream=Torch.streams[device]),
    ),
)
sys.modules["cupy"] = SimpleNamespace(
    ndarray=Cupy,
    from_dlpack=Cupy.from_capsule,
    cuda=SimpleNamespace(
        get_current_stream=lambda device: SimpleNamespace(ptr=Cupy.streams[device])
    ),
)
sys.modules["jax"] = SimpleNamespace(Array=Jax)
