/* Lists of sizes. */
#include "ir/size.h"

int list_position(SizeList list, const Size *size) {
    for (int i = 0; i < list.count; i++)
        if (list.items[i] == size) return i;
    return -1;
}

bool list_contains(SizeList list, const Size *size) {
    return list_position(list, size) >= 0;
}

bool list_equals(SizeList left, SizeList right) {
    bool same = left.count == right.count;
    for (int i = 0; same && i < left.count; i++) same = left.items[i] == right.items[i];
    return same;
}

SizeList merge_lists(Context *context, SizeList left, SizeList right, bool keep_repeats) {
    if (!left.count) return right;
    if (!right.count) return left;
    SizeList merged = {NEW_ARRAY(context, const Size *, left.count + right.count), 0, 0};
    for (int l = 0, r = 0; l < left.count || r < right.count;) {
        bool from_left =
            r == right.count || (l < left.count && left.items[l]->id <= right.items[r]->id);
        const Size *next = from_left ? left.items[l++] : right.items[r++];
        if (keep_repeats || !merged.count || merged.items[merged.count - 1] != next)
            merged.items[merged.count++] = next;
    }
    return merged;
}

SizeList list_union(Context *context, SizeList left, SizeList right) {
    return merge_lists(context, left, right, false);
}

SizeList list_join(Context *context, SizeList first, SizeList second) {
    SizeList joined = {0};
    EACH(size, first) PUSH(context, joined, *size);
    EACH(size, second) PUSH(context, joined, *size);
    return joined;
}

SizeList list_without(Context *context, SizeList list, SizeList unwanted) {
    int wanted = 0;
    EACH(size, list) wanted += !list_contains(unwanted, *size);
    SizeList rest = {wanted ? NEW_ARRAY(context, const Size *, wanted) : NULL, 0, wanted};
    EACH(size, list)
        if (!list_contains(unwanted, *size)) PUSH(context, rest, *size);
    return rest;
}

SizeList list_slice(SizeList list, int start, int count) {
    return (SizeList){count ? list.items + start : NULL, count, 0};
}
