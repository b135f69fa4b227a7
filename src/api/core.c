/* Short forms of ow_call() for the core operators. */
#include "base/tensor.h"
#include "runtime/location.h"

static ow_status call_standard(const char *name, const ow_argument *arguments, int count,
                               ow_tensor *results, ow_error *error) {
    ow_module *module;
    ow_operator *op;
    TRY(ow_standard_module(&module, error));
    TRY(ow_operator_find(module, name, &op, error));
    return ow_call(op, arguments, count, results, error);
}

ow_status ow_assign(const ow_tensor *target, const ow_tensor *source, ow_error *error) {
    ow_argument arguments[] = {ow_arg_tensor(NULL, target), ow_arg_tensor(NULL, source)};
    return call_standard("assign", arguments, COUNT_OF(arguments), NULL, error);
}

ow_status ow_one_hot(const ow_tensor *out, const ow_tensor *indices, int64_t depth, int64_t axis,
                     ow_error *error) {
    ow_argument arguments[] = {ow_arg_tensor(NULL, indices), ow_arg_integer(NULL, depth),
                               ow_arg_integer("axis", axis), ow_arg_tensor("out", out)};
    return call_standard("one_hot", arguments, COUNT_OF(arguments), NULL, error);
}

ow_status ow_equal_count(int64_t *count, const ow_tensor *x, const ow_tensor *y, ow_error *error) {
    ow_tensor out = ow_tensor_view(count, OW_I64, 1, (int64_t[]){1});
    bool is_remote = count && x && x->device != OW_CPU;
    ow_argument arguments[] = {ow_arg_tensor(NULL, x), ow_arg_tensor(NULL, y),
                               is_remote ? ow_arg_type("dtype", OW_I64)
                                         : ow_arg_tensor("out", &out)};
    if (is_remote)
        TRY(refuse_in_capture_on(x->device, x->device_index,
                                 "return a count to the host; use ow_call", error));
    ow_tensor result;
    TRY(call_standard("equal_count", arguments, COUNT_OF(arguments), &result, error));
    ow_status status = is_remote ? ow_assign(&out, &result, error) : OW_OK;
    ow_tensor_release(&result);
    return status;
}

ow_status ow_constant_of_shape(const ow_tensor *out, double value, ow_error *error) {
    if (!out) return fail(error, OW_ERR_ARGUMENT, "ow_constant_of_shape: out is NULL");
    Span span;
    TRY(tensor_check(out, "out", &span, error));
    ow_tensor shape = ow_tensor_view((void *)out->shape, OW_I64, 1, (int64_t[]){out->rank});
    ow_argument arguments[] = {ow_arg_tensor(NULL, &shape), ow_arg_real(NULL, value),
                               ow_arg_tensor("out", out)};
    return call_standard("constant_of_shape", arguments, COUNT_OF(arguments), NULL, error);
}
