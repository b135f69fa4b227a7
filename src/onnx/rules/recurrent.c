/* RNN, GRU and LSTM, and ONNX Runtime's LSTM with 8-bit weights.
 *
 * What the inputs add to the gates does not depend on the state, so it is one product for all
 * steps. The loop is left with one product and a formula, for both directions at once:
 *
 *     projected[t, d, b, g] = sum(i: x[t, b, i] * w[d, g, i]) + bias[d, g]
 *     for t in 0..L { hidden[d, b, k] = f(projected[t, d, b, k] + sum(j: hidden[d, b, j] * ...)) }
 *
 * A backward direction has its time reversed before the loop and after it. With sequence_lens, it
 * so meets the padding first, and keeps its initial state until its sequence begins. */
#include "onnx/rules/axes.h"
#include "onnx/rules/quantize.h"

#include <strings.h>

enum { INPUT, WEIGHTS, RECURRENCE, BIASES, LENGTHS, FIRST_HIDDEN, FIRST_CELL, PEEPHOLES };
enum { WEIGHTS_SCALE = PEEPHOLES + 1, RECURRENCE_SCALE = WEIGHTS_SCALE + 2 }; /* then zero points */

/* In the order of cell_activation() in ops/onnx/recurrent.ow. */
static const struct {
    const char *name;
    int setting_count; /* it takes none, alpha, or alpha and beta */
    float alpha, beta;
} activation_kinds[] = {{"Sigmoid"},
                        {"Tanh"},
                        {"Relu"},
                        {"Affine", 2, 1, 0},
                        {"LeakyRelu", 1, 0.01F},
                        {"ThresholdedRelu", 1, 1},
                        {"ScaledTanh", 2, 1, 1},
                        {"HardSigmoid", 2, 0.2F, 0.5F},
                        {"Elu", 1, 1},
                        {"Softsign"},
                        {"Softplus"}};

enum { SIGMOID, TANH, MOST_ACTIVATIONS = 3 };

typedef struct Activation {
    int kind;
    double alpha, beta;
} Activation;

/* A node, with its arrays laid out as for layout 0. */
typedef struct Layer {
    ow_type type;
    bool is_batch_first, is_quantized;
    int directions, forwards; /* the forward ones come first */
    const Size *steps, *batch, *width, *all_gates;
    Quantized w, r; /* float weights have only `codes` */
    Array *x, *input_bias, *state_bias, *lengths;
    int activation_count; /* of each direction */
    Activation activations[2][MOST_ACTIVATIONS];
} Layer;

static int activation_kind(Trace *trace, const char *name) {
    for (int kind = 0; kind < COUNT_OF(activation_kinds); kind++)
        if (strcasecmp(name, activation_kinds[kind].name) == 0) return kind;
    Text known = text_new(trace->context);
    for (int kind = 0; kind < COUNT_OF(activation_kinds); kind++)
        text_add(&known, " %s", activation_kinds[kind].name);
    refuse(trace, OW_ERR_MODEL, "the activation '%.100s' must be one of:%s", name, known.bytes);
}

static double take_setting(RealList *list, double fallback) {
    if (!list->count) return fallback;
    list->count--;
    return *list->items++;
}

/* Only an activation that has an alpha or a beta takes the next of those. */
static void read_activations(Trace *trace, Layer *layer, IntegerList defaults) {
    const Attribute *names = find_attribute(trace->node->attributes, "activations");
    int count = layer->activation_count = defaults.count;
    /* RNN's own default names two, even for one direction. */
    if (names && names->texts.count != layer->directions * count &&
        !(count == 1 && names->texts.count == 2))
        refuse(trace, OW_ERR_MODEL, "the attribute 'activations' must have %d names, but has %d",
               layer->directions * count, names->texts.count);
    RealList alphas = reals_attribute(trace, "activation_alpha");
    RealList betas = reals_attribute(trace, "activation_beta");
    for (int i = 0; i < layer->directions * count; i++) {
        int kind = names ? activation_kind(trace, names->texts.items[i].start)
                         : (int)defaults.items[i % count];
        Activation *activation = &layer->activations[i / count][i % count];
        activation->kind = kind;
        if (activation_kinds[kind].setting_count > 0)
            activation->alpha = take_setting(&alphas, activation_kinds[kind].alpha);
        if (activation_kinds[kind].setting_count > 1)
            activation->beta = take_setting(&betas, activation_kinds[kind].beta);
    }
}

