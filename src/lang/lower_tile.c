#include "lang/lowering.h"
#include "lang/tile_limits.h"

#include <inttypes.h>

/* The buffer's dimension behind one of a view's; -1 if there is none, as after a broadcast. */
static int dimension_behind(const View *view, int dimension) {
    for (; view->base && dimension >= 0; view = view->base) {
        int behind = view->axes ? view->base->shape.count - 1 : -1;
        while (behind >= 0 && view->axes[behind] != dimension) behind--;
        dimension = behind;
    }
    return dimension;
}

static int lower_dimension(Lowering *lowering, const Node *place, const View *view) {
    int64_t dimension = guard_value(lowering->ir, lower_size(lowering, child(place, 0)));
    int rank = view->shape.count;
    if (dimension < -rank || dimension >= rank)
        reject(lowering, place, OW_ERR_SHAPE,
               "in tile %s, %s has no dimension %" PRId64 ": it is %s", quote(lowering, place),
               place->name, dimension, show_shape(lowering, view->type, view->shape));
    return dimension_behind(view, (int)(dimension < 0 ? dimension + rank : dimension));
}

static void set_rule(Lowering *lowering, const Buffer *buffer, int dimension, TileLimits *limits) {
    Program *program = lowering->program;
    if (!limits->rule_number) {
        PUSH(lowering->context, program->tile_rules, (TileRule){0});
        limits->rule_number = program->tile_rules.count;
    }
    int64_t multiple = tile_limit_or(limits, TILE_MULTIPLE, 1);
    program->tile_rules.items[limits->rule_number - 1] =
        (TileRule){buffer,
                   dimension,
                   (tile_limit_or(limits, TILE_MIN, 1) + multiple - 1) / multiple * multiple,
                   tile_limit_or(limits, TILE_MAX, NO_LIMIT) / multiple * multiple,
                   multiple,
                   tile_limit_or(limits, TILE_PRIORITY, NO_LIMIT)};
}

void lower_tile(Lowering *lowering, const Statement *statement) {
    Context *context = lowering->context;
    const Node *place = statement->value;
    const View *view = look_up(lowering, place->name)->view;
    const Buffer *buffer = view->storage->buffer;
    int dimension = lower_dimension(lowering, place, view);
    if (dimension < 0) return;
    TileLimits *limits = tile_limits_of(context, &lowering->output->tile_limits, buffer, dimension);
    EACH(item, statement->items) {
        const Node *label = (*item)->label;
        int64_t value = guard_value(lowering->ir, lower_size(lowering, *item));
        const char *problem = add_tile_limit(context, limits, tile_key_named(label->name), value);
        if (problem)
            reject(lowering, label, OW_ERR_SYNTAX, "in tile %s, %s", quote(lowering, place),
                   problem);
    }
    set_rule(lowering, buffer, dimension, limits);
}
