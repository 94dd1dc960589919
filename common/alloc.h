/* Allocation that cannot fail, and arrays that grow. Running out of memory aborts, which saves
 * every caller an error path: systemd restarts the daemon, and hooks let jobs pass meanwhile. */
#pragma once

#include <stdarg.h>
#include <stdlib.h>

#include "common/macro.h"

static inline void freep(void *pointer) {
    free(*(void **)pointer);
}
#define _cleanup_free_ _cleanup_(freep)

/* Returns its argument, or aborts if that is NULL. */
__attribute__((returns_nonnull)) void *must(void *allocated);
__attribute__((returns_nonnull)) void *xcalloc(size_t count, size_t size);
__attribute__((returns_nonnull)) void *xmemdup(const void *data, size_t size);
__attribute__((returns_nonnull)) char *xstrdup(const char *string);
__attribute__((returns_nonnull)) char *xstrndup(const char *string, size_t length);
__attribute__((returns_nonnull)) char *xasprintf(const char *format, ...) _printf_(1, 2);
__attribute__((returns_nonnull)) char *xvasprintf(const char *format, va_list arguments)
    _printf_(1, 0);

/* Formats the arguments of a function whose parameters end in `format, ...`. The caller frees the
 * result. */
#define XFORMAT(format)                                         \
    ({                                                          \
        va_list format_arguments;                               \
        va_start(format_arguments, format);                     \
        char *formatted = xvasprintf(format, format_arguments); \
        va_end(format_arguments);                               \
        formatted;                                              \
    })

/* Frees *target and stores `owned` there. */
void replace_string(char **target, char *owned);

/* Makes room for one more item, and zeroes it. The array must have been allocated by this
 * function. */
__attribute__((returns_nonnull)) void *array_grow(void *array, size_t count, size_t item_size);

/* Appends a zeroed item to a heap array and returns its address. Earlier items may move. */
#define ARRAY_APPEND(array, count) \
    ((array) = array_grow((array), (count), sizeof(__typeof__(*(array)))), &(array)[(count)++])

/* Removes an item by moving the last one into its place. */
#define ARRAY_REMOVE(array, count, index) ((array)[index] = (array)[--(count)])