static bool directions_are_alike(const Layer *layer) {
    for (int i = 0; i < layer->activation_count; i++) {
        Activation first = layer->activations[0][i];
        Activation last = layer->activations[layer->directions - 1][i];
        if (first.kind != last.kind || first.alpha != last.alpha || first.beta != last.beta)
            return false;
    }
    return true;
}

static Array *with_shape(Trace *trace, Array *array, SizeList shape, const char *name) {
    agreed_shape(trace, array->shape, shape,
                 format_text(trace->context, "the shapes that %s has and needs", name));
    return array;
}

static Array *input_or_zeros(Trace *trace, int position, SizeList shape, const char *name) {
    Array *x = required_input(trace, INPUT);
    if (!optional_input(trace, position)) return repeated_number(trace, x->type, shape, 0);
    return with_shape(trace, input_like(trace, position, x), shape, name);
}

static Array *read_lengths(Trace *trace, const Layer *layer) {
    if (!optional_input(trace, LENGTHS))
        return broadcast_to(trace, array_of_sizes(trace, OW_I64, SCALAR, SHAPE(layer->steps)),
                            SHAPE(layer->batch));
    return with_shape(trace, input_holding(trace, LENGTHS, HOLDS_INTEGERS), SHAPE(layer->batch),
                      "sequence_lens");
}

/* [directions, gates], from one for each direction or one for each gate too. */
static Array *by_gate(Trace *trace, const Layer *layer, Array *array, const char *name) {
    SizeList shape = SHAPE(fixed_size(trace, layer->directions), layer->all_gates);
    if (rank_of(array) != 1) return with_shape(trace, array, shape, name);
    with_shape(trace, array, list_slice(shape, 0, 1), name);
    return strided(trace, array, shape, (Course[]){{0, 1}, {0, 0}});
}

/* As [directions, gates, terms]. Quantised ones are stored with their gates last. */
static Quantized read_weights(Trace *trace, const Layer *layer, int position, const Size *terms) {
    const char *name = position == WEIGHTS ? "W" : "R";
    const Size *directions = fixed_size(trace, layer->directions);
    if (!layer->is_quantized)
        return (Quantized){with_shape(trace, input_like(trace, position, layer->x),
                                      SHAPE(directions, layer->all_gates, terms), name)};
    Array *codes = required_input(trace, position);
    if (codes->type != OW_U8 && codes->type != OW_I8)
        refuse(trace, OW_ERR_TYPE, "%s is %s, but must be u8 or i8", name,
               spell_array(trace, codes));
    with_shape(trace, codes, SHAPE(directions, terms, layer->all_gates), name);
    int scale = position == WEIGHTS ? WEIGHTS_SCALE : RECURRENCE_SCALE;
    return (Quantized){moved_axis(trace, codes, 2, 1),
                       by_gate(trace, layer, input_like(trace, scale, layer->x), "a scale"),
                       by_gate(trace, layer, input_like(trace, scale + 1, codes), "a zero point")};
}

static Layer read_layer(Trace *trace, int gates, IntegerList default_activations) {
    enum { FORWARD, REVERSE, BIDIRECTIONAL };
    int direction = choice_attribute(trace, "direction", "forward reverse bidirectional");
    int64_t layout = integer_attribute(trace, "layout", 0);
    if (layout != 0 && layout != 1) refuse(trace, OW_ERR_MODEL, "layout must be 0 or 1");
    if (!(real_attribute(trace, "clip", 1) > 0))
        refuse(trace, OW_ERR_MODEL, "clip must be positive");
    Array *x = input_holding(trace, INPUT, HOLDS_FLOATS), *r = required_input(trace, RECURRENCE);
    require_rank(trace, x, 3, 3, "X");
    require_rank(trace, r, 3, 3, "R");

    bool is_quantized = *trace->node->domain;
    Layer layer = {x->type, layout, is_quantized, direction == BIDIRECTIONAL ? 2 : 1,
                   direction != REVERSE};
    read_activations(trace, &layer, default_activations);
    layer.x = layout ? moved_axis(trace, x, 0, 1) : x;
    layer.steps = layer.x->shape.items[0];
    layer.batch = layer.x->shape.items[1];
    layer.width = r->shape.items[is_quantized ? 1 : 2];
    if (has_attribute(trace, "hidden_size"))
        layer.width = agreed_size(trace, fixed_size(trace, required_integer(trace, "hidden_size")),
                                  layer.width,
                                  is_quantized ? "hidden_size and the rows of R"
                                               : "hidden_size and the last extent of R");
    const Size *directions = fixed_size(trace, layer.directions);
    const Size *all = layer.all_gates = size_scale(trace->ir, layer.width, gates);
    layer.w = read_weights(trace, &layer, WEIGHTS, x->shape.items[2]);
    layer.r = read_weights(trace, &layer, RECURRENCE, layer.width);
    Array *biases =
        input_or_zeros(trace, BIASES, SHAPE(directions, size_scale(trace->ir, all, 2)), "B");
    layer.input_bias = sliced(trace, biases, 1, fixed_size(trace, 0), all, 1);
    layer.state_bias = sliced(trace, biases, 1, all, all, 1);
    layer.lengths = read_lengths(trace, &layer);
    return layer;
}

