/* Fuses chains of stencils. A sweep that reads neighbouring rows of an earlier one's result shares
 * no loop with it, so the image between them would go through memory. In a chain the earlier sweep
 * runs a few rows ahead instead, and its result shrinks to a ring of the latest rows. A task
 * computes the rows above its own again, so tasks stay independent.
 *
 *     t[i, j] = f(x[i, j])                         for i: t[(i + 1) % 3, j] = f(x[i + 1, j])
 *     y[i, j] = t[i - 1, j] + t[i + 1, j]   ->            y[i, j] = t[(i - 1) % 3, j] + ...
 *
 * The rows that are read may be clamped, reflected, wrapped or guarded, and a sweep may take every
 * second one. This decides on the chain; backend/cpu/chain.c builds its loops. */
#include "transform/stencils.h"

enum {
    MOST_SWEEPS = 16,
    MOST_NODES = 1200,
    MOST_REACH = 64, /* rows */
    MOST_RATE = 8,
    FEWEST_ROWS = 16,
    SHORTEST_ROW_BYTES = 256
};

const Size *chain_row(const Chain *chain, const Sweep *sweep) {
    EACH(stage, sweep->outer) {
        SizeList subscripts = stage->target->sizes;
        if (stage_stores(stage) && chain->depth < subscripts.count &&
            subscripts.items[chain->depth]->indices.count == 1)
            return subscripts.items[chain->depth]->indices.items[0];
    }
    return NULL;
}

static Ring *find_ring(const Chain *chain, const Buffer *buffer) {
    EACH(ring, chain->rings)
        if (ring->buffer == buffer) return ring;
    return NULL;
}

int64_t ring_rows(const Chain *chain, const Buffer *buffer) {
    const Ring *ring = find_ring(chain, buffer);
    return ring ? ring->rows : 0;
}

const Size *unwrapped(Ir *ir, const Size *subscript) {
    if (subscript->kind != SIZE_MOD || subscript->indices.count != 1) return NULL;
    const Size *row = subscript->indices.items[0], *period = subscript->right;
    const Size *shift = size_sub(ir, subscript->left, row);
    if (size_varies(shift) || size_varies(period) || !proved_equal(ir, period, index_extent(row)))
        return NULL;
    return size_is_constant(shift) ? subscript->left : size_sub(ir, subscript->left, period);
}

typedef struct Trial {
    Ir *ir;
    const Target *target;
    const int *uses; /* by slot: how many accesses the whole program has */
    Group group;
    Chain chain;
    AccessList *accesses; /* of each sweep */
    bool has_edges;       /* some rows are clamped or guarded, so that the chain cannot wrap */
} Trial;

/* The first store to the memory, and the position of its sweep. */
static const Expr *find_store(const Trial *trial, Access access, int *position) {
    for (*position = 0; *position < trial->group.sweeps.count; ++*position)
        EACH(other, trial->accesses[*position])
            if (other->writes && same_memory(*other, access)) return other->place;
    return NULL;
}

/* Whether the sweeps have one index at `depth` of all that they write, once they are renamed. */
static bool share_dimension(Trial *trial, int depth) {
    Ir *ir = trial->ir;
    SweepList sweeps = trial->group.sweeps;
    const Size *shared = chain_row(&(Chain){depth}, &sweeps.items[0]);
    if (!shared) return false;
    for (int i = 0; i < sweeps.count; i++) {
        const Size *own = chain_row(&(Chain){depth}, &sweeps.items[i]);
        if (!own || !list_contains(sweeps.items[i].kept, own) ||
            list_contains(trial->group.shared, own) ||
            !proved_equal(ir, index_extent(own), index_extent(shared)))
            return false;
        EACH(access, trial->accesses[i])
            if (find_store(trial, *access, &(int){0}) &&
                (depth >= access->place->sizes.count || access->place->sizes.items[depth] != own))
                return false;
    }
    shared = size_index(ir, shared->name, index_extent(shared));
    for (int i = 0; i < sweeps.count; i++) {
        const Size *own = chain_row(&(Chain){depth}, &sweeps.items[i]);
        sweep_rename(ir, &sweeps.items[i], (Renaming){ONE(SizeList, &own), ONE(SizeList, &shared)});
        trial->accesses[i] = sweep_accesses(ir, ONE(SweepList, &sweeps.items[i]));
    }
    PUSH(ir->context, trial->group.shared, shared);
    return true;
}

/* A ring has one store, of all its rows, and is read only by later sweeps of the chain. */
static bool can_be_ring(const Trial *trial, int writer, const Expr *store) {
    const Size *row = chain_row(&trial->chain, &trial->group.sweeps.items[writer]);
    int depth = trial->chain.depth, uses = 0;
    for (int i = 0; i < trial->group.sweeps.count; i++) {
        EACH(access, trial->accesses[i]) {
            if (access->place->buffer != store->buffer) continue;
            if (access->writes ? i != writer || access->is_conditional : i <= writer) return false;
            uses++;
        }
    }
    return store->buffer->kind == BUFFER_TEMPORARY && uses == trial->uses[store->buffer->slot] &&
           store->sizes.items[depth] == row &&
           proved_equal(trial->ir, index_extent(row), store->buffer->shape.items[depth]);
}

