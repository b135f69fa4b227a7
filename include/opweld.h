/* opweld: a tensor compiler. This is its only public header.
 *
 * A function that can fail returns a status and, if `error` is not NULL, puts a message there.
 * The library never prints, exits or aborts. Every function may be called from any thread. */
#ifndef OPWELD_H
#define OPWELD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OW_API __attribute__((visibility("default")))
#define OW_VERSION "0.1.0"
#define OW_MAX_RANK 32
#define OW_MAX_OPERANDS 32 /* the parameters and results of one operator, together */

/* ---- Errors ---- */

typedef enum ow_status {
    OW_OK,
    OW_ERR_ARGUMENT, /* a missing, unknown or unusable argument */
    OW_ERR_SYNTAX,   /* a mistake in .ow text */
    OW_ERR_TYPE,
    OW_ERR_SHAPE,
    OW_ERR_INDEX,   /* a subscript outside its dimension */
    OW_ERR_REQUIRE, /* an operator's `require` does not hold */
    OW_ERR_MEMORY,
    OW_ERR_COMPILER, /* the C compiler failed */
    OW_ERR_FILE,
    OW_ERR_DEVICE,
    OW_ERR_INTERNAL,   /* a fault in opweld */
    OW_ERR_MODEL,      /* an ONNX model that is corrupt, or breaks the format's rules */
    OW_ERR_UNSUPPORTED /* a valid one that needs what opweld lacks */
} ow_status;

typedef struct ow_error {
    ow_status status;
    char message[2048];
} ow_error;

/* Returns a warning that has not been taken yet, or NULL. The text is never freed. */
OW_API const char *ow_take_warning(void);

/* ---- Element types ---- */

typedef enum ow_type {
    OW_AUTO, /* no type: the operator chooses */
    OW_BOOL,
    OW_F16,
    OW_BF16,
    OW_F32,
    OW_F64,
    OW_I8,
    OW_I16,
    OW_I32,
    OW_I64,
    OW_U8,
    OW_U16,
    OW_U32,
    OW_U64
} ow_type;

OW_API const char *ow_type_name(ow_type type);
OW_API int ow_type_size(ow_type type);
/* Takes "f32" as well as "float32". Returns OW_AUTO for an unknown name. */
OW_API ow_type ow_type_from_name(const char *name);

/* ---- Tensors ---- */

typedef enum ow_device { OW_CPU, OW_CUDA, OW_OPENCL } ow_device;

/* A view of memory. Strides are in bytes and may be negative or zero; data need not be aligned.
 * Everything from the lowest to the highest element must be one readable block. */
typedef struct ow_tensor {
    void *data; /* the element whose subscripts are all 0 */
    ow_type type;
    int rank;
    ow_device device;
    int device_index;
    void *memory; /* on OpenCL, the cl_mem; `data` is then an offset in bytes */
    bool read_only;
    void *owner; /* NULL, unless opweld allocated the memory */
    int64_t shape[OW_MAX_RANK];
    int64_t strides[OW_MAX_RANK];
} ow_tensor;

/* A row-major view of the caller's memory. A bad type or shape is reported where it is used. */
OW_API ow_tensor ow_tensor_view(void *data, ow_type type, int rank, const int64_t *shape);
/* Allocates an uninitialised row-major tensor. */
OW_API ow_status ow_tensor_create(ow_type type, int rank, const int64_t *shape, ow_tensor *tensor,
                                  ow_error *error);
/* Frees a tensor that opweld allocated. Does nothing to a view. */
OW_API void ow_tensor_release(ow_tensor *tensor);
/* Gives back the memory that opweld keeps for reuse, on the host and on devices. */
OW_API void ow_trim_memory(void);

struct DLTensor;
struct DLManagedTensor;

/* Views a DLPack tensor, which must outlive the view. */
OW_API ow_status ow_tensor_from_dlpack(const struct DLTensor *source, ow_tensor *view,
                                       ow_error *error);
/* Exports a tensor. If opweld owns the memory, the export's deleter takes it over; on a device,
 * that is first brought up to date, in order with this thread's stream. */