/* A copy, for the loop to write. */
static Array *first_state(Trace *trace, const Layer *layer, int position, const char *name) {
    const Size *directions = fixed_size(trace, layer->directions);
    SizeList shape = layer->is_batch_first ? SHAPE(layer->batch, directions, layer->width)
                                           : SHAPE(directions, layer->batch, layer->width);
    Array *state = input_or_zeros(trace, position, shape, name);
    return copied(trace, layer->is_batch_first ? moved_axis(trace, state, 0, 1) : state,
                  layer->type);
}

static void set_final_state(Trace *trace, const Layer *layer, int position, Array *state) {
    if (!wants_output(trace, position)) return;
    state = COMPUTE(trace, layer->type, state->shape, "final_state", state, layer->lengths);
    set_output(trace, position, layer->is_batch_first ? moved_axis(trace, state, 0, 1) : state);
}

static Array *turned(Trace *trace, const Layer *layer, Array *array) {
    if (layer->forwards == layer->directions) return array;
    return COMPUTE(trace, array->type, array->shape, "turn_backwards", array,
                   integer_argument(trace, layer->forwards));
}

/* The inputs are turned and not their projections, which are wider. */
static Array *projected_inputs(Trace *trace, const Layer *layer, Array *added_bias) {
    SizeList shape =
        spliced(trace, layer->x->shape, 1, 0, SHAPE(fixed_size(trace, layer->directions)));
    Array *x = layer->x;
    if (layer->is_quantized && optional_input(trace, LENGTHS))
        x = COMPUTE(trace, x->type, x->shape, "up_to_longest", x, layer->lengths);
    x = turned(trace, layer, strided(trace, x, shape, (Course[]){{0, 1}, {0, 0}, {1, 1}, {2, 1}}));
    shape = spliced(trace, shape, 3, 1, SHAPE(layer->all_gates));
    if (layer->is_quantized)
        return COMPUTE(trace, layer->type, shape, "project_quantized", x, layer->w.codes,
                       layer->w.scale, layer->w.zero, layer->input_bias, added_bias);
    return COMPUTE(trace, layer->type, shape, "project_inputs", x, layer->w.codes,
                   layer->input_bias, added_bias);
}

static Array *live_steps(Trace *trace, const Layer *layer) {
    const Size *directions = fixed_size(trace, layer->directions);
    SizeList shape = SHAPE(layer->steps, directions, layer->batch);
    if (!optional_input(trace, LENGTHS)) return repeated_number(trace, OW_BOOL, shape, 1);
    return turned(trace, layer,
                  COMPUTE(trace, OW_BOOL, shape, "live_steps", layer->lengths,
                          size_number(trace, layer->steps), size_number(trace, directions)));
}

/* Adds the parts of the arrays that belong to `count` directions from `first` on. */
static void add_directions(Trace *trace, ArrayList *arguments, ArrayList arrays, int axis,
                           int first, int count) {
    EACH(array, arrays) {
        bool is_whole = (*array)->is_number || size_is((*array)->shape.items[axis], count);
        PUSH(trace->context, *arguments,
             is_whole ? *array
                      : sliced(trace, *array, axis, fixed_size(trace, first),
                               fixed_size(trace, count), 1));
    }
}