/* The rows of the ring that a load reads: from rate * row + low up to rate * row + high. The rate
 * is 0 if they stray further. */
static Pace reach_of(Trial *trial, const Expr *load, const Size *row) {
    Ir *ir = trial->ir;
    const Size *subscript = load->sizes.items[trial->chain.depth];
    if (list_without(ir->context, subscript->indices, ONE(SizeList, &row)).count) return (Pace){0};
    const Size *straight = unwrapped(ir, subscript);
    trial->chain.wraps |= straight != NULL;
    trial->has_edges |=
        (!straight && subscript != row) ||
        !proved_equal(ir, index_extent(row), load->buffer->shape.items[trial->chain.depth]);
    for (int rate = 1; rate <= 2; rate++) {
        const Size *drift =
            size_sub(ir, straight ? straight : subscript, size_scale(ir, row, rate));
        const Size *low = lowest_by_pieces(ir, drift);
        const Size *high = lowest_by_pieces(ir, size_scale(ir, drift, -1));
        /* A slope shows as a drift of all the rows. */
        if (low && high && guard_at_least(ir, size_min(ir, low, high), -MOST_REACH) &&
            likely_holds(ir, size_scale(ir, size_add(ir, low, high), -2), IS_LESS,
                         index_extent(row)))
            return (Pace){rate, guard_value(ir, low), -guard_value(ir, high)};
    }
    return (Pace){0};
}

/* The writer of a ring keeps ahead of this reader. */
static bool feed(Trial *trial, int reader, Access load) {
    int writer;
    find_store(trial, load, &writer);
    Pace reach =
        reach_of(trial, load.place, chain_row(&trial->chain, &trial->group.sweeps.items[reader]));
    Pace own = trial->chain.paces[reader], *pace = &trial->chain.paces[writer];
    Pace needed = {reach.rate * own.rate, reach.rate * own.low + reach.low,
                   reach.rate * own.high + reach.high};
    if (!pace->rate) *pace = needed;
    if (needed.low < pace->low) pace->low = needed.low;
    if (needed.high > pace->high) pace->high = needed.high;
    /* For now, how far the oldest row that a step reads lies before rate * t. */
    int64_t age = -(reach.rate * (own.high - own.rate + 1) + reach.low);
    Ring *ring = find_ring(&trial->chain, load.place->buffer);
    if (age > ring->rows) ring->rows = age;
    return needed.rate && needed.rate == pace->rate && needed.rate <= MOST_RATE;
}

/* What the access adds to the row of its sweep; NULL unless that is the same for all rows. */
static const Size *shift_of(const Trial *trial, int position, const Expr *place) {
    int depth = trial->chain.depth;
    if (depth >= place->sizes.count) return NULL;
    const Size *shift = size_sub(trial->ir, place->sizes.items[depth],
                                 chain_row(&trial->chain, &trial->group.sweeps.items[position]));
    return size_varies(shift) ? NULL : shift;
}

/* Whatever else the chain writes, a step touches only its own row of it. */
static bool keeps_to_its_row(Trial *trial, int position, Access access) {
    SweepList sweeps = trial->group.sweeps;
    const Size *row = chain_row(&trial->chain, &sweeps.items[position]);
    const Size *last = chain_row(&trial->chain, &sweeps.items[sweeps.count - 1]);
    int writer;
    const Expr *store = find_store(trial, access, &writer);
    const Size *shift = shift_of(trial, position, access.place);
    Pace *pace = &trial->chain.paces[position];
    if (!pace->rate) pace->rate = 1;
    return pace->rate == 1 && !pace->low && !pace->high && shift &&
           shift == shift_of(trial, writer, store) &&
           proved_equal(trial->ir, index_extent(row), index_extent(last));
}

static bool find_paces(Trial *trial) {
    Chain *chain = &trial->chain;
    for (int i = trial->group.sweeps.count - 1; i >= 0; i--) {
        EACH(access, trial->accesses[i])
            if (!find_ring(chain, access->place->buffer) && find_store(trial, *access, &(int){0}) &&
                !keeps_to_its_row(trial, i, *access))
                return false;
        EACH(access, trial->accesses[i])
            if (!access->writes && find_ring(chain, access->place->buffer) &&
                !feed(trial, i, *access))
                return false;
        if (!chain->paces[i].rate) return false;
    }
    EACH(ring, chain->rings) {
        int writer;
        find_store(trial, (Access){&(Expr){.buffer = ring->buffer}}, &writer);
        ring->rows += chain->paces[writer].high + 1;
        if (ring->rows < 1) return false;
    }
    return !(chain->wraps && trial->has_edges);
}

