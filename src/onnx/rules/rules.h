/* The operators of ONNX's default domain, of its domain for classic models, and of ONNX Runtime's.
 */
#ifndef OW_ONNX_RULES_RULES_H
#define OW_ONNX_RULES_RULES_H

#include "onnx/trace/trace.h"

/* ONNX Runtime's domain. Its operators have one version, so its opset does not matter. */
#define MICROSOFT "com.microsoft"
#define ML_DOMAIN "ai.onnx.ml"
#define PREVIEW_DOMAIN "ai.onnx.preview"
/* Of the nodes that opweld adds to a model. It is told by its address, so no file can name it. */
extern const char inner_domain[];

enum { ANY_NUMBER = INT32_MAX };

typedef struct Rule {
    const char *op; /* NULL ends a family */
    int since;      /* the oldest opset that it is right for */
    int least_inputs, most_inputs;
    Array *(*trace)(Trace *trace); /* returns output 0; NULL for If, Loop and Scan */
    const char *formula;           /* where rows share a function: the `.ow` operator to call */
} Rule;

extern const Rule elementwise_rules[], cast_rules[], constant_rules[], reshape_rules[],
    slice_rules[], index_rules[], select_rules[], reduce_rules[], row_rules[], einsum_rules[],
    linear_attention_rules[], loss_rules[], norm_rules[], product_rules[], attention_rules[],
    convolution_rules[], pool_rules[], resize_rules[];

extern const Rule microsoft_attention_rules[];
extern const Rule group_attention_rules[];

extern const Rule quantize_rules[], gguf_rules[];

extern const Rule logic_rules[], maths_rules[], bit_rules[];

extern const Rule pad_rules[], rearrange_rules[], scatter_rules[];

extern const Rule sample_rules[], detection_rules[];

extern const Rule recurrent_rules[], signal_rules[], random_rules[];

extern const Rule microsoft_fused_rules[], microsoft_norm_rules[], microsoft_quantized_rules[],
    microsoft_recurrent_rules[], microsoft_product_rules[];

extern const Rule ml_feature_rules[], ml_linear_rules[], ml_tree_rules[];

extern const Rule sequence_rules[], preview_rules[], inner_sequence_rules[],
    inner_attention_rules[];

/* These ignore the opset, and give NULL if there is none. The default domain is "". */
const Rule *find_rule(const char *domain, const char *op);
const Rule *rule_at(const char *domain, int position);
/* For an operator that is built on another: output 0 of that one's rule for these inputs. It reads
 * the attributes of the node at hand, and sets its other outputs. */
Array *apply_as(Trace *trace, const char *domain, const char *op, int opset, ArrayList inputs);
/* Whether two such nodes may give different results from the same inputs. */
bool is_random(const GraphNode *node);
/* Whether the rule's inputs may be sequences and optionals. */
bool takes_sequences(const Rule *rule);

/* Operators that opweld leaves out. */
typedef struct Exclusion {
    const char *kind; /* "image decoding"; NULL ends the list */
    const char *ops;  /* each with a space before and after it */
} Exclusion;

extern const Exclusion exclusions[];
/* Its kind, or NULL. */
const char *exclusion_of(const char *op);

/* dequantized.c: applies the rule; to the codes of dequantised inputs, where that gives the same.
 */
Array *trace_with_codes(Trace *trace, const Rule *rule);

/* follow.c: when inferring, after the rule, it carries known elements on to the outputs. Views do
 * that by themselves. */
void follow_elements(Trace *trace);

#endif