OW_API ow_status ow_tensor_to_dlpack(ow_tensor *tensor, struct DLManagedTensor **exported,
                                     ow_error *error);

/* ---- GPUs ----
 *
 * A call runs where its tensors are, and its new results are owned tensors there. It returns once
 * its work is queued, unless it must report on the data. Calls on host tensors run on the device of
 * the "device" setting, and return when their results are back. */

/* "cpu", "cuda" or "opencl". */
OW_API const char *ow_device_name(ow_device device);
/* Also takes an index, as in "cuda:1". It does not look for the device. */
OW_API ow_status ow_device_from_name(const char *name, ow_device *device, int *index,
                                     ow_error *error);

typedef struct ow_device_info {
    char name[128];
    int64_t memory_bytes;
    bool has_f64;
} ow_device_info;

/* The devices that the driver has, including those that cannot be used; 0 without a driver. */
OW_API int ow_device_count(ow_device device);
/* Indices count from 0. OW_ERR_DEVICE says why there is no such device, or why it cannot be used.
 */
OW_API ow_status ow_get_device_info(ow_device device, int index, ow_device_info *info,
                                    ow_error *error);

/* The CUstream that this thread's calls use from now on. NULL, the default, is CUDA's legacy
 * default stream. Owned tensors are put in order between streams; views are the caller's to order.
 */
OW_API void ow_set_stream(void *stream);
OW_API void *ow_get_stream(void);
/* Waits for the work on this thread's stream, and reports a kernel that failed. */
OW_API ow_status ow_synchronize(ow_device device, int index, ow_error *error);

/* Allocates an uninitialised row-major tensor on a device. It may also have a copy on the host, and
 * knows which of the two is stale. A copy of the struct with other `data`, shape and strides, and
 * the same `owner`, is a view of it that takes part in this; release only one of them. */
OW_API ow_status ow_tensor_create_on(ow_device device, int index, ow_type type, int rank,
                                     const int64_t *shape, ow_tensor *tensor, ow_error *error);

typedef enum ow_access {
    OW_READ,     /* brings this side up to date */
    OW_WRITE,    /* likewise, and makes the other side stale */
    OW_OVERWRITE /* only makes the other side stale: every element is going to be written */
} ow_access;

/* A plain view of an owned tensor on the host, or on its device in order with this thread's stream.
 * It is current until the other side is written. A tensor with one side gives that, or fails. */
OW_API ow_status ow_tensor_on_host(const ow_tensor *tensor, ow_access access, ow_tensor *view,
                                   ow_error *error);
OW_API ow_status ow_tensor_on_device(const ow_tensor *tensor, ow_access access, ow_tensor *view,
                                     ow_error *error);

/* ---- Arguments ---- */

typedef enum ow_argument_kind {
    OW_ARGUMENT_TENSOR,
    OW_ARGUMENT_LITERAL, /* a tensor whose numbers take the type of the parameter */
    OW_ARGUMENT_INTEGER,
    OW_ARGUMENT_UNSIGNED,
    OW_ARGUMENT_REAL,
    OW_ARGUMENT_TYPE
} ow_argument_kind;

/* `name` is a parameter, a result, a type variable, "out" or "dtype"; NULL goes by position.
 * A NULL tensor or OW_AUTO counts as not given. */
typedef struct ow_argument {
    const char *name;
    ow_argument_kind kind;
    union {
        const ow_tensor *tensor;
        int64_t integer;
        uint64_t unsigned_integer;
        double real;
        ow_type type;
    } as;
} ow_argument;

OW_API ow_argument ow_arg_tensor(const char *name, const ow_tensor *tensor);
OW_API ow_argument ow_arg_literal(const char *name, const ow_tensor *numbers);
OW_API ow_argument ow_arg_integer(const char *name, int64_t value);
OW_API ow_argument ow_arg_unsigned(const char *name, uint64_t value);
OW_API ow_argument ow_arg_real(const char *name, double value);
OW_API ow_argument ow_arg_type(const char *name, ow_type type);

/* ---- Modules and operators ---- */

typedef struct ow_module ow_module;
typedef struct ow_operator ow_operator;

