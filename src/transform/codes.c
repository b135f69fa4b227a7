/* Keeps a product's right factor as narrow in memory as its codes: the few bits that each element
 * is decoded from. Codes of 4 bits or fewer go into 32-bit words, so that a shift and a mask give
 * one in each lane. Scales and zero points that change from block to block split the sum.
 *
 *     sum(k: x[k] * (f32(nibble(q[n, k / 2], k % 2)) * s[n, k / 32]))
 *  -> sum(g, w, p: x[32 * g + 8 * w + p] * (f32(words[n, g, w] >> 4 * p & 15) * s[n, g])) */
#include "transform/products.h"

enum {
    WORD_BITS = 32,
    MOST_PACKED_BITS = 4,
    MOST_CODE_BITS = 16,
    MOST_NODES = 160,
    MOST_COST = 24, /* of decoding one vector */
    SMALLEST_BLOCK = 8
};

static int bits_of(const Expr *node) {
    return type_is_float(node->type) ? 8 * type_size(node->type) : bits_within(value_bounds(node));
}

static const Expr *number(Ir *ir, ow_type type, int64_t value) {
    return expr_constant(ir, type, scalar_wrap(type, (Bits)value));
}

const Expr *expr_plus(Ir *ir, const Expr *value, int64_t amount) {
    if (value->kind == EXPR_APPLY && (value->op == OP_ADD || value->op == OP_SUB) &&
        value->operands[1]->kind == EXPR_CONSTANT) {
        Bits own = value->operands[1]->bits;
        amount = (int64_t)((Bits)amount + (value->op == OP_ADD ? own : -own));
        value = value->operands[0];
    }
    return amount ? expr_apply(ir, OP_ADD, value, number(ir, value->type, amount)) : value;
}

/* ---- Words ---- */

/* Lets a remainder of an index become a constant. */
static const Expr *fold_remainder(Ir *ir, const Expr *node, void *state) {
    (void)state;
    if (!expr_applies(node, OP_MOD) || node->type != OW_I64 ||
        node->operands[0]->kind != EXPR_SIZE || node->operands[1]->kind != EXPR_CONSTANT ||
        (int64_t)node->operands[1]->bits < 1)
        return node;
    const Size *divisor = size_constant(ir, (int64_t)node->operands[1]->bits);
    return expr_size(ir, OW_I64, size_mod(ir, node->operands[0]->sizes.items[0], divisor));
}

/* The byte whose bits from `shift` on are the lowest `bits` of the node, or NULL. */
static const Expr *source_byte(const Expr *node, int bits, int *shift) {
    if (!type_is_integer(node->type) || *shift + bits > 8) return NULL;
    if (node->kind == EXPR_LOAD) return type_size(node->type) == 1 && !node->inside ? node : NULL;
    if (node->kind == EXPR_CAST) return source_byte(node->operands[0], bits, shift);
    const Expr *right = node->operands[1];
    if (node->kind != EXPR_APPLY || !right || right->kind != EXPR_CONSTANT) return NULL;
    Bits mask = (((Bits)1 << bits) - 1) << *shift;
    if (node->op == OP_SHIFT_RIGHT && right->bits < 8)
        *shift += (int)right->bits;
    else if (node->op != OP_BIT_AND || (right->bits & mask) != mask)
        return NULL;
    return source_byte(node->operands[0], bits, shift);
}

/* The four bytes from an operand's element on, along a dimension, or NULL. */
static const Expr *load_word(const Finder *finder, const Expr *byte, int dimension) {
    Ir *ir = finder->program->ir;
    const Size *four = size_constant(ir, 4), *subscript = byte->sizes.items[dimension];
    if (byte->buffer->kind != BUFFER_OPERAND || finder->program->has_overlaps ||
        !is_plain_load(ir, byte) || !size_is(size_mod(ir, subscript, four), 0) ||
        !guard_equals(ir, byte->buffer->strides.items[dimension], 1))
        return NULL;
    Buffer *view = duplicate(ir->context, byte->buffer, sizeof *view);
    view->type = OW_I32;
    view->same_as = memory_of(byte->buffer);
    view->shape = list_join(ir->context, (SizeList){0}, view->shape);
    view->strides = list_join(ir->context, (SizeList){0}, view->strides);
    view->shape.items[dimension] = size_div(ir, view->shape.items[dimension], four);
    view->strides.items[dimension] = four;
    SizeList subscripts = list_join(ir->context, (SizeList){0}, byte->sizes);
    subscripts.items[dimension] = size_div(ir, subscript, four);
    return expr_load(ir, view, subscripts, NULL);
}

