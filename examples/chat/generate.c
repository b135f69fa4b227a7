/* Continues a prompt with a language model that `opweld build --carry present` has made C of. It
 * reads the prompt's token ids from standard input. README.md has the commands. */
#include "decoder.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CAPACITY = 8192, END_OF_TURN = 2, MOST_WORDS = 1 << 18, LONGEST_WORD = 255 };

static char *words[MOST_WORDS];
static int64_t tokens[CAPACITY], mask[CAPACITY], positions[CAPACITY];
static decoder_weights weights;
static decoder_state state = {.capacity = CAPACITY};
static void *workspace;
static size_t workspace_bytes;

static _Noreturn void fail(const char *message) {
    fprintf(stderr, "generate: %s\n", message);
    exit(EXIT_FAILURE);
}

/* The file has each token's bytes, and a zero after them. */
static void read_vocabulary(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) fail("cannot open the vocabulary");
    char word[LONGEST_WORD + 1];
    for (int count = 0, length = 0, byte; (byte = getc(file)) != EOF;) {
        if (count == MOST_WORDS || length > LONGEST_WORD) fail("this is no vocabulary");
        word[length++] = (char)byte;
        if (byte) continue;
        if (!(words[count] = malloc((size_t)length))) fail("out of memory");
        memcpy(words[count++], word, (size_t)length);
        length = 0;
    }
    fclose(file);
}

static int64_t whole_number(const char *text) {
    char *end;
    long long number = strtoll(text, &end, 10);
    if (end == text || *end || number < 0) fail("expected a whole number from 0 up");
    return number;
}

static int64_t read_prompt(void) {
    int64_t count = 0;
    for (char text[32]; scanf("%31s", text) == 1; tokens[count++] = whole_number(text))
        if (count == CAPACITY) fail("the prompt is too long");
    if (!count) fail("the prompt is empty");
    return count;
}

/* Runs the first `count` of the tokens. The state has those before them. */
static int64_t likeliest_after(int64_t count) {
    if (state.length + count > CAPACITY) fail("the text is too long");
    decoder_sizes sizes = {.tokens = count, .total = state.length + count};
    decoder_inputs inputs = {.input_ids = tokens, .attention_mask = mask};
#ifdef HAS_POSITION_IDS
    inputs.position_ids = positions + state.length;
#endif
    decoder_results results;
    decoder_status status;
    const char *why;
    while ((status = decoder_step(&weights, &state, &sizes, &inputs, &results, workspace,
                                  workspace_bytes, &why)) == DECODER_BAD_WORKSPACE) {
        free(workspace);
        workspace_bytes = 2 * results.workspace_bytes;
        if (!(workspace = malloc(workspace_bytes))) fail("out of memory");
    }
    if (status != DECODER_OK) fail(why);
    int64_t rows = results.shapes.logits[1], width = results.shapes.logits[2], best = 0;
    const float *last = results.outputs.logits + (rows - 1) * width;
    for (int64_t token = 1; token < width; token++)
        if (last[token] > last[best]) best = token;
    return best;
}

int main(int count, char **arguments) {
    if (count != 4) fail("usage: generate WEIGHTS VOCABULARY MOST_TOKENS < IDS");
    const char *why;
    if (decoder_load(&weights, arguments[1], &why) != DECODER_OK) fail(why);
    read_vocabulary(arguments[2]);
    for (int64_t i = 0; i < CAPACITY; i++) mask[i] = 1, positions[i] = i;
    for (int64_t left = whole_number(arguments[3]), fresh = read_prompt(); left > 0; left--) {
        tokens[0] = likeliest_after(fresh);
        fresh = 1;
        if (tokens[0] == END_OF_TURN) break;
        if (tokens[0] >= MOST_WORDS || !words[tokens[0]]) fail("the vocabulary lacks a token");
        fputs(words[tokens[0]], stdout);
        fflush(stdout);
    }
    putchar('\n');
    decoder_reset(&state);
    decoder_close(&weights);
    free(workspace);
    return 0;
}