/* Reads .ow text. `file_name` is for messages; NULL stands for "<string>". */
OW_API ow_status ow_compile(const char *text, size_t length, const char *file_name,
                            ow_module **module, ow_error *error);
OW_API ow_status ow_compile_file(const char *path, ow_module **module, ow_error *error);
/* The standard operators. This module lives as long as the process. */
OW_API ow_status ow_standard_module(ow_module **module, ow_error *error);
/* No call of the module's operators may be under way. */
OW_API void ow_module_free(ow_module *module);

OW_API int ow_operator_count(const ow_module *module);
OW_API ow_operator *ow_operator_at(ow_module *module, int position);
OW_API ow_status ow_operator_find(ow_module *module, const char *name, ow_operator **op,
                                  ow_error *error);
OW_API const char *ow_operator_name(const ow_operator *op);
OW_API const char *ow_operator_source(const ow_operator *op);

/* The gradient of an operator (docs/gradients.md), for the parameters that `wrt` names, or with
 * none for all its float tensors. It lives as long as `op`. ow_operator_find() also takes its name,
 * as in "grad(norm)" or "grad(norm, wrt = [gain])". */
OW_API ow_status ow_grad(ow_operator *op, const char *const *wrt, int wrt_count,
                         ow_operator **gradient, ow_error *error);

typedef enum ow_parameter_kind {
    OW_PARAMETER_TENSOR,
    OW_PARAMETER_MUTABLE,
    OW_PARAMETER_SCALAR,
    OW_PARAMETER_SIZE,
    OW_PARAMETER_SIZES,
    OW_PARAMETER_INT,
    OW_PARAMETER_RESULT
} ow_parameter_kind;

/* Operands are numbered from 0: the parameters, then the results. */
OW_API int ow_parameter_count(const ow_operator *op);
OW_API int ow_result_count(const ow_operator *op);
OW_API const char *ow_operand_name(const ow_operator *op, int position);
OW_API ow_parameter_kind ow_operand_kind(const ow_operator *op, int position);

/* Runs an operator. `results` gets ow_result_count() tensors, each to be released: a view of the
 * tensor given for that result, or a new one. It may be NULL if every result is given.
 * A call that fails writes nothing, except that outputs are unspecified after OW_ERR_INDEX. */
OW_API ow_status ow_call(ow_operator *op, const ow_argument *arguments, int argument_count,
                         ow_tensor *results, ow_error *error);

typedef struct ow_profile_row {
    char title[128]; /* what the kernel computes, cut to fit */
    double seconds;
    int64_t bytes, operations; /* estimates of memory traffic and arithmetic; 0 in the evaluator */
} ow_profile_row;

/* ow_call() that also times each kernel. `rows` gets an array, in the order in which the kernels
 * ran, that is to be freed with free(); after a failure it gets NULL. */
OW_API ow_status ow_profile(ow_operator *op, const ow_argument *arguments, int argument_count,
                            ow_tensor *results, ow_profile_row **rows, int *row_count,
                            ow_error *error);

/* Prints what a call would run, in the form "summary", "stages", "groups", "loops", "plan", "c",
 * "cuda" or "opencl". Tensors need no data. The text is to be freed with free(). */
OW_API ow_status ow_explain(ow_operator *op, const ow_argument *arguments, int argument_count,
                            const char *form, char **text, ow_error *error);

/* ---- The core operators, into tensors of the caller. ow_call() has their other options. ---- */

OW_API ow_status ow_assign(const ow_tensor *target, const ow_tensor *source, ow_error *error);
OW_API ow_status ow_one_hot(const ow_tensor *out, const ow_tensor *indices, int64_t depth,
                            int64_t axis, ow_error *error);
OW_API ow_status ow_equal_count(int64_t *count, const ow_tensor *x, const ow_tensor *y,
                                ow_error *error);
/* Fills `out`, whose shape is the `shape` argument. */
OW_API ow_status ow_constant_of_shape(const ow_tensor *out, double value, ow_error *error);

/* ---- ONNX models ---- */

typedef struct ow_model ow_model;