/* If the codes are bits of four neighbouring bytes, it returns their word and where each lies. */
static const Expr *source_word(const Finder *finder, ExprList codes, int bits, int *shifts) {
    Ir *ir = finder->program->ir;
    const Expr *first = codes.count ? source_byte(codes.items[0], bits, &(int){0}) : NULL;
    int dimension = -1, highest = 0;
    for (int i = 0; first && i < codes.count; i++) {
        const Expr *byte = source_byte(codes.items[i], bits, &shifts[i]);
        if (!byte || byte->buffer != first->buffer) return NULL;
        for (int d = 0; d < byte->sizes.count; d++) {
            const Size *distance = size_sub(ir, byte->sizes.items[d], first->sizes.items[d]);
            if (size_is(distance, 0)) continue;
            if (!size_is_constant(distance) || distance->hint < 0 || distance->hint > 3 ||
                (dimension >= 0 && d != dimension))
                return NULL;
            dimension = d;
            shifts[i] += 8 * (int)distance->hint;
            highest = distance->hint > highest ? (int)distance->hint : highest;
        }
    }
    return first && highest == 3 ? load_word(finder, first, dimension) : NULL;
}

/* The value at a position along an index, and 0 past its end. */
static const Expr *padded(Ir *ir, const Expr *value, const Size *along, const Size *position) {
    const Size *last = size_offset(ir, index_extent(along), -1);
    const Expr *exists =
        expr_apply(ir, OP_AT_MOST, expr_size(ir, OW_I64, position), expr_size(ir, OW_I64, last));
    return expr_select(ir, exists, expr_substitute(ir, value, along, size_min(ir, position, last)),
                       expr_constant(ir, value->type, 0));
}

static bool divides(Ir *ir, int64_t divisor, const Size *size) {
    return proved_equal(ir, size_mod(ir, size, size_constant(ir, divisor)), size_constant(ir, 0));
}

static const Expr *shifted(Ir *ir, Operation op, const Expr *word, int amount) {
    return amount ? expr_apply(ir, op, word, number(ir, OW_I32, amount)) : word;
}

/* Takes off a constant that only flips the code's highest bit, as one XOR does that for a word. */
static const Expr *without_flip(Ir *ir, const Expr *code, int bits, bool *is_flipped) {
    const Expr *right = code->operands[1];
    *is_flipped = expr_applies(code, OP_ADD) && right->kind == EXPR_CONSTANT &&
                  (right->bits & ((1U << bits) - 1)) == 1U << (bits - 1);
    return expr_rewrite(ir, *is_flipped ? code->operands[0] : code, fold_remainder, NULL);
}

const Expr *words_of(Finder *finder, const Expr *code, const Size *along, const Size *word,
                     WordFormat format) {
    Ir *ir = finder->program->ir;
    int count = format.fields * format.planes, shifts[WORD_BITS] = {0};
    bool is_whole = divides(ir, count, index_extent(along)), is_flipped[WORD_BITS] = {0};
    ExprList codes = {0};
    for (int i = 0; i < count; i++) {
        const Size *position = size_offset(ir, size_scale(ir, word, count), i);
        const Expr *own = is_whole ? expr_substitute(ir, code, along, position)
                                   : padded(ir, code, along, position);
        PUSH(ir->context, codes, without_flip(ir, own, format.bits, &is_flipped[i]));
    }
    const Expr *source = source_word(finder, codes, format.bits, shifts), *joined = NULL;
    const Expr *mask = number(ir, OW_I32, (1 << format.bits) - 1);
    bool is_in_order = source;
    uint32_t flips = 0;
    for (int i = 0; i < count; i++) {
        int shift =
            i % format.fields * (WORD_BITS / format.fields) + i / format.fields * format.bits;
        const Expr *own = source ? shifted(ir, OP_SHIFT_RIGHT, source, shifts[i]) : codes.items[i];
        own = shifted(ir, OP_SHIFT_LEFT, expr_apply(ir, OP_BIT_AND, own, mask), shift);
        joined = joined ? expr_apply(ir, OP_BIT_OR, joined, own) : own;
        is_in_order &= shift == shifts[i];
        flips |= (uint32_t)is_flipped[i] << (shift + format.bits - 1);
    }
    if (is_in_order) joined = source;
    return flips ? expr_apply(ir, OP_BIT_XOR, joined, number(ir, OW_I32, flips)) : joined;
}