static void add_settings(Trace *trace, ArrayList *arguments, const Layer *layer, int direction) {
    Context *context = trace->context;
    PUSH(context, *arguments, integer_argument(trace, optional_input(trace, LENGTHS) != NULL));
    PUSH(context, *arguments, integer_argument(trace, has_attribute(trace, "clip")));
    PUSH(context, *arguments, real_argument(trace, real_attribute(trace, "clip", 0)));
    for (int i = 0; i < layer->activation_count; i++) {
        Activation activation = layer->activations[direction][i];
        PUSH(context, *arguments, integer_argument(trace, activation.kind));
        PUSH(context, *arguments, real_argument(trace, activation.alpha));
        PUSH(context, *arguments, real_argument(trace, activation.beta));
    }
}

/* Returns Y, and sets Y_h. `own` are the arguments that only this kind of cell has, and
 * `added_bias` joins the input's. Directions with different activations get a loop each. */
static Array *run_layer(Trace *trace, const Layer *layer, Array *added_bias, ArrayList own) {
    const Size *directions = fixed_size(trace, layer->directions);
    Array *hidden = first_state(trace, layer, FIRST_HIDDEN, "initial_h");
    Array *projected = projected_inputs(trace, layer, added_bias);
    Array *live = live_steps(trace, layer);
    Array *y =
        new_array(trace, layer->type, SHAPE(layer->steps, directions, layer->batch, layer->width));
    int count = directions_are_alike(layer) ? layer->directions : 1;
    for (int first = 0; first < layer->directions; first += count) {
        ArrayList arguments = {0};
        add_directions(trace, &arguments, ARRAYS(projected), 1, first, count);
        add_directions(trace, &arguments, ARRAYS(layer->r.codes), 0, first, count);
        add_directions(trace, &arguments, ARRAYS(live), 1, first, count);
        add_settings(trace, &arguments, layer, first);
        add_directions(trace, &arguments, own, 0, first, count);
        add_directions(trace, &arguments, ARRAYS(hidden), 0, first, count);
        add_directions(trace, &arguments, ARRAYS(y), 1, first, count);
        call_with(trace, trace->formula, arguments);
    }
    set_final_state(trace, layer, 1, hidden);
    y = turned(trace, layer, y);
    return layer->is_batch_first ? moved_axis(trace, y, 2, 0) : y;
}

static Array *flag(Trace *trace, const char *name) {
    return integer_argument(trace, integer_attribute(trace, name, 0) != 0);
}

static Array *rnn(Trace *trace) {
    Layer layer = read_layer(trace, 1, INTEGERS(TANH));
    return run_layer(trace, &layer, layer.state_bias, (ArrayList){0});
}

/* The reset gate may scale the state's bias, so that is added in the loop. */
static Array *gru(Trace *trace) {
    Layer layer = read_layer(trace, 3, INTEGERS(SIGMOID, TANH));
    return run_layer(trace, &layer, repeated_number(trace, layer.type, layer.state_bias->shape, 0),
                     ARRAYS(layer.state_bias, flag(trace, "linear_before_reset")));
}

static Array *lstm(Trace *trace) {
    Layer layer = read_layer(trace, 4, INTEGERS(SIGMOID, TANH, TANH));
    Array *cell = first_state(trace, &layer, FIRST_CELL, "initial_c");
    Array *peepholes = input_or_zeros(
        trace, PEEPHOLES,
        SHAPE(fixed_size(trace, layer.directions), size_scale(trace->ir, layer.width, 3)), "P");
    Array *peeps = integer_argument(trace, optional_input(trace, PEEPHOLES) != NULL);
    Array *unused = repeated_number(trace, layer.type, layer.state_bias->shape, 0);
    Array *y = run_layer(trace, &layer, layer.state_bias,
                         ARRAYS(integer_argument(trace, layer.is_quantized),
                                layer.is_quantized ? layer.r.scale : unused,
                                layer.is_quantized ? layer.r.zero : unused, peeps, peepholes,
                                flag(trace, "input_forget"), cell));
    set_final_state(trace, &layer, 2, cell);
    return y;
}

const Rule recurrent_rules[] = {{"RNN", 7, 3, 6, rnn, "rnn_steps"},
                                {"GRU", 7, 3, 6, gru, "gru_steps"},
                                {"LSTM", 7, 3, 8, lstm, "lstm_steps"},
                                {NULL}};

const Rule microsoft_recurrent_rules[] = {{"DynamicQuantizeLSTM", 1, 12, 12, lstm, "lstm_steps"},
                                          {NULL}};
