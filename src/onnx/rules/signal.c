/* DFT, STFT, the windows and the mel matrix.
 *
 * A transform takes one of three ways, by its length n:
 *
 *     fixed and short           one product with a constant matrix
 *     fixed, of small factors   n = p * q: transforms of length p, twiddles, and then of length q
 *     any other, or free        a convolution of a length 2^k, by a loop of k stages
 *
 * The last two cost n log n. In the last, 2^k and k are formulas of n, so one plan serves every
 * length. */
#include "onnx/rules/axes.h"
#include "onnx/rules/movement.h"

enum {
    LONGEST_PRODUCT = 256, /* beyond it, two rounds of short products cost less than one long one */
    LARGEST_RADIX = 64,
    LENGTH_BITS = 31 /* so that the square of a position fits i64 */
};

/* What is wanted of a transform: the first `bins`, with `parts` 1 for only their real parts. */
typedef struct Spectrum {
    const Size *bins;
    int parts, sign;
    const Size *divisor;
} Spectrum;

/* A signal is [..., n, parts]. This gives its shape with those two replaced. */
static SizeList ending_in(Trace *trace, const Array *signal, SizeList end) {
    return spliced(trace, signal->shape, rank_of(signal) - 2, 2, end);
}

static SizeList spectrum_shape(Trace *trace, const Array *signal, Spectrum wanted) {
    return ending_in(trace, signal, SHAPE(wanted.bins, fixed_size(trace, wanted.parts)));
}

/* As [n, parts of a sample, bins, parts of a bin]. */
static Array *transform_matrix(Trace *trace, const Array *x, Spectrum wanted) {
    const Size *n = extent_of(trace, x, -2), *parts = extent_of(trace, x, -1);
    return COMPUTE(trace, x->type, SHAPE(n, parts, wanted.bins, fixed_size(trace, wanted.parts)),
                   "dft_matrix", size_number(trace, n), size_number(trace, parts),
                   size_number(trace, wanted.bins), integer_argument(trace, wanted.parts),
                   integer_argument(trace, wanted.sign), size_number(trace, wanted.divisor));
}

static Array *times_matrix(Trace *trace, Array *x, Array *matrix) {
    return COMPUTE(trace, x->type, ending_in(trace, x, list_slice(matrix->shape, 2, 2)),
                   "dft_product", x, matrix);
}

/* The largest factor of n up to its root and LARGEST_RADIX, or failing that, one that is still
 * short enough for a product. 1 if there is none. */
static int64_t first_radix(int64_t n) {
    for (int64_t radix = LARGEST_RADIX; radix > 1; radix--)
        if (n % radix == 0 && radix * radix <= n) return radix;
    for (int64_t radix = LARGEST_RADIX + 1; radix <= LONGEST_PRODUCT; radix++)
        if (n % radix == 0) return radix;
    return 1;
}

static bool has_small_factors(int64_t n) {
    while (n > LONGEST_PRODUCT && first_radix(n) > 1) n /= first_radix(n);
    return n <= LONGEST_PRODUCT;
}

static Array *with_digits_swapped(Trace *trace, Array *x) {
    return moved_axis(trace, x, rank_of(x) - 3, rank_of(x) - 2);
}

/* Cooley and Tukey's split: sample a * q + b goes to bin c + p * d through a transform from a to c,
 * a twiddle by b * c, and a transform from b to d. */
static Array *by_products(Trace *trace, Array *x, Spectrum wanted) {
    int64_t n = extent_of(trace, x, -2)->hint;
    if (n <= LONGEST_PRODUCT) return times_matrix(trace, x, transform_matrix(trace, x, wanted));
    const Size *p = fixed_size(trace, first_radix(n)), *q = fixed_size(trace, n / p->hint);
    Array *y = reshaped(trace, x, ending_in(trace, x, SHAPE(p, q, extent_of(trace, x, -1))));
    y = with_digits_swapped(trace, y);
    Array *matrix = transform_matrix(trace, y, (Spectrum){p, 2, wanted.sign, fixed_size(trace, 1)});
    y = times_matrix(trace, y, moved_axis(trace, matrix, 3, 2));
    y = COMPUTE(trace, y->type, y->shape, "dft_twiddle", y, integer_argument(trace, wanted.sign));
    y = moved_axis(trace, y, rank_of(y) - 1, rank_of(y) - 3); /* [..., q, 2, p] to [..., p, q, 2] */
    Spectrum rest = wanted;
    rest.bins = size_ceil_div(trace->ir, wanted.bins, p);
    y = with_digits_swapped(trace, by_products(trace, y, rest));
    rest.bins = size_mul(trace->ir, rest.bins, p);
    y = reshaped(trace, y, spectrum_shape(trace, x, rest));
    return sliced(trace, y, rank_of(y) - 2, fixed_size(trace, 0), wanted.bins, 1);
}