/* The model keeps a copy of its files, so they may change afterwards.
 * OW_ERR_UNSUPPORTED lists all the operators and types that opweld lacks. */
OW_API ow_status ow_model_load(const char *path, ow_model **model, ow_error *error);
/* Copies the bytes of a model that has no external data. */
OW_API ow_status ow_model_from_bytes(const void *bytes, size_t length, ow_model **model,
                                     ow_error *error);

/* A `.ow` operator that nodes stand for (docs/onnx.md). `type` is their domain, a dot and their
 * op_type, or for the default domain only that. With NULL, it is any type that opweld lacks and
 * that is the operator's name, but for the domain, case and underscores. */
typedef struct ow_node_operator {
    const char *type;
    ow_operator *op;
} ow_node_operator;

/* The two above, with such operators. The model keeps copies, so their modules may be freed. */
OW_API ow_status ow_model_load_with(const char *path, const ow_node_operator *operators,
                                    int operator_count, ow_model **model, ow_error *error);
OW_API ow_status ow_model_from_bytes_with(const void *bytes, size_t length,
                                          const ow_node_operator *operators, int operator_count,
                                          ow_model **model, ow_error *error);
/* No run of it may be under way. */
OW_API void ow_model_free(ow_model *model);

/* An input or output, as the file declares it. The texts live as long as the model. */
typedef struct ow_port {
    const char *name;
    ow_type type;                        /* OW_AUTO if it is not declared */
    int rank;                            /* -1 likewise */
    bool has_default;                    /* an input that need not be fed */
    int64_t shape[OW_MAX_RANK];          /* -1 for a free extent */
    const char *size_names[OW_MAX_RANK]; /* of a free extent, or NULL */
    /* ONNX's name for a type such as "int4" or "float8e4m3fn", else NULL. `type` is then OW_I8 or
     * OW_U8, with a byte for each element: an integer as its value, and a float as its bits. */
    const char *narrow_type;
    /* An output of ZipMap is a matrix of floats, with one of these keys for each column. */
    const int64_t *keys;
    int key_count;
    bool has_strings; /* its keys, or else its OW_I32 elements, are codes for ow_model_string() */
    /* The port of a sequence is 1-D, and has the elements of all its tensors. The next one,
     * NAME.shapes, is i64[count, rank], with -1 after the extents of a tensor of lower rank. */
    bool is_sequence;
    /* An optional input need not be fed. An optional output is empty if it has no element, which
     * one more port after it tells: the bool NAME.has_element. */
    bool is_optional;
} ow_port;

OW_API int ow_model_input_count(const ow_model *model);
OW_API int ow_model_output_count(const ow_model *model);
/* The name is NULL if there is no such position. */
OW_API ow_port ow_model_input(const ow_model *model, int position);
OW_API ow_port ow_model_output(const ow_model *model, int position);

/* The string that has this code, from 0; NULL past the last. Feed any other string as a code past
 * the last. */
OW_API const char *ow_model_string(const ow_model *model, int code);

/* What a model was read from, for as long as it lives. Its own file comes first, with the location
 * "". Those of its external data follow, and past them the location is NULL. */
typedef struct ow_file {
    const char *location;
    const void *bytes;
    size_t length;
} ow_file;

OW_API ow_file ow_model_file(const ow_model *model, int position);

/* An entry of the file's metadata_props. Past the last one, the key is NULL. */
typedef struct ow_metadata {
    const char *key, *value;
    size_t length; /* of the value, which may hold zero bytes, and has one after it */
} ow_metadata;

OW_API ow_metadata ow_model_metadata(const ow_model *model, int position);

/* Its runs, and those of its states, use this many threads. 0 goes back to ow_get_num_threads(). */
OW_API ow_status ow_model_set_threads(ow_model *model, int count, ow_error *error);

/* Feeds go by name, or in the order of the inputs without a default. Literals and numbers take
 * the input's type. `outputs` gets ow_model_output_count() new row-major tensors, each to be
 * released; after a failure, none. If a feed is on a device, the run and the outputs are on that of
 * the first one. A model may run in many threads at once. */
