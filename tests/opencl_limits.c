/* Preloaded before OpenCL's loader, this gives it the limits that other devices have: the first
 * device has no compiler, each kernel allows blocks of only KERNEL_THREADS threads, and with
 * WITHOUT_F64 no device has that type. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <stdlib.h>

#define NEXT(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

static size_t kernel_threads(void) {
    const char *text = getenv("KERNEL_THREADS");
    return text ? strtoul(text, NULL, 10) : SIZE_MAX;
}

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info param_name, size_t param_value_size,
                       void *param_value, size_t *param_value_size_ret) {
    cl_int code = NEXT(clGetDeviceInfo)(device, param_name, param_value_size, param_value,
                                        param_value_size_ret);
    cl_device_id first;
    clGetDeviceIDs(NULL, CL_DEVICE_TYPE_ALL, 1, &first, NULL);
    if (param_name == CL_DEVICE_COMPILER_AVAILABLE && device == first)
        *(cl_bool *)param_value = CL_FALSE;
    if (param_name == CL_DEVICE_DOUBLE_FP_CONFIG && getenv("WITHOUT_F64"))
        *(cl_device_fp_config *)param_value = 0;
    return code;
}

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device,
                                cl_kernel_work_group_info param_name, size_t param_value_size,
                                void *param_value, size_t *param_value_size_ret) {
    cl_int code = NEXT(clGetKernelWorkGroupInfo)(kernel, device, param_name, param_value_size,
                                                 param_value, param_value_size_ret);
    if (param_name == CL_KERNEL_WORK_GROUP_SIZE) *(size_t *)param_value = kernel_threads();
    return code;
}

cl_int clEnqueueNDRangeKernel(cl_command_queue command_queue, cl_kernel kernel, cl_uint work_dim,
                              const size_t *global_work_offset, const size_t *global_work_size,
                              const size_t *local_work_size, cl_uint num_events_in_wait_list,
                              const cl_event *event_wait_list, cl_event *event) {
    if (*local_work_size > kernel_threads()) return CL_INVALID_WORK_GROUP_SIZE;
    return NEXT(clEnqueueNDRangeKernel)(command_queue, kernel, work_dim, global_work_offset,
                                        global_work_size, local_work_size, num_events_in_wait_list,
                                        event_wait_list, event);
}
