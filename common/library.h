/* Loads a library at its first use, which in the daemon is always in a child. libcurl brings some
 * thirty other libraries with it, and if the daemon linked it, every fork would copy their
 * mappings. */
#pragma once

#include "common/macro.h"

struct library_symbol {
    const char *name;
    void *pointer; /* to the function pointer that is to be filled */
};

/* For a list of function names in an X macro: LIBRARY_MEMBER declares a member of a struct of
 * function pointers, and LIBRARY_ROW the symbol that fills it. The struct must be named `loaded`.
 */
#define LIBRARY_MEMBER(name) __typeof__(&(name)) name; // NOLINT: a name takes no parentheses.
#define LIBRARY_ROW(name) {#name, &loaded.name},

/* Returns -ELIBACC if the library or one of the symbols is missing. */
int library_load(const char *file, const struct library_symbol *symbols, size_t count);
/* Makes every later load fail. A child calls this before it enters a runner's mounts, where a job
 * may have planted a library. */
void library_load_no_more(void);
