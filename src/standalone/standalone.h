/* A model or an operator as C that needs neither opweld nor a compiler to run. */
#ifndef OW_STANDALONE_STANDALONE_H
#define OW_STANDALONE_STANDALONE_H

#include "api/planned.h"

typedef LIST(Bytes) Pieces;

/* Starts as zeros but for the first four, and is to be released whatever happens. */
typedef struct Standalone {
    const char *name; /* a C identifier */
    Subject subject;
    const Model *model; /* or NULL */
    const Isa *isa;     /* NULL for that of the settings */

    const char *source, *header;
    Pieces weights; /* the file, in order */

    Context *context;
    Weld weld;
    Planned *planned;
    const Plan *plan;
    Range *ranges;
    const char *capitals;           /* the name, for constants */
    const char **size_names;        /* identifiers, as are the next */
    const char **operand_names;     /* by slot; NULL for constants */
    int64_t *constant_offsets;      /* by slot: in the file, of those that a run reads */
    int64_t prepared_offset, bytes; /* in the file, and of it */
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
/* A file of src/standalone/templates, with the name in place of $name and $NAME. */
const char *filled_template(const Standalone *build, const char *file);
bool is_written_operand(const Standalone *build, const Buffer *buffer);
const char *print_header(const Standalone *build);
const char *print_kernels(const Standalone *build, int *numbers);
const char *print_steps(const Standalone *build, const int *numbers);

#endif
