#include "on_device.h"

#include "base/tensor.h"

Spy spy;
static const Driver *real;

static ow_status allocate_block(Device *device, size_t bytes, DeviceAddress *address,
                                ow_error *error) {
    spy.traffic.allocations++;
    if (spy.most_blocks && spy.live_blocks >= spy.most_blocks) {
        set_error(error, OW_ERR_MEMORY, "the spy says that it is full");
        return OW_ERR_MEMORY;
    }
    TRY(real->allocate(device, bytes, address, error));
    spy.live_blocks++;
    return OW_OK;
}

static void release(Device *device, DeviceAddress address) {
    spy.live_blocks--;
    real->release(device, address);
}

static ow_status upload(Device *device, Stream stream, DeviceAddress to, const void *from,
                        size_t bytes, ow_error *error) {
    spy.traffic.uploads++;
    spy.traffic.uploaded_bytes += (int64_t)bytes;
    return real->upload(device, stream, to, from, bytes, error);
}

static ow_status download(Device *device, Stream stream, void *to, DeviceAddress from, size_t bytes,
                          ow_error *error) {
    spy.traffic.downloads++;
    spy.traffic.downloaded_bytes += (int64_t)bytes;
    return real->download(device, stream, to, from, bytes, error);
}

static ow_status launch(Device *device, Stream stream, DeviceKernel *kernel,
                        const DeviceLaunch *work, ow_error *error) {
    spy.traffic.launches++;
    if (spy.failing_launches == 0) return real->launch(device, stream, kernel, work, error);
    spy.failing_launches--;
    set_error(error, OW_ERR_DEVICE, "the spy refuses the launch");
    return OW_ERR_DEVICE;
}

static ow_status synchronize(Device *device, Stream stream, ow_error *error) {
    spy.traffic.synchronizations++;
    return real->synchronize(device, stream, error);
}

void start_spying(void) {
    static Driver driver;
    need_opencl();
    spy = (Spy){spy.device, .live_blocks = spy.live_blocks};
    if (real) return;
    assert_ok(open_device(OW_OPENCL, 0, &spy.device, &last_error));
    real = spy.device->driver;
    driver = *real;
    driver.allocate = allocate_block;
    driver.release = release;
    driver.upload = upload;
    driver.download = download;
    driver.launch = launch;
    driver.synchronize = synchronize;
    spy.device->driver = &driver;
}

ow_tensor counting_from(int first, int64_t length) {
    ow_tensor tensor, on_host;
    need_opencl();
    assert_ok(ow_tensor_create_on(OW_OPENCL, 0, OW_I32, 1, &length, &tensor, &last_error));
    assert_ok(ow_tensor_on_host(&tensor, OW_WRITE, &on_host, &last_error));
    for (int i = 0; i < length; i++) ((int32_t *)on_host.data)[i] = first + i;
    return tensor;
}

void assert_counts_from(const ow_tensor *tensor, int first) {
    ow_tensor on_host;
    assert_ok(ow_tensor_on_host(tensor, OW_READ, &on_host, &last_error));
    for (int i = 0; i < tensor->shape[0]; i++)
        assert_int_equal(*(int32_t *)(void *)tensor_element(&on_host, i), first + i);
}

ow_tensor part_of(const ow_tensor *vector, int64_t start, int64_t length, int64_t step) {
    ow_tensor part = *vector;
    part.data = pointer_at(vector->data, start * vector->strides[0]);
    part.shape[0] = length;
    part.strides[0] *= step;
    return part;
}
