/* Text files that the build puts into the library. */
#ifndef OW_BASE_EMBEDDED_H
#define OW_BASE_EMBEDDED_H

typedef struct EmbeddedFile {
    const char *name; /* NULL ends a list */
    const char *text;
} EmbeddedFile;

extern const EmbeddedFile embedded_operators[];      /* from ops */
extern const EmbeddedFile embedded_onnx_operators[]; /* from ops/onnx */
extern const EmbeddedFile embedded_primitives[];     /* of both back ends */
extern const EmbeddedFile embedded_templates[];      /* from compile/standalone/templates */
extern const EmbeddedFile embedded_shares[];         /* src/runtime/shares.h */

#endif
