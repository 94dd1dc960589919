/* The small macros that all of the code uses: for loops, scope cleanup and errors. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h>

#define _cleanup_(function) __attribute__((cleanup(function)))
#define _printf_(format_index, first_index) \
    __attribute__((format(printf, format_index, first_index)))

#define ELEMENTSOF(array) (sizeof(array) / sizeof((array)[0]))
#define BIT(n) (UINT64_C(1) << (n))

/* Points `item` at each element in turn. The array may be NULL if the count is 0. */
#define FOR_EACH(item, array, count)                                               \
    for (__typeof__((array)[0]) *item = (array),                                   \
                                *item##_end = (count) > 0 ? item + (count) : item; \
         item != item##_end; item++)

/* Moves a pointer out of a variable that has scope cleanup. */
#define TAKE_PTR(pointer)                      \
    ({                                         \
        __typeof__(pointer) taken = (pointer); \
        (pointer) = NULL;                      \
        taken;                                 \
    })

#define TAKE_FD(fd)       \
    ({                    \
        int taken = (fd); \
        (fd) = -1;        \
        taken;            \
    })

/* Defines release##p, for use with _cleanup_(). */
#define DEFINE_CLEANUP(type, release)                          \
    static inline void release##p(__typeof__(type) *pointer) { \
        if (*pointer)                                          \
            release(*pointer);                                 \
    }

/* Returns the error of the call that has just failed. The result is negative even if errno is 0. */
static inline int negative_errno(void) {
    int error = -errno;

    return error < 0 ? error : -EIO;
}
