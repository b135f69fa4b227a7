#include "cli/literal.h"

#include "base/scalar.h"
#include "base/tensor.h"
#include "cli/cursor.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct Parser {
    const char *name, *cursor;
    ow_error *error;
    Number *numbers;
    int64_t count;
    int rank; /* -1 until the first number or empty list */
    int64_t shape[OW_MAX_RANK];
    bool has_extent[OW_MAX_RANK];
} Parser;

/* The type is OW_AUTO for an integer beyond 64 bits, which must not be rounded silently. */
static bool take_number(const char **cursor, Number *number) {
    bool is_true = take_word(cursor, "true") || take_word(cursor, "True");
    *number = (Number){OW_BOOL, is_true};
    if (is_true || take_word(cursor, "false") || take_word(cursor, "False")) return true;
    const char *start = *cursor;
    char *real_end, *integer_end;
    double real = strtod(start, &real_end);
    errno = 0;
    Bits bits =
        *start == '-' ? (Bits)strtoll(start, &integer_end, 10) : strtoull(start, &integer_end, 10);
    if (integer_end != real_end)
        *number = (Number){OW_F64, scalar_from_double(OW_F64, real)};
    else if (errno == ERANGE)
        *number = (Number){OW_AUTO, 0};
    else
        *number = (Number){*start != '-' && bits > INT64_MAX ? OW_U64 : OW_I64, bits};
    *cursor = real_end;
    return real_end != start;
}

bool is_literal(const char *text) {
    Number number;
    return take_word(&text, "[") || (take_number(&text, &number) && !*text);
}

static ow_status expected(const Parser *parser, const char *what) {
    if (!*parser->cursor)
        return fail(parser->error, OW_ERR_ARGUMENT, "%s: expected %s at the end of the list",
                    parser->name, what);
    return fail(parser->error, OW_ERR_ARGUMENT, "%s: expected %s at '%.40s'", parser->name, what,
                parser->cursor);
}

static ow_status settle_rank(Parser *parser, int rank) {
    if (parser->rank >= 0 && parser->rank != rank)
        return fail(parser->error, OW_ERR_SHAPE, "%s is ragged: it nests both %d and %d deep",
                    parser->name, parser->rank, rank);
    parser->rank = rank;
    return OW_OK;
}

static ow_status settle_extent(Parser *parser, int depth, int64_t length) {
    if (parser->has_extent[depth] && parser->shape[depth] != length)
        return fail(parser->error, OW_ERR_SHAPE,
                    "%s is ragged: it has lists of both %" PRId64 " and %" PRId64 " items",
                    parser->name, parser->shape[depth], length);
    parser->has_extent[depth] = true;
    parser->shape[depth] = length;
    return length == 0 ? settle_rank(parser, depth + 1) : OW_OK;
}

static ow_status parse_number(Parser *parser, int depth) {
    const char *start = parser->cursor;
    Number number;
    if (!take_number(&parser->cursor, &number)) return expected(parser, "a number");
    if (number.type == OW_AUTO)
        return fail(parser->error, OW_ERR_ARGUMENT, "%s: the integer %.*s overflows 64 bits",
                    parser->name, (int)(parser->cursor - start), start);
    parser->numbers[parser->count++] = number;
    return settle_rank(parser, depth);
}

static ow_status parse_item(Parser *parser, int depth) {
    if (!take_word(&parser->cursor, "[")) return parse_number(parser, depth);
    if (depth == OW_MAX_RANK)
        return fail(parser->error, OW_ERR_SHAPE, "%s has more than %d dimensions", parser->name,
                    OW_MAX_RANK);
    int64_t length = 0;
    for (bool may_go_on = true; !take_word(&parser->cursor, "]"); length++) {
        if (!may_go_on) return expected(parser, "',' or ']'");
        TRY(parse_item(parser, depth + 1));
        may_go_on = take_word(&parser->cursor, ",");
    }
    return settle_extent(parser, depth, length);
}

static ow_type common_type(const Number *numbers, int64_t count) {
    bool has[TYPE_COUNT] = {0}, has_negative = false;
    for (int64_t i = 0; i < count; i++) {
        has[numbers[i].type] = true;
        has_negative |= numbers[i].type == OW_I64 && (int64_t)numbers[i].bits < 0;
    }
    if (has[OW_F64] || (has[OW_U64] && has_negative)) return OW_F64;
    if (has[OW_U64]) return OW_U64;
    return has[OW_BOOL] && !has[OW_I64] ? OW_BOOL : OW_I64;
}

static void store_number(const ow_tensor *tensor, int64_t position, Number number) {
    scalar_store(tensor->type, tensor_element(tensor, position),
                 scalar_cast(number.type, tensor->type, number.bits));
}

static ow_status parse_whole(Parser *parser, ow_tensor *tensor) {
    TRY(parse_item(parser, 0));
    skip_spaces(&parser->cursor);
    if (*parser->cursor) return expected(parser, "nothing more");
    TRY(ow_tensor_create(common_type(parser->numbers, parser->count), parser->rank, parser->shape,
                         tensor, parser->error));
    for (int64_t i = 0; i < parser->count; i++) store_number(tensor, i, parser->numbers[i]);
    return OW_OK;
}

ow_status parse_literal(const char *name, const char *text, ow_tensor *tensor, ow_error *error) {
    size_t bytes = sizeof(Number) * (strlen(text) / 2 + 1); /* a digit and a comma each */
    Number *numbers = malloc(bytes);
    if (!numbers) return fail_to_allocate(error, bytes);
    Parser parser = {.name = name, .cursor = text, .error = error, .numbers = numbers, .rank = -1};
    ow_status status = parse_whole(&parser, tensor);
    free(numbers);
    return status;
}

static int64_t count_numbers(const ow_tensor *literal) {
    int64_t count = 1;
    for (int d = 0; d < literal->rank; d++) count *= literal->shape[d];
    return count;
}

static Number load_number(const ow_tensor *literal, int64_t position) {
    return (Number){literal->type, scalar_load(literal->type, tensor_element(literal, position))};
}

bool literal_fits(const ow_tensor *literal, ow_type type) {
    for (int64_t i = count_numbers(literal) - 1; i >= 0; i--) {
        Number number = load_number(literal, i);
        if (type == OW_BOOL ? number.bits > 1 : !number_fits(number, type)) return false;
    }
    return true;
}

ow_status convert_literal(ow_tensor *literal, ow_type type, ow_error *error) {
    ow_tensor converted;
    TRY(ow_tensor_create(type, literal->rank, literal->shape, &converted, error));
    for (int64_t i = count_numbers(literal) - 1; i >= 0; i--)
        store_number(&converted, i, load_number(literal, i));
    ow_tensor_release(literal);
    *literal = converted;
    return OW_OK;
}

static ow_type type_before_bracket(const char *text) {
    char name[16];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(text, "["), text);
    return ow_type_from_name(name);
}

bool is_shape(const char *text) {
    return strchr(text, '[') && type_before_bracket(text) != OW_AUTO;
}

ow_status parse_shape(const char *name, const char *text, ow_tensor *tensor, ow_error *error) {
    const char *cursor = text + strcspn(text, "[") + 1;
    ow_tensor parsed;
    TRY(take_extents(&cursor, "]", name, &parsed, error));
    if (*cursor)
        return fail(error, OW_ERR_SHAPE, "%s: expected nothing more at '%.40s'", name, cursor);
    *tensor = ow_tensor_view(NULL, type_before_bracket(text), parsed.rank, parsed.shape);
    return OW_OK;
}
