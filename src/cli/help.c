/* opweld --help, for all commands or for one. */
#include "cli/options.h"
#include "runtime/processor.h"

#include <stdio.h>
#include <string.h>

typedef struct Topic {
    const char *usage, *summary;
    bool takes_values;
    const char *options, *examples;
} Topic;

#define OUTPUTS_OPTION "  --outputs NAME,...    only these outputs of a model, and what they need\n"
#define CARRY_OPTION                                                                               \
    "  --carry PAIRS         for the runs of a state: present, which carries present* to\n"        \
    "                        past_key_values*, or OUTPUT=INPUT,...\n"

static const Topic topics[COMMAND_HELP] = {
    [COMMAND_RUN] = {"run OPERATOR|MODEL [NAME=VALUE ...] [-o FOLDER] [--expect FOLDER]",
                     "run an operator or a model, and print, write or check its results", true,
                     "  -o, --output FOLDER   write each result and mut tensor as "
                     "FOLDER/NAME.npy\n" OUTPUTS_OPTION
                     "  --expect FOLDER       compare each with FOLDER/NAME.npy, or the only one "
                     "with a FILE.npy\n"
                     "  --rtol R, --atol A    a float may be off by A + R * |expected|; by default "
                     "A is 1e-5 and\n"
                     "                        R is 1e-3, and both are 1e-2 for f16 and bf16\n",
                     "  opweld run equal_count x=[1,2,3] y=[1,0,3]\n"
                     "  opweld run one_hot indices=labels.npy depth=10 dtype=f16 -o out\n"
                     "  opweld run ops.ow:blur x=x.npy -o out\n"
                     "  opweld run model.onnx x=[[1,2,3]] -o saved\n"
                     "  opweld run model.onnx x=[[1,2,3]] --expect saved\n"},
    [COMMAND_EXPLAIN] =
        {"explain OPERATOR|MODEL [NAME=VALUE ...] [--emit FORM]",
         "print the kernels and their tiles, and a model's types and shapes", true,
         "  --emit FORM           summary (default), stages, groups, loops, plan, "
         "c, cuda or opencl;\n"
         "                        by default, a large model gets only an overview\n" OUTPUTS_OPTION
             CARRY_OPTION,
         "  opweld explain assign target=f16[64,1000] source=f32[1000] --emit c\n"
         "  opweld explain model.onnx\n"},
    [COMMAND_BENCH] = {"bench OPERATOR|MODEL [NAME=VALUE ...] [--json]", "time each kernel", true,
                       "  --json                print the table as JSON\n",
                       "  opweld bench ops.ow:row_range x=f32[64,1000]\n"
                       "  opweld bench model.onnx batch=64 --json\n"},
    [COMMAND_FOLD] = {"fold MODEL -o FILE [--growth-limit BYTES] [--why] [--json]",
                      "write a simpler model, and print what changed", false,
                      "  -o, --output FILE     the simpler model; never a file of the input\n"
                      "  --growth-limit BYTES  keep a node whose fold would add more than this to "
                      "the file; 64K by\n"
                      "                        default, with K, M and G as powers of 1024\n"
                      "  --why                 say why each constant node stayed\n"
                      "  --json                print the table as JSON\n",
                      "  opweld fold model.onnx -o small.onnx --why\n"},
    [COMMAND_BUILD] =
        {"build OPERATOR|MODEL [NAME=VALUE ...] -o FOLDER [--name NAME] [--target SET]",
         "write C, a header and weights that run without opweld", true,
         "  -o, --output FOLDER   gets NAME.c, NAME.h and NAME.weights\n"
         "  --name NAME           of the files, and before each symbol; by default the model's or "
         "the\n"
         "                        operator's\n"
         "  --target SET          " ISA_NAMES ";\n"
         "                        by default this machine's\n" OUTPUTS_OPTION CARRY_OPTION,
         "  opweld build model.onnx -o built --target avx2\n"
         "  opweld build one_hot indices=i64[N] -o built --name hot\n"},
    [COMMAND_WARM] =
        {"warm MODEL [NAME=VALUE ...] [--target SET,...]",
         "fill the kernel cache, so that the model needs no compiler", true,
         "  --target SET,...      " ISA_NAMES ";\n"
         "                        by default this machine's\n" OUTPUTS_OPTION CARRY_OPTION,
         "  opweld warm model.onnx --target avx2,avx512\n"},
    [COMMAND_OPERATORS] = {"operators [--json]", "list the ONNX operators that run", false,
                           "  --json                print the table as JSON\n",
                           "  opweld operators --json\n"},
    [COMMAND_INFO] = {"info [--json]",
                      "print the compiler, the vector set, the devices and the cache", false,
                      "  --json                print the table as JSON\n", "  opweld info\n"},
    [COMMAND_CACHE] = {"cache [clear] [--json]", "show the kernel cache, or empty it", false,
                       "  --json                print the table as JSON\n", "  opweld cache\n"}};

static const char values[] =
    "OPERATOR is a standard operator such as one_hot, FILE.ow:NAME, or a FILE.ow with one\n"
    "operator. MODEL is an ONNX file. VALUE is a .npy file, a number, true, false, a list such\n"
    "as [[1,2],[3,4]], or a type such as f16. All commands but run also take a shape such as\n"
    "f32[64,1000], and a free size such as batch=4. For build and warm, a name in a shape is a\n"
    "size that stays free, as in f32[N,1000], and a number or a list fixes an input.\n";

static const char common_options[] =
    "  --operators FILE.ow   its operators stand for a model's unknown nodes of like names; or\n"
    "                        TYPE=OPERATOR, as in com.example.Swish=ops.ow:swish; may be repeated\n"
    "  --device DEVICE       cpu, eval (no compiler), cuda, opencl, or with an index, cuda:1\n"
    "  --threads COUNT       use at most this many threads\n"
    "  -h, --help            print this text; after a command, its own options\n"
    "  --version             print the version\n"
    "\n"
    "The exit status is 0, 1 for a failure, 2 for wrong usage, or 3 if --expect finds a\n"
    "difference.\n";

static void print_overview(void) {
    for (int i = 0; i < COUNT_OF(topics); i++)
        printf("%s opweld %s\n", i ? "      " : "usage:", topics[i].usage);
    puts("\ncommands:");
    for (int i = 0; i < COUNT_OF(topics); i++)
        printf("  %-10.*s %s\n", (int)strcspn(topics[i].usage, " "), topics[i].usage,
               topics[i].summary);
    printf("\n%s\noptions of all:\n%s\nexamples:\n", values, common_options);
    for (int i = 0; i < COUNT_OF(topics); i++) fputs(topics[i].examples, stdout);
}

void print_help(Command topic) {
    if (topic == COMMAND_HELP) {
        print_overview();
        return;
    }
    const Topic *own = &topics[topic];
    printf("usage: opweld %s\n\n%s\n\n", own->usage, own->summary);
    if (own->takes_values) printf("%s\n", values);
    printf("options:\n%s%s\nexamples:\n%s", own->options, common_options, own->examples);
}
