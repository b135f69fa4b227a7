#include "cli/json.h"

#include <inttypes.h>
#include <stdio.h>

static int depth;
static bool needs_comma;

/* Of a well-formed character beyond ASCII; else 0. */
static int character_length(const unsigned char *at) {
    int length = *at >= 0xF0 ? 4 : *at >= 0xE0 ? 3 : 2;
    int least = *at == 0xE0 ? 0xA0 : *at == 0xF0 ? 0x90 : 0x80;
    int most = *at == 0xED ? 0x9F : *at == 0xF4 ? 0x8F : 0xBF;
    if (*at < 0xC2 || *at > 0xF4 || at[1] < least || at[1] > most) return 0;
    for (int i = 2; i < length; i++)
        if ((at[i] & 0xC0) != 0x80) return 0;
    return length;
}

void print_quoted(const char *text) {
    putchar('"');
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        int length = *at < 0x80 ? 1 : character_length(at);
        if (!length || *at < ' ' || *at == '"' || *at == '\\')
            printf("\\u%04x", length ? *at : 0xFFFD);
        else
            fwrite(at, 1, (size_t)length, stdout);
        at += length ? length : 1;
    }
    putchar('"');
}

static void start_value(const char *key) {
    if (needs_comma) fputs(", ", stdout);
    needs_comma = true;
    if (!key) return;
    print_quoted(key);
    fputs(": ", stdout);
}

void json_open(const char *key, char bracket) {
    start_value(key);
    putchar(bracket);
    needs_comma = false;
    depth++;
}

void json_close(char bracket) {
    putchar(bracket);
    needs_comma = --depth > 0;
    if (!depth) putchar('\n');
}

void json_text(const char *key, const char *text) {
    start_value(key);
    if (text)
        print_quoted(text);
    else
        fputs("null", stdout);
}

void json_integer(const char *key, int64_t value) {
    start_value(key);
    printf("%" PRId64, value);
}

void json_real(const char *key, double value) {
    start_value(key);
    printf("%.6g", value);
}

void json_truth(const char *key, bool value) {
    start_value(key);
    fputs(value ? "true" : "false", stdout);
}
