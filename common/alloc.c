#include "common/alloc.h"

#include <stdio.h>
#include <string.h>

void *must(void *allocated) {
    if (!allocated) {
        fputs("runner-health: out of memory\n", stderr);
        abort();
    }
    return allocated;
}

void *xcalloc(size_t count, size_t size) {
    return must(calloc(MAX(count, 1), MAX(size, 1)));
}

void *xmemdup(const void *data, size_t size) {
    return memcpy(must(malloc(MAX(size, 1))), data, size);
}

char *xstrdup(const char *string) {
    return must(strdup(string));
}

char *xstrndup(const char *string, size_t length) {
    return must(strndup(string, length));
}

char *xvasprintf(const char *format, va_list arguments) {
    char small[256], *result;
    va_list copy;

    /* Most strings are short, and vasprintf() would allocate two or three times for each. */
    va_copy(copy, arguments);
    int length = vsnprintf(small, sizeof(small), format, copy);
    va_end(copy);
    if (length >= 0 && (size_t)length < sizeof(small))
        return xmemdup(small, (size_t)length + 1);
    return must(vasprintf(&result, format, arguments) < 0 ? NULL : result);
}

char *xasprintf(const char *format, ...) {
    return XFORMAT(format);
}

void replace_string(char **target, char *owned) {
    free(*target);
    *target = owned;
}

void *array_grow(void *array, size_t count, size_t item_size) {
    /* The capacity is the next power of two, so it need not be stored. */
    if ((count & (count - 1)) == 0)
        array = reallocarray(array, MAX(count * 2, 1), item_size);
    memset((char *)must(array) + count * item_size, 0, item_size);
    return array;
}
