/* A call's arguments, matched to an operator's operands and reduced to a signature, symbols and
 * addresses. This runs for every call, so it allocates only to convert a list of numbers. */
#ifndef OW_CALL_BINDING_H
#define OW_CALL_BINDING_H

#include "compile/compile.h"

typedef struct Slot {
    const ow_tensor *tensor; /* NULL for a lone number, or a result that is not given */
    Number number;           /* its type is OW_AUTO if there is none */
    bool is_typed;           /* the tensor's type counts */
    bool is_widened;         /* it counts as f32 */
    int first_symbol;
    Span span;
    char *data;
    Bits element;    /* a lone number, as the operand's type */
    void *converted; /* a literal's elements likewise; owned */
} Slot;

typedef struct Call {
    const Definition *definition;
    ow_error *error;
    bool needs_data;
    uint32_t on_devices; /* the operands whose tensors are, as bits */
    Signature signature;
    Slot slots[OW_MAX_OPERANDS];
    int symbol_count;
    int64_t symbols[2 * OW_MAX_RANK * OW_MAX_OPERANDS];
} Call;

/* Fails with a message that starts with the operator's name. */
#define REFUSE(call, status, format, ...)                                                          \
    fail((call)->error, status, "%s: " format, (call)->definition->name->name, __VA_ARGS__)

static inline const char *operand_name(const Call *call, int position) {
    return call->definition->operands.items[position].name->name;
}

static inline uint32_t bit_at(int position) {
    return (uint32_t)1 << position;
}

static inline Request request_of(const Call *call) {
    return (Request){call->definition, &call->signature, call->symbols, call->symbol_count};
}

/* After binding: whether kernels get the address of a tensor's elements, not a size or a number. */
static inline bool goes_by_address(const Call *call, int position) {
    return call->slots[position].is_typed || call->slots[position].converted;
}

static inline Number element_at(const ow_tensor *tensor, int64_t position) {
    return (Number){tensor->type, scalar_load(tensor->type, tensor_element(tensor, position))};
}

/* Takes all the steps below, once `needs_data` is set. End it, whatever this returns. */
ow_status start_call(Call *call, const ow_operator *op, const ow_argument *arguments, int count,
                     ow_error *error);
void end_call(Call *call);

/* The steps, in order. */
ow_status match_arguments(Call *call, const ow_argument *arguments, int count);
ow_status choose_types(Call *call);
ow_status bind_values(Call *call);
ow_status check_memory(Call *call);

/* Puts a tensor of the same type and shape in the place of one that goes by address. */
void rebind_tensor(Call *call, int position, const ow_tensor *tensor);

#endif