/* An operation that no bounds simplify, and that so leaves no guard on the length. */
static const Size *opaque(Trace *trace, SizeKind kind, const Size *left, int64_t right) {
    const Size *constant = fixed_size(trace, right);
    return (size_is_constant(left) ? size_apply : size_atom)(trace->ir, kind, left, constant);
}

static Array *by_convolution(Trace *trace, Array *x, Spectrum wanted) {
    Ir *ir = trace->ir;
    /* Each power of two below n doubles the least one that holds n. */
    const Size *last = size_offset(ir, extent_of(trace, x, -2), -1);
    const Size *half = fixed_size(trace, 1), *stages = half;
    for (int bit = 0; bit < LENGTH_BITS; bit++) {
        int64_t power = (int64_t)1 << bit;
        const Size *is_below = opaque(trace, SIZE_MINIMUM, opaque(trace, SIZE_DIV, last, power), 1);
        half = size_add(ir, half, size_scale(ir, is_below, power));
        stages = size_add(ir, stages, is_below);
    }
    return COMPUTE(trace, x->type, spectrum_shape(trace, x, wanted), "chirp_dft", x,
                   size_number(trace, opaque(trace, SIZE_MAXIMUM, half, 1)),
                   size_number(trace, opaque(trace, SIZE_MAXIMUM, stages, 1)),
                   size_number(trace, wanted.bins), integer_argument(trace, wanted.parts),
                   integer_argument(trace, wanted.sign), size_number(trace, wanted.divisor));
}

static Array *transformed(Trace *trace, Array *x, Spectrum wanted) {
    if (!is_running(trace)) return bare_array(trace, x->type, spectrum_shape(trace, x, wanted));
    const Size *n = extent_of(trace, x, -2);
    bool splits = size_is_constant(n) && has_small_factors(n->hint);
    return (splits ? by_products : by_convolution)(trace, x, wanted);
}

static const Size *require_positive(Trace *trace, const Size *size, const char *what) {
    if (surely_less(trace, size, fixed_size(trace, 1)))
        refuse(trace, OW_ERR_SHAPE, "%s must be positive, but is %s", what,
               spell_size(trace, size));
    return size;
}

static const Size *size_input(Trace *trace, int position) {
    return size_in(trace, input_holding(trace, position, HOLDS_INTEGERS));
}

/* `parts` is 1 or 2 where only real or only complex numbers will do, and else 0. */
static void check_parts(Trace *trace, const Array *x, int parts) {
    const Size *found = extent_of(trace, x, -1);
    if (surely_less(trace, found, fixed_size(trace, parts ? parts : 1)) ||
        surely_less(trace, fixed_size(trace, parts ? parts : 2), found))
        refuse(trace, OW_ERR_SHAPE, "the last extent of %s must be %s", spell_array(trace, x),
               parts == 1   ? "1, as a onesided transform takes real numbers"
               : parts == 2 ? "2, as a onesided inverse takes complex numbers"
                            : "1 for real numbers or 2 for complex ones");
}

static const Size *onesided_bins(Trace *trace, const Size *n) {
    return size_offset(trace->ir, size_div(trace->ir, n, fixed_size(trace, 2)), 1);
}

static int signal_axis(Trace *trace, int rank) {
    int64_t given = trace->opset < 20          ? integer_attribute(trace, "axis", 1)
                    : optional_input(trace, 2) ? fixed_value(trace, size_input(trace, 2))
                                               : -2;
    int axis = normal_axis(trace, given, rank);
    if (axis == rank - 1)
        refuse(trace, OW_ERR_SHAPE,
               "the axis cannot be the last, which holds the real and imaginary parts");
    return axis;
}

static Array *dft(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_FLOATS);
    require_rank(trace, x, 2, OW_MAX_RANK, "the input");
    bool is_inverse = integer_attribute(trace, "inverse", 0) != 0;
    bool is_onesided = integer_attribute(trace, "onesided", 0) != 0;
    bool gives_reals = is_inverse && is_onesided;
    check_parts(trace, x, gives_reals ? 2 : is_onesided);
    promise_rank(trace, x->type, rank_of(x));
    int axis = signal_axis(trace, rank_of(x)), inner = rank_of(x) - 2;
    const Size *extent = x->shape.items[axis];
    const Size *n = optional_input(trace, 1) ? size_input(trace, 1)
                    : gives_reals ? size_scale(trace->ir, size_offset(trace->ir, extent, -1), 2)
                                  : extent;
    require_positive(trace, n, "the length of the transform");

    x = moved_axis(trace, x, axis, inner);
    if (gives_reals || n != extent)
        x = COMPUTE(trace, x->type, spliced(trace, x->shape, inner, 1, SHAPE(n)),
                    gives_reals ? "mirrored_spectrum" : "signal_of_length", x,
                    size_number(trace, n));
    Spectrum wanted = {is_onesided && !is_inverse ? onesided_bins(trace, n) : n,
                       gives_reals ? 1 : 2, is_inverse ? 1 : -1,
                       is_inverse ? n : fixed_size(trace, 1)};
    return moved_axis(trace, transformed(trace, x, wanted), inner, axis);
}