const Expr *plane_of(Ir *ir, const Expr *word, const Size *plane, WordFormat format) {
    if (!plane) return word;
    uint32_t mask = 0;
    for (int field = 0; field < format.fields; field++)
        mask |= ((1U << format.bits) - 1) << field * (WORD_BITS / format.fields);
    const Expr *amount = expr_size(ir, OW_I32, size_scale(ir, plane, format.bits));
    return expr_apply(ir, OP_BIT_AND, expr_apply(ir, OP_SHIFT_RIGHT, word, amount),
                      number(ir, OW_I32, mask));
}

/* ---- What stands beside the codes ---- */

/* It is stored no wider than it needs to be. */
static const Expr *plain_side(Finder *finder, const Expr *side) {
    Ir *ir = finder->program->ir;
    if (side->kind == EXPR_CONSTANT) return side;
    if (side->kind == EXPR_CAST && bits_of(side->operands[0]) <= MOST_CODE_BITS &&
        side->operands[0]->type != OW_BOOL)
        return expr_cast(ir, side->type, plain_side(finder, side->operands[0]));
    if (is_plain_load(ir, side) || type_is_float(side->type) || type_size(side->type) == 1 ||
        bits_of(side) > 8)
        return stored_factor(finder, side);
    int64_t low = value_bounds(side).low;
    const Expr *byte = stored_factor(finder, expr_cast(ir, OW_U8, expr_plus(ir, side, -low)));
    return expr_plus(ir, expr_cast(ir, side->type, byte), low);
}

/* A single row has no index, so only its phase tells a row's load from a constant. */
static bool has_lone_row(Ir *ir, const Expr *node, SizeList columns) {
    if ((node->kind != EXPR_APPLY && node->kind != EXPR_CAST) || type_size(node->type) != 4)
        return false;
    ExprList parts = expr_nodes(ir, node);
    EACH(part, parts)
        if ((*part)->buffer && (*part)->buffer->phase != ONCE && !expr_uses_any(*part, columns))
            return true;
    return false;
}

static const Expr *with_sides(Finder *finder, const Expr *node, const Expr *core, SizeList rows,
                              SizeList columns, Table *done) {
    Ir *ir = finder->program->ir;
    if (!node || node == core) return node;
    const void **known = table_slot(ir->context, done, &node->id, sizeof node->id);
    if (*known) return *known;
    bool is_inner = expr_uses_any(node, columns) &&
                    (rows.count ? expr_uses_any(node, rows) : has_lone_row(ir, node, columns));
    ExprList parts = expr_nodes(ir, node);
    EACH(part, parts) is_inner |= *part == core;
    Expr model = *node;
    for (int i = 0; is_inner && i < 3; i++)
        model.operands[i] = with_sides(finder, node->operands[i], core, rows, columns, done);
    const Expr *result = is_inner ? expr_make(ir, model) : plain_side(finder, node);
    return *table_slot(ir->context, done, &node->id, sizeof node->id) = result;
}

const Expr *with_plain_sides(Finder *finder, const Expr *term, const Expr *core, SizeList rows,
                             SizeList columns) {
    return with_sides(finder, term, core, rows, columns, &(Table){0});
}

/* ---- Codes ---- */

