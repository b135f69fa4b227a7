/* JSON on standard output. `key` is NULL in a list, and for the outermost value. */
#ifndef OW_CLI_JSON_H
#define OW_CLI_JSON_H

#include <stdbool.h>
#include <stdint.h>

/* As a JSON string. */
void print_quoted(const char *text);

/* `bracket` is '{' or '['; and '}' or ']'. */
void json_open(const char *key, char bracket);
void json_close(char bracket);
/* NULL is null, and bytes that are not UTF-8 become U+FFFD. */
void json_text(const char *key, const char *text);
void json_integer(const char *key, int64_t value);
void json_real(const char *key, double value);
void json_truth(const char *key, bool value);

#endif