static Array *stft(Trace *trace) {
    enum { SIGNAL, STEP, WINDOW, FRAME_LENGTH };
    Ir *ir = trace->ir;
    Array *x = input_holding(trace, SIGNAL, HOLDS_FLOATS);
    /* PyTorch's exporter leaves out the last axis of a real signal. */
    if (rank_of(x) == 2)
        x = reshaped(trace, x, spliced(trace, x->shape, 2, 0, SHAPE(fixed_size(trace, 1))));
    require_rank(trace, x, 3, 3, "the signal");
    bool is_onesided = integer_attribute(trace, "onesided", 1) != 0;
    check_parts(trace, x, is_onesided);
    promise_rank(trace, x->type, 4);

    Array *window = optional_input(trace, WINDOW) ? input_like(trace, WINDOW, x) : NULL;
    if (window) require_rank(trace, window, 1, 1, "the window");
    const Size *length = x->shape.items[1], *n = window ? window->shape.items[0] : length;
    if (optional_input(trace, FRAME_LENGTH)) {
        const Size *given = size_input(trace, FRAME_LENGTH);
        n = window ? agreed_size(trace, given, n, "frame_length and the window's length") : given;
    }
    require_positive(trace, n, "the length of a frame");
    const Size *step = require_positive(trace, size_input(trace, STEP), "frame_step");
    if (surely_less(trace, length, n))
        refuse(trace, OW_ERR_SHAPE, "the signal has %s samples, fewer than a frame of %s",
               spell_size(trace, length), spell_size(trace, n));

    const Size *count = size_offset(ir, size_div(ir, size_sub(ir, length, n), step), 1);
    Array *frames = COMPUTE(trace, x->type, SHAPE(x->shape.items[0], count, n, x->shape.items[2]),
                            "windowed_frames", x,
                            window ? window : repeated_number(trace, x->type, SHAPE(n), 1),
                            size_number(trace, step), size_number(trace, count));
    Spectrum wanted = {is_onesided ? onesided_bins(trace, n) : n, 2, -1, fixed_size(trace, 1)};
    Array *y = transformed(trace, frames, wanted);
    if (!is_running(trace) || fixed_value(trace, x->shape.items[2]) != 1) return y;
    return COMPUTE(trace, y->type, y->shape, "with_upper_phase", y);
}

/* a0 - a1 cos(t) + a2 cos(2 t), over one turn of t. */
static Array *cosine_window(Trace *trace, double a0, double a1, double a2) {
    ow_type type = type_attribute(trace, "output_datatype", OW_F32);
    const Size *n = require_nonnegative(trace, size_input(trace, 0), "the size");
    const Size *period =
        integer_attribute(trace, "periodic", 1)
            ? n
            : greater_size(trace, size_offset(trace->ir, n, -1), fixed_size(trace, 0));
    return COMPUTE(trace, type, SHAPE(n), "cosine_window", size_number(trace, n),
                   size_number(trace, period), real_argument(trace, a0), real_argument(trace, a1),
                   real_argument(trace, a2));
}

static Array *hann_window(Trace *trace) {
    return cosine_window(trace, 0.5, 0.5, 0);
}

static Array *hamming_window(Trace *trace) {
    if (trace->opset < 29) return cosine_window(trace, 25.0 / 46, 21.0 / 46, 0);
    return cosine_window(trace, real_attribute(trace, "alpha", 0.54),
                         real_attribute(trace, "beta", 0.46), 0);
}

static Array *blackman_window(Trace *trace) {
    return cosine_window(trace, 0.42, 0.5, 0.08);
}

static Array *mel_weight_matrix(Trace *trace) {
    const Size *bands = require_nonnegative(trace, size_input(trace, 0), "num_mel_bins");
    const Size *n = require_positive(trace, size_input(trace, 1), "dft_length");
    Array *lower = input_holding(trace, 3, HOLDS_FLOATS);
    return COMPUTE(trace, type_attribute(trace, "output_datatype", OW_F32),
                   SHAPE(onesided_bins(trace, n), bands), "mel_weights", size_number(trace, bands),
                   size_number(trace, n),
                   one_number(trace, input_holding(trace, 2, HOLDS_INTEGERS), "sample_rate"),
                   one_number(trace, lower, "lower_edge_hertz"),
                   one_number(trace, input_like(trace, 4, lower), "upper_edge_hertz"));
}

const Rule signal_rules[] = {{"DFT", 17, 1, 3, dft},
                             {"STFT", 17, 2, 4, stft},
                             {"HannWindow", 17, 1, 1, hann_window},
                             {"HammingWindow", 17, 1, 1, hamming_window},
                             {"BlackmanWindow", 17, 1, 1, blackman_window},
                             {"MelWeightMatrix", 17, 5, 5, mel_weight_matrix},
                             {NULL}};