OW_API ow_status ow_model_run(ow_model *model, const ow_argument *feeds, int feed_count,
                              ow_tensor *outputs, ow_error *error);
/* ow_model_run() that computes only what the `wanted` outputs need. Each is an ow_arg_tensor() with
 * an output's name, and NULL or a tensor to write it to. That must have the output's type and
 * shape, and share no memory with a feed or another; after a failure its elements are unspecified.
 * `outputs` gets one tensor for each, to be released: a new one, or a view of the given one. */
OW_API ow_status ow_model_run_for(ow_model *model, const ow_argument *feeds, int feed_count,
                                  const ow_argument *wanted, int wanted_count, ow_tensor *outputs,
                                  ow_error *error);
/* ow_model_run() that also times each kernel, with `rows` as for ow_profile(). A kernel in a loop
 * has one row, with the sums of all its launches. */
OW_API ow_status ow_model_profile(ow_model *model, const ow_argument *feeds, int feed_count,
                                  ow_tensor *outputs, ow_profile_row **rows, int *row_count,
                                  ow_error *error);
/* Prints the plans for such feeds, in a form of ow_explain(). Tensors need no data. The text is to
 * be freed with free(). */
OW_API ow_status ow_model_explain(ow_model *model, const ow_argument *feeds, int feed_count,
                                  const char *form, char **text, ow_error *error);
/* From here on, the numbers that random operators draw follow from the seed and the count of runs.
 */
OW_API void ow_model_set_seed(ow_model *model, uint64_t seed);

/* ---- States ----
 *
 * A state carries outputs of each run to inputs of the next. It owns those tensors, and they are
 * neither fed nor returned. Each starts as it is fed at the first run, else empty where it grows
 * and zero where it does not. A key-value cache is appended to in place. */

typedef struct ow_state ow_state;

typedef struct ow_carry {
    const char *output, *input;
} ow_carry;

/* With `carry` NULL, it carries each output present* to the input past_key_values*, or else past*.
 * The state is to be freed before its model. */
OW_API ow_status ow_model_start(ow_model *model, const ow_carry *carry, int carry_count,
                                ow_state **state, ow_error *error);
/* No run of it may be under way. */
OW_API void ow_state_free(ow_state *state);
/* The names are NULL past the last pair. */
OW_API ow_carry ow_state_carry(const ow_state *state, int position);

/* Like ow_model_run_for(). A run that fails leaves the state as it was. A model's states may run at
 * once, but a state that another thread is using is OW_ERR_ARGUMENT. */
OW_API ow_status ow_state_run(ow_state *state, const ow_argument *feeds, int feed_count,
                              const ow_argument *wanted, int wanted_count, ow_tensor *outputs,
                              ow_error *error);
/* ow_state_run() that also times each kernel, with `rows` as for ow_profile(). */
OW_API ow_status ow_state_profile(ow_state *state, const ow_argument *feeds, int feed_count,
                                  const ow_argument *wanted, int wanted_count, ow_tensor *outputs,
                                  ow_profile_row **rows, int *row_count, ow_error *error);
/* Frees what it carries, so that its next run is a first one. */
OW_API ow_status ow_state_reset(ow_state *state, ow_error *error);

/* ---- Folding (docs/folding.md) ---- */

#define OW_DEFAULT_GROWTH_LIMIT 65536

typedef struct ow_fold_options {
    int64_t growth_limit; /* the most bytes that one fold may add to the file */
} ow_fold_options;

/* Nodes are counted in subgraphs too, but not in functions. */
typedef struct ow_operator_tally {
    const char *op; /* with its domain and a dot before it, unless that is the default one */
    int64_t before, after;
} ow_operator_tally;

/* A node whose inputs are constants, and that was not folded. */
typedef struct ow_kept_node {
    const char *node; /* as in "node 'fill' (ConstantOfShape)" */
    const char *reason;
    bool failed; /* its kernel failed, rather than declined */
} ow_kept_node;