/* Whole images would outgrow the cache, and the rings do not outgrow them. */
static bool pays(const Trial *trial) {
    Ir *ir = trial->ir;
    int depth = trial->chain.depth;
    const Size *whole = size_constant(ir, 0), *kept = whole;
    bool rolls = false;
    EACH(ring, trial->chain.rings) {
        SizeList shape = ring->buffer->shape;
        const Size *row =
            size_scale(ir, size_product(ir, list_slice(shape, depth + 1, shape.count - depth - 1)),
                       type_size(ring->buffer->type));
        whole = size_add(ir, whole, size_mul(ir, row, shape.items[depth]));
        kept = size_add(ir, kept, size_scale(ir, row, ring->rows));
        rolls |= ring->rows > 1 && likely_at_least(ir, shape.items[depth], FEWEST_ROWS) &&
                 likely_at_least(ir, row, SHORTEST_ROW_BYTES);
    }
    return rolls && !whole->overflows && !kept->overflows &&
           !likely_at_most(ir, whole, trial->target->second_cache_bytes / 2) &&
           likely_holds(ir, size_scale(ir, kept, 4), IS_AT_MOST, whole);
}

static bool try_chain(Trial *trial) {
    Ir *ir = trial->ir;
    SweepList sweeps = trial->group.sweeps;
    Chain *chain = &trial->chain;
    trial->accesses = NEW_ARRAY(ir->context, AccessList, sweeps.count);
    for (int i = 0; i < sweeps.count; i++)
        trial->accesses[i] = sweep_accesses(ir, ONE(SweepList, &sweeps.items[i]));
    while (share_dimension(trial, chain->depth)) chain->depth++;
    for (int i = 0; i < sweeps.count; i++) {
        const Size *row = chain_row(chain, &sweeps.items[i]);
        if (!row || !list_contains(sweeps.items[i].kept, row) ||
            list_contains(trial->group.shared, row))
            return false;
        SizeList outer = list_join(ir->context, trial->group.shared, ONE(SizeList, &row));
        if (list_contains(outer, fastest_index(ir, &sweeps.items[i], outer))) return false;
        EACH(access, trial->accesses[i])
            if (access->writes && access->place->sizes.count > chain->depth &&
                can_be_ring(trial, i, access->place))
                PUSH(ir->context, chain->rings, (Ring){access->place->buffer, INT32_MIN});
    }
    chain->paces = NEW_ARRAY(ir->context, Pace, sweeps.count);
    return chain->rings.count && find_paces(trial) && pays(trial);
}

static bool can_roll(Ir *ir, const Group *group) {
    EACH(sweep, group->sweeps) {
        if (sweep->body.count || sweep->product || sweep_is_rare(sweep) ||
            sweep_has_tiles(ir, sweep))
            return false;
        EACH(stage, sweep->outer)
            if (stage->target->kind != EXPR_LOAD) return false;
        SizeList indices = list_join(ir->context, sweep->kept, sweep->reduced);
        EACH(index, indices)
            if (size_varies(index_extent(*index))) return false;
    }
    return !sweep_barrier(ir, group->sweeps);
}

/* Whether one of the sweeps reads what another writes at another place, as a stencil does. */
static bool has_neighbours(Ir *ir, SweepList sweeps) {
    AccessList accesses = sweep_accesses(ir, sweeps);
    EACH(load, accesses) {
        bool is_moved = false;
        EACH(subscript, load->place->sizes)
            is_moved |= size_varies(*subscript) && (*subscript)->kind != SIZE_INDEX;
        if (!load->writes && is_moved && find_conflict(accesses, ONE(AccessList, load)))
            return true;
    }
    return false;
}

/* The longest chain from the first group on. Returns how many groups it has taken, or 0. */
static int longest_chain(Trial model, GroupList groups, Group *longest) {
    Ir *ir = model.ir;
    SweepList sweeps = {0};
    int taken = 0;
    for (int i = 0; i < groups.count; i++) {
        const Group *group = &groups.items[i];
        EACH(sweep, group->sweeps) PUSH(ir->context, sweeps, *sweep);
        if (sweeps.count > MOST_SWEEPS || !list_equals(group->loops, groups.items->loops) ||
            !can_roll(ir, group) || count_nodes(ir, sweeps) > MOST_NODES)
            break;
        if (!has_neighbours(ir, sweeps)) continue;
        Trial trial = model;
        trial.group = groups.items[0];
        trial.group.shared = (SizeList){0};
        trial.group.sweeps = sweep_copy(ir->context, &(Sweep){.body = sweeps}).body;
        if (!try_chain(&trial)) continue;
        *longest = trial.group;
        longest->chain = duplicate(ir->context, &trial.chain, sizeof trial.chain);
        taken = i + 1;
    }
    return taken;
}

GroupList chain_groups(const Program *program, GroupList groups, const Target *target) {
    Ir *ir = program->ir;
    if (ir->is_general || is_gpu(target) || program->tile_rules.count) return groups;
    int *uses = NEW_ARRAY(ir->context, int, program->buffers.count);
    EACH(group, groups) {
        AccessList accesses = sweep_accesses(ir, group->sweeps);
        EACH(access, accesses) uses[access->place->buffer->slot]++;
    }
    GroupList chained = {0};
    for (int i = 0; i < groups.count;) {
        Group group = groups.items[i];
        int taken = longest_chain((Trial){ir, target, uses},
                                  (GroupList){groups.items + i, groups.count - i}, &group);
        PUSH(ir->context, chained, group);
        i += taken ? taken : 1;
    }
    return chained;
}
