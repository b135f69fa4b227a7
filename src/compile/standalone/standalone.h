/* A model or an operator as C that needs neither opweld nor a compiler to run. */
#ifndef OW_COMPILE_STANDALONE_STANDALONE_H
#define OW_COMPILE_STANDALONE_STANDALONE_H

#include "base/text.h"
#include "compile/explore.h"

/* An operand of the first region. */
typedef struct StandaloneInput {
    const char *name;
    ow_type type;
    int rank;
    int64_t shape[OW_MAX_RANK];
    int symbols[OW_MAX_RANK]; /* of its extents; -1 for the one in `shape` */
    int64_t scales[OW_MAX_RANK],
        offsets[OW_MAX_RANK]; /* of those symbols, where a scale is not 0 */
    bool is_written, is_seed;
    const char *member; /* its name in C, once that is chosen */

    bool is_carried;                  /* by a state, and then: */
    int output, cache_axis;           /* that it comes from; or -1 if it is no cache */
    int64_t first_shape[OW_MAX_RANK]; /* as the other two, at the first run */
    int first_symbols[OW_MAX_RANK];
} StandaloneInput;

typedef struct StandaloneOutput {
    const char *name;
    const char *member, *rank_member; /* the second only if variants differ in its rank */
    ow_type type;
    int rank; /* the highest */
    bool is_carried;
} StandaloneOutput;

typedef struct Piece {
    const char *start;
    size_t length;
} Piece;

typedef LIST(Piece) Pieces;

/* Starts as zeros but for the first group, and is to be released whatever happens. */
typedef struct Standalone {
    const char *name; /* a C identifier */
    Region *region;
    LIST(StandaloneInput) inputs;
    LIST(StandaloneOutput) outputs;
    const Isa *isa;      /* NULL for that of the settings */
    Range *ranges;       /* of the region's symbols; later, those that are served */
    const int64_t *step; /* for a state with caches: the symbols of a run of one token */

    const char *source, *header;
    Pieces file;        /* of the weights, in order */
    const char *served; /* the sizes, as lines of text */

    Context *context;
    Exploration exploration;
    Settings settings;
    struct Held *held;     /* the variants that hold the prepared constants */
    LIST(Case *) variants; /* those that can lead to outputs */
    bool reads_data;       /* so that sizes alone do not tell what a run gives and needs */
    bool has_state;
    const char *capitals;    /* the name, for constants */
    const char **size_names; /* identifiers; NULL for those that only a state has */
    Pieces constants;        /* what follows the file's header, or is embedded */
    int64_t **offsets;       /* by variant and slot: of the constants, from the first one */
    bool embeds_constants;
    int64_t bytes; /* of the file */
    uint64_t fingerprint, checksum;
} Standalone;

void build_standalone(Context *context, Standalone *build);
void release_standalone(Standalone *build);

/* The letters and digits of a name, as one that C and C++ take. */
const char *identifier_like(Context *context, const char *name);

/* The parts. */
void choose_names(Standalone *build);
const char *in_capitals(Context *context, const char *name);
/* Whatever a user's file calls something, it is inert in a comment or between quotes. */
const char *inert_text(Context *context, const char *text);
void lay_out_weights(Standalone *build);
void sign_weights(Standalone *build, const char *code);
void print_embedded(Text *text, const Standalone *build);
/* A file of the folder `templates`, with the name in place of $name and $NAME. */
const char *filled_template(const Standalone *build, const char *file);
/* The buffer that a variant returns at that position. */
const Buffer *returned_buffer(const Case *variant, int position);
const char *print_header(const Standalone *build);
/* `numbers` gets an entry for the text of each step's function. */
const char *print_kernels(const Standalone *build, Table *numbers);
int kernel_number(const Standalone *build, Table *numbers, const Step *step);
const char *print_carried(const Standalone *build);
const char *print_limits(const Standalone *build);
const char *print_regions(const Standalone *build, Table *numbers);

#endif