typedef struct ow_fold_report {
    int64_t nodes_before, nodes_after;
    int64_t weights_before, weights_after; /* initializers */
    int64_t bytes_before, bytes_after;     /* of the files, with external data */
    const ow_operator_tally *operators;    /* sorted by name */
    int operator_count;
    const ow_kept_node *kept; /* in the graph's order */
    int kept_count;
} ow_fold_report;

/* Writes a simpler model with the same inputs and outputs. It refuses a `target` that would replace
 * a file of `source`. `options` may be NULL for the defaults, and `report` if none is wanted. */
OW_API ow_status ow_fold(const char *source, const char *target, const ow_fold_options *options,
                         ow_fold_report **report, ow_error *error);
/* Likewise, with operators for its nodes. The target needs them for the nodes that stay. */
OW_API ow_status ow_fold_with(const char *source, const char *target,
                              const ow_fold_options *options, const ow_node_operator *operators,
                              int operator_count, ow_fold_report **report, ow_error *error);
OW_API void ow_fold_report_free(ow_fold_report *report);

/* A node whose inputs are constants. It and all that it gives last until the kernel returns. */
typedef struct ow_node ow_node;

typedef enum ow_fold_outcome { OW_FOLDED, OW_NOT_CHANGED, OW_FAILED } ow_fold_outcome;

/* `outputs` has ow_node_output_count() zeroed tensors. Set each to one from ow_tensor_create(), or
 * to a view of an input or of static memory; opweld releases them, whatever the answer. Unless that
 * is OW_FOLDED, say why in `reason->message`: the node stays, and folding goes on. */
typedef ow_fold_outcome (*ow_host_kernel)(ow_node *node, ow_tensor *outputs, void *state,
                                          ow_error *reason);

/* For all later folds; "" is the default domain. It takes the place of an earlier kernel or of the
 * built-in one, and NULL removes it. The kernel may be called from many threads at once. */
OW_API ow_status ow_register_host_kernel(const char *domain, const char *op, ow_host_kernel kernel,
                                         void *state, ow_error *error);

/* Of the node's domain. */
OW_API int ow_node_opset(const ow_node *node);
OW_API int ow_node_input_count(const ow_node *node);
OW_API int ow_node_output_count(const ow_node *node);
/* Row-major, read-only and perhaps unaligned; NULL for an input that is left out. */
OW_API const ow_tensor *ow_node_input(const ow_node *node, int position);
/* Attributes: NULL, with a count of 0, if there is none of that name and kind. A single number is
 * a list of one. `count` may be NULL. */
OW_API const int64_t *ow_node_integers(const ow_node *node, const char *name, int *count);
OW_API const float *ow_node_reals(const ow_node *node, const char *name, int *count);
OW_API const char *ow_node_text(const ow_node *node, const char *name);
OW_API const ow_tensor *ow_node_tensor(const ow_node *node, const char *name);

/* ---- Settings ---- */

/* Overrides one of the settings "device", "isa", "cc", "cache", "cache_limit", "cache_bytes",
 * "cache_sizes", "launch_cost" and "fuse", which otherwise come from OPWELD_DEVICE and so on. NULL
 * goes back to the environment. */
OW_API ow_status ow_configure(const char *setting, const char *value, ow_error *error);
/* 0 goes back to the default: OMP_NUM_THREADS, or else what affinity and the cgroup's quota allow.
 */
OW_API ow_status ow_set_num_threads(int count, ow_error *error);
OW_API int ow_get_num_threads(void);

typedef struct ow_info {
    char device[16];      /* where host tensors are computed: "cpu", "eval", "cuda:0" and so on */
    char isa[16];         /* the vector set in use */
    char isas[128];       /* those that this CPU runs, with spaces between */
    char compiler[4096];  /* empty if there is none */
    char cache[4096];     /* the kernel cache's folder; empty if none can be used */
    int64_t cache_bytes;  /* calls that move more than this use streaming stores */
    int64_t compilations; /* how many kernels this process has compiled */
    int64_t uploads, downloads; /* of tensors, to and from devices, in this process */
    int threads;
} ow_info;

OW_API ow_status ow_get_info(ow_info *info, ow_error *error);

#ifdef __cplusplus
}
#endif

#endif
