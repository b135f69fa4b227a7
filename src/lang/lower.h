/* From an operator and the signature of a call to stages.
 *
 * Types, ranks and axes become fixed. Extents and strides stay symbols, and every check on them
 * leaves a guard. So a call that breaks a rule fits no compiled plan, comes through here, and gets
 * its message from the actual values. */
#ifndef OW_LANG_LOWER_H
#define OW_LANG_LOWER_H

#include "base/overlap.h"
#include "ir/stages.h"
#include "lang/ast.h"

enum { PASSED_BY_VALUE = 255 }; /* one number on the host */

/* Each tensor has a symbol for every extent, then one for every stride. A size or int has one
 * symbol, `sizes` has `rank` of them, and a result that is not given has none. */
typedef struct OperandClass {
    uint8_t type, rank;
    bool is_given : 1;
    bool is_widened : 1; /* its half floats are read as f32 */
    /* For a GPU, else 0: 1, 2, 4, 8 or 16 divides the address; or it is PASSED_BY_VALUE. */
    uint8_t alignment;
    uint32_t same_as, overlaps; /* the written operands that it shares memory with, as bits */
} OperandClass;

/* All that a compiled call depends on besides its guards. It is compared as bytes. */
typedef struct Signature {
    uint8_t types[MOST_TYPE_VARIABLES];
    OperandClass operands[OW_MAX_OPERANDS];
} Signature;

Program *lower_definition(Ir *ir, const Definition *definition, const Signature *signature,
                          const int64_t *symbols);
/* Only its operands, with no stages. */
Program *lower_signature(Ir *ir, const Definition *definition, const Signature *signature,
                         const int64_t *symbols);

#endif
