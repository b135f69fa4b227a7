"""The stand-in CUDA driver catches what the tests that run on it rely on it to catch."""

import child
import stand_in

PROGRAM = r'''
    import ctypes, stand_in
    cuda, nvrtc = stand_in.Cuda(), ctypes.CDLL(os.environ["OPWELD_NVRTC"])
    text = b"""
        typedef struct { long long at[1]; } Words0;
        extern "C" __global__ void __launch_bounds__(64) kernel_0(char *b, const Words0 words) {
            *(uint4 *)(b + words.at[0]) = make_uint4(1, 2, 3, 4);
        }"""
    program, image = ctypes.c_void_p(), ctypes.create_string_buffer(1 << 20)
    flags = (ctypes.c_char_p * 2)(b"--gpu-architecture=sm_90", b"--fmad=false")
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), text, b"", 0, None, None)
    assert nvrtc.nvrtcCompileProgram(program, 2, flags) == nvrtc.nvrtcGetCUBIN(program, image) == 0

    def launch(device, offset):
        cuda.push_context(device)
        kernel = cuda.make("cuModuleGetFunction", cuda.make("cuModuleLoadData", image), b"kernel_0")
        address, stream = cuda.allocate(256), cuda.stream()
        values = (ctypes.c_uint64 * 2)(address, offset)
        pointers = (ctypes.c_void_p * 2)(ctypes.addressof(values), ctypes.addressof(values) + 8)
        cuda.call("cuLaunchKernel", kernel, 1, 1, 1, 64, 1, 1, 0, stream, pointers, None)
        return address, stream

    address, stream = launch(0, 0)
    for reader in stand_in.LEGACY_STREAM, stream:
        print(cuda.download(np.zeros(4, "u4"), address, reader).tolist() == [1, 2, 3, 4])
    for device, offset, frees in (1, 8, False), (2, 256, False), (3, 0, True):
        address, _ = launch(device, offset)
        if frees:
            cuda.call("cuMemFree_v2", address)
        print(cuda.library.cuCtxSynchronize())
'''


def test_a_missing_wait_and_bad_accesses_show():
    lines = child.run(PROGRAM, **stand_in.environment(devices=4)).split()
    without_wait, with_wait, misaligned, beyond_the_end, after_freeing = lines
    assert (without_wait, with_wait) == ("False", "True")
    assert misaligned == "716"  # CUDA_ERROR_MISALIGNED_ADDRESS
    assert beyond_the_end == after_freeing == "700"  # CUDA_ERROR_ILLEGAL_ADDRESS
