#include "lang/checker.h"
#include "lang/tile_limits.h"

static TileKey key_of(Checker *checker, const Node *setting) {
    const Node *label = setting->label;
    if (!label) REFUSE(checker, setting, "a limit needs its name: min, max, multiple or priority");
    TileKey key = tile_key_named(label->name);
    if (key != TILE_KEY_COUNT) return key;
    Suggestion suggestion = {label->name};
    for (key = TILE_MIN; key < TILE_KEY_COUNT; key++)
        consider_name(&suggestion, tile_key_name(key));
    if (suggestion.closest)
        REFUSE(checker, label, "'tile' has no limit %s; did you mean %s?", label->name,
               suggestion.closest);
    REFUSE(checker, label, "'tile' has no limit %s; it takes min, max, multiple and priority",
           label->name);
}

void check_tile(Checker *checker, const Statement *statement) {
    Context *context = checker->context;
    const Node *place = statement->value;
    const Node *dimension = child(place, 0);
    const Name *tensor = expect_name(checker, place, NAME_TENSOR);
    if (tensor->is_view)
        REFUSE(checker, place, "%s is a view; put 'tile' on the tensor behind it", place->name);
    const Name *index = dimension->kind == NODE_NAME ? find_name(checker, dimension) : tensor;
    if (!index || (index != tensor && index->is_index))
        REFUSE(checker, dimension,
               "'tile' takes a dimension's number, as in %s[0], not the name %s", place->name,
               dimension->name);
    check_extent(checker, dimension);
    /* Statements inside a block may never count together. */
    bool is_shared = dimension->kind == NODE_NUMBER && checker->block_depth == 1;
    TileLimits *limits = is_shared ? tile_limits_of(context, &checker->tiles, tensor,
                                                    (int64_t)dimension->number.bits)
                                   : NEW(context, TileLimits);
    bool is_given[TILE_KEY_COUNT] = {0};
    EACH(item, statement->items) {
        const Node *setting = *item;
        TileKey key = key_of(checker, setting);
        if (is_given[key]) REFUSE(checker, setting->label, "%s is given twice", tile_key_name(key));
        is_given[key] = true;
        check_extent(checker, setting);
        if (setting->kind != NODE_NUMBER) continue;
        const char *problem = add_tile_limit(context, limits, key, (int64_t)setting->number.bits);
        if (problem)
            REFUSE(checker, setting->label, "in tile %s, %s", text_of(checker, place), problem);
    }
}