/* The narrowest part that all which moves with every index goes through, or NULL. */
static const Expr *find_code(const Finder *finder, const Expr *factor) {
    Ir *ir = finder->program->ir;
    SizeList all = own_indices(finder, factor);
    ExprList nodes = expr_nodes(ir, factor);
    if (nodes.count > MOST_NODES || expr_find(ir, factor, EXPR_PICK)) return NULL;
    const Expr *code = NULL;
    EACH(node, nodes) {
        if ((*node)->inside) return NULL;
        if (own_indices(finder, *node).count < all.count || (*node)->type == OW_BOOL ||
            bits_of(*node) > (code ? bits_of(code) - 1 : MOST_CODE_BITS))
            continue;
        const Expr *stand_in = expr_accumulator(ir, OP_ADD, (*node)->type);
        ExprList rest = expr_nodes(ir, expr_replace(ir, factor, *node, stand_in));
        bool is_only = true;
        int cost = 0;
        EACH(other, rest) {
            if ((*other)->sizes.count) is_only &= own_indices(finder, *other).count < all.count;
            /* What is the same for a whole block is stored, and costs nothing. */
            if (((*other)->kind == EXPR_APPLY || (*other)->kind == EXPR_SELECT) &&
                expr_find(ir, *other, EXPR_ACCUMULATOR))
                cost += expr_cost(*other);
        }
        if (is_only && cost <= MOST_COST) code = *node;
    }
    return code;
}

/* The least that a load divides the step by, but for those that pack a few codes; or 0. */
static int64_t find_block(Ir *ir, const Expr *factor, const Size *step) {
    SizeList operations = {0};
    ExprList nodes = expr_nodes(ir, factor);
    EACH(node, nodes)
        EACH(size, (*node)->sizes) size_find_operations(ir, *size, &operations);
    int64_t block = 0;
    EACH(atom, operations) {
        const Size *divisor = (*atom)->right, *stride = size_stride(ir, (*atom)->left, step);
        if ((*atom)->kind == SIZE_DIV && stride && size_is(stride, 1) &&
            size_is_constant(divisor) && divisor->hint >= SMALLEST_BLOCK &&
            (!block || divisor->hint < block))
            block = divisor->hint;
    }
    return block;
}

static SizeList with_split(Ir *ir, SizeList steps, const Size *step, SizeList pieces) {
    return list_join(ir->context, list_without(ir->context, steps, ONE(SizeList, &step)), pieces);
}

typedef struct Clamp {
    const Size *step, *position;
} Clamp;

/* A last block that is short repeats its last code, against a left factor of zeros. */
static const Size *clamp_codes(Ir *ir, const Size *size, const Expr *user, void *state) {
    (void)user;
    const Clamp *clamp = state;
    const Size *whole = size_substitute(ir, size, clamp->step, clamp->position);
    const Size *within = clamp->position->indices.items[1];
    const Size *last = size_offset(ir, index_extent(clamp->step), -1);
    return size_uses(whole, within)
               ? size_substitute(ir, size, clamp->step, size_min(ir, clamp->position, last))
               : whole;
}

/* (32 * g + j) / 256 is the same for every place j of a block of 32, as a scale of scales is. */
static const Size *drop_place(Ir *ir, const Size *atom, void *place) {
    const Size *length = index_extent(place);
    if (atom->kind != SIZE_DIV || !size_is(size_mod(ir, atom->right, length), 0)) return atom;
    const Size *start = size_sub(ir, atom->left, place);
    return size_is(size_mod(ir, start, length), 0) ? size_div(ir, start, atom->right) : atom;
}

static const Size *drop_places(Ir *ir, const Size *size, const Expr *user, void *place) {
    (void)user;
    return size_rewrite(ir, size, drop_place, place);
}

