/* Builds, compares and parses strings. A struct text grows as needed. The functions for fixed
 * buffers always end the string, and say whether it was cut. */
#pragma once

#include <string.h>

#include "common/alloc.h"

#define DIGITS "0123456789"
#define WHITESPACE " \t\r\n\v\f"

/* A growing string. Starts as {0}. */
struct text {
    char *data;
    size_t length;
    size_t capacity;
};

void text_add(struct text *text, const char *data, size_t length);
void text_addf(struct text *text, const char *format, ...) _printf_(2, 3);
/* Like text_addf(), after `separator` unless the text is still empty. */
void text_join(struct text *text, const char *separator, const char *format, ...) _printf_(3, 4);
const char *text_string(const struct text *text);
char *text_take(struct text *text);
void text_done(struct text *text);
#define _cleanup_text_ _cleanup_(text_done)

static inline bool streq(const char *a, const char *b) {
    return strcmp(a, b) == 0;
}

static inline bool streq_ptr(const char *a, const char *b) {
    return a && b ? streq(a, b) : a == b;
}

static inline bool is_empty(const char *string) {
    return !string || !*string;
}

static inline const char *plural(uint64_t count) {
    return count == 1 ? "" : "s";
}

/* Returns what follows `prefix`, or NULL if the string does not start with it. */
const char *after_prefix(const char *string, const char *prefix);
bool ends_with(const char *string, const char *suffix);
char *trim(char *string);
void make_lower(char *string);
/* Whether the string holds only letters, digits and that punctuation. An empty string does. */
bool is_made_of(const char *string, const char *punctuation);

/* Both return false if the string had to be cut. */
bool copy_string(char *target, size_t size, const char *source);
bool print_string(char *target, size_t size, const char *format, ...) _printf_(3, 4);
#define COPY_STRING(array, source) copy_string((array), sizeof(array), (source))
#define PRINT_STRING(array, ...) print_string((array), sizeof(array), __VA_ARGS__)

/* The whole string must be the number: no sign, no space, not empty. */
int parse_u64(const char *string, int base, uint64_t *ret);

/* Finds what a mistyped word may have meant. Start with {.word = word}, and offer each candidate.
 * `best` stays empty unless a candidate is a typo or two away, or begins with the word, since a
 * wild guess would mislead. */
struct nearest {
    const char *word;
    size_t distance;
    char best[128];
};
void nearest_offer(struct nearest *nearest, const char *candidate);
/* Returns a message that there is no such `kind` of thing. It ends with the best candidate, or else
 * with `fallback`. */
char *nearest_explain(const struct nearest *nearest, const char *kind, const char *fallback);

/* The digest is FNV-1a. It serves to notice changes, and does not resist an attacker. */
#define DIGEST_START UINT64_C(0xcbf29ce484222325)
uint64_t digest_bytes(uint64_t digest, const void *data, size_t size);
uint64_t digest_string(uint64_t digest, const char *string);
