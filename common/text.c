#include "common/text.h"

#include <ctype.h>
#include <stdio.h>

void text_add(struct text *text, const char *data, size_t length) {
    if (!text->data || text->length + length >= text->capacity) {
        text->capacity = MAX((text->length + length + 1) * 2, 64);
        text->data = must(realloc(text->data, text->capacity));
    }
    memcpy(text->data + text->length, data, length);
    text->length += length;
    text->data[text->length] = '\0';
}

void text_addf(struct text *text, const char *format, ...) {
    _cleanup_free_ char *piece = XFORMAT(format);

    text_add(text, piece, strlen(piece));
}

void text_join(struct text *text, const char *separator, const char *format, ...) {
    _cleanup_free_ char *piece = XFORMAT(format);

    if (text->length > 0)
        text_add(text, separator, strlen(separator));
    text_add(text, piece, strlen(piece));
}

const char *text_string(const struct text *text) {
    return text->data ? text->data : "";
}

char *text_take(struct text *text) {
    char *data = text->data ? text->data : xstrdup("");

    *text = (struct text){0};
    return data;
}

void text_done(struct text *text) {
    free(text->data);
    *text = (struct text){0};
}

const char *after_prefix(const char *string, const char *prefix) {
    size_t length = strlen(prefix);

    return strncmp(string, prefix, length) == 0 ? string + length : NULL;
}

bool ends_with(const char *string, const char *suffix) {
    size_t length = strlen(string), suffix_length = strlen(suffix);

    return length >= suffix_length && streq(string + length - suffix_length, suffix);
}

char *trim(char *string) {
    string += strspn(string, WHITESPACE);
    for (size_t length = strlen(string); length > 0 && strchr(WHITESPACE, string[length - 1]);)
        string[--length] = '\0';
    return string;
}

void make_lower(char *string) {
    for (; *string; string++)
        *string = (char)tolower((unsigned char)*string);
}

bool is_made_of(const char *string, const char *punctuation) {
    for (; *string; string++)
        if (!isalnum((unsigned char)*string) && !strchr(punctuation, *string))
            return false;
    return true;
}

bool copy_string(char *target, size_t size, const char *source) {
    size_t length = strnlen(source, size - 1);

    memcpy(target, source, length);
    target[length] = '\0';
    return source[length] == '\0';
}

bool print_string(char *target, size_t size, const char *format, ...) {
    va_list arguments;

    va_start(arguments, format);
    int length = vsnprintf(target, size, format, arguments);
    va_end(arguments);
    return length >= 0 && (size_t)length < size;
}

int parse_u64(const char *string, int base, uint64_t *ret) {
    char *end;

    if (!isxdigit((unsigned char)*string))
        return -EINVAL;
    errno = 0;
    uint64_t value = strtoull(string, &end, base);
    if (errno)
        return -ERANGE;
    if (*end)
        return -EINVAL;
    *ret = value;
    return 0;
}

/* Counts the letters that must be added, dropped, changed or swapped to turn one string into the
 * other. Case is ignored, and so is all beyond 127 letters. */
static size_t edit_distance(const char *a, const char *b) {
    size_t a_length = strnlen(a, 127), b_length = strnlen(b, 127);
    uint8_t table[128][128];

    for (size_t i = 0; i <= a_length; i++)
        for (size_t j = 0; j <= b_length; j++) {
            int distance = (int)(i + j);

            if (i > 0 && j > 0)
                distance = MIN(
                    table[i - 1][j - 1] + (strncasecmp(a + i - 1, b + j - 1, 1) != 0),
                    1 + (table[i - 1][j] < table[i][j - 1] ? table[i - 1][j] : table[i][j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                distance = MIN(distance, table[i - 2][j - 2] + 1);
            table[i][j] = (uint8_t)distance;
        }
    return table[a_length][b_length];
}

void nearest_offer(struct nearest *nearest, const char *candidate) {
    size_t distance = edit_distance(nearest->word, candidate), length = strlen(nearest->word);
    bool is_near = distance <= (length > 6 ? 2 : 1) ||
                   (length > 2 && strncasecmp(nearest->word, candidate, length) == 0);

    if (!is_near || (nearest->best[0] && distance >= nearest->distance))
        return;
    nearest->distance = distance;
    COPY_STRING(nearest->best, candidate);
}

char *nearest_explain(const struct nearest *nearest, const char *kind, const char *fallback) {
    return *nearest->best
               ? xasprintf("there is no %s \"%.80s\"; did you mean \"%s\"?", kind, nearest->word,
                           nearest->best)
               : xasprintf("there is no %s \"%.80s\"; %s", kind, nearest->word, fallback);
}

uint64_t digest_bytes(uint64_t digest, const void *data, size_t size) {
    for (size_t i = 0; i < size; i++)
        digest = (digest ^ ((const uint8_t *)data)[i]) * UINT64_C(0x100000001b3);
    return digest;
}

uint64_t digest_string(uint64_t digest, const char *string) {
    return string ? digest_bytes(digest, string, strlen(string) + 1)
                  : digest_bytes(digest, "\xff", 1);
}