/* Makes the block and the place within it two steps, of which scales have only the first. */
static Factors in_blocks(Ir *ir, Factors factors) {
    EACH(step, factors.steps) {
        int64_t block = find_block(ir, factors.right, *step);
        if (!block) continue;
        const Size *extent = index_extent(*step), *length = size_constant(ir, block);
        const Size *blocks = size_index(ir, "block", size_ceil_div(ir, extent, length));
        SizeList pieces = {(const Size *[]){blocks, size_index(ir, (*step)->name, length)}, 2};
        const Size *position = flat_position(ir, pieces);
        SizeList steps = with_split(ir, factors.steps, *step, pieces);
        if (divides(ir, block, extent)) {
            const Expr *right = expr_substitute(ir, factors.right, *step, position);
            right = expr_change_sizes(ir, right, drop_places, (void *)pieces.items[1]);
            return (Factors){steps, expr_substitute(ir, factors.left, *step, position),
                             expr_rewrite(ir, right, fold_remainder, NULL)};
        }
        return (Factors){
            steps, padded(ir, factors.left, *step, position),
            expr_change_sizes(ir, factors.right, clamp_codes, &(Clamp){*step, position})};
    }
    return factors;
}

bool is_packed(const Finder *finder, const Expr *factor) {
    Ir *ir = finder->program->ir;
    ExprList nodes = expr_nodes(ir, factor);
    EACH(node, nodes)
        if (type_is_integer((*node)->type) && bits_of(*node) <= MOST_PACKED_BITS &&
            own_indices(finder, *node).count == own_indices(finder, factor).count &&
            expr_find(ir, *node, EXPR_LOAD))
            return true;
    return false;
}

/* Skips a narrow type on the way between two that hold the value, as its lanes would differ. */
static const Expr *skip_narrow_cast(Ir *ir, const Expr *node, void *state) {
    (void)state;
    const Expr *middle = node->operands[0];
    if (node->kind != EXPR_CAST || middle->kind != EXPR_CAST || !type_is_integer(middle->type))
        return node;
    return always_fits(middle->operands[0], middle->type)
               ? expr_cast(ir, node->type, middle->operands[0])
               : node;
}

/* Returns what takes the code's place, and splits the step that it packs along. */
static const Expr *in_words(Finder *finder, Factors *factors, const Expr *code) {
    Ir *ir = finder->program->ir;
    int bits = bits_of(code) <= 2 ? 2 : MOST_PACKED_BITS;
    WordFormat format = {1, WORD_BITS / bits, bits};
    const Size *along = factors->steps.items[factors->steps.count - 1];
    const Expr *stand_in = expr_accumulator(ir, OP_ADD, code->type);
    if (bits_of(code) > MOST_PACKED_BITS || !divides(ir, format.planes, index_extent(along)) ||
        expr_uses(expr_replace(ir, factors->right, code, stand_in), along))
        return NULL;
    const Size *planes = size_constant(ir, format.planes);
    const Size *word = size_index(ir, "word", size_div(ir, index_extent(along), planes));
    SizeList pieces = {(const Size *[]){word, size_index(ir, "plane", planes)}, 2};
    int64_t low = value_bounds(code).low;
    const Expr *words =
        stored_factor(finder, words_of(finder, expr_plus(ir, expr_cast(ir, OW_I32, code), -low),
                                       along, word, format));
    factors->steps = with_split(ir, factors->steps, along, pieces);
    factors->left = expr_substitute(ir, factors->left, along, flat_position(ir, pieces));
    return expr_cast(ir, code->type,
                     expr_plus(ir, plane_of(ir, words, pieces.items[1], format), low));
}

bool keep_codes(Finder *finder, Factors *factors) {
    Ir *ir = finder->program->ir;
    if (factors->right->type != OW_F32 || is_plain_load(ir, factors->right)) return false;
    Factors split = in_blocks(ir, *factors);
    const Expr *code = find_code(finder, split.right);
    if (!code) return false;
    /* In a loop or at each call, a copy of the codes costs as much as one of the floats. */
    if (!is_constant_factor(finder, code) && bits_of(code) > MOST_PACKED_BITS &&
        !is_plain_load(ir, code))
        return false;
    const Expr *right = with_plain_sides(finder, split.right, code, (SizeList){0}, (SizeList){0});
    split.right = right;
    const Expr *unpacked = in_words(finder, &split, code);
    right = expr_replace(ir, right, code, unpacked ? unpacked : plain_side(finder, code));
    split.right = expr_rewrite(ir, right, skip_narrow_cast, NULL);
    *factors = split;
    return true;
}
