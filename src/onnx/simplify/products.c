/* Gemm in the place of a MatMul of matrices with what surrounds it. */
#include "onnx/simplify/pass.h"

/* Runtimes have Gemm for floats alone. */
static bool is_float_matrix(const Array *array) {
    return array && rank_of(array) == 2 && type_is_float(array->type);
}

static bool is_dequantized(const GraphValue *value) {
    const GraphNode *node = value ? value->producer : NULL;
    if (node_is(node, "Transpose") && node_input(node, 0)) node = node_input(node, 0)->producer;
    return node_is_named(node, "DequantizeLinear");
}

/* Runtimes find their quantised kernels by the form that a quantiser has left. */
static bool multiplies_matrices(Pass *pass, const GraphNode *node) {
    if (is_dequantized(node_input(node, 0)) || is_dequantized(node_input(node, 1))) return false;
    return is_float_matrix(input_array(pass, node, 0)) &&
           is_float_matrix(input_array(pass, node, 1));
}

static GraphNode *bare_product(Pass *pass, const GraphValue *value) {
    GraphNode *product = made_only_for(pass, value, "MatMul");
    if (product) return multiplies_matrices(pass, product) ? product : NULL;
    product = made_only_for(pass, value, "Gemm");
    return product && !is_dequantized(node_input(product, 1)) && !node_input(product, 2) &&
                   node_real(product, "beta", 1) == 1
               ? product
               : NULL;
}

/* Gemm broadcasts what it adds, but not the product. */
bool form_gemm(Pass *pass, GraphNode *node) {
    if (!is_known(node, "Add")) return false;
    const Array *sum = output_array(pass, node);
    for (int side = 0; side < 2 && is_float_matrix(sum); side++) {
        const GraphNode *product = bare_product(pass, node_input(node, side));
        const Array *result = input_array(pass, node, side);
        if (!product || !result || !list_equals(result->shape, sum->shape)) continue;
        if (node_input(node, side)->graph != pass->graph) continue; /* not into a loop */
        become(pass, node, "Gemm",
               VALUES(node_input(product, 0), node_input(product, 1), node_input(node, 1 - side)));
        node->attributes = product->attributes;
        return true;
    }
    return false;
}

/* A constant's transpose stays when the constant has other uses. Here it costs nothing. */
bool absorb_transpose(Pass *pass, GraphNode *node) {
    enum { OPTIONAL_ADDEND_SINCE = 11 };
    bool may_be_gemm = is_known(node, "MatMul") && node->opset >= OPTIONAL_ADDEND_SINCE;
    if (!(may_be_gemm || is_known(node, "Gemm")) || !multiplies_matrices(pass, node)) return false;
    for (int side = 0; side < 2; side++) {
        const GraphNode *inner = made_by(node_input(node, side), "Transpose");
        IntegerList order = inner ? order_of_transpose(pass, inner) : (IntegerList){0};
        if (order.count != 2 || order.items[0] != 1) continue;
        const char *flag = side ? "transB" : "transA";
        node->op = "Gemm";
        set_integer(pass, node, flag, !node_integer(node, flag, 0));
        set_input(pass, node, side, node_input(inner, 0));
        return true;
    }
    return false;
}
