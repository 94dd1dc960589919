/* Libraries that are loaded only when they are needed, which in the daemon is only in a child.
 * libcurl and libcrypto bring some thirty others, and every fork would copy their mappings. */
#pragma once

#include "common/macro.h"

struct library_symbol {
    const char *name;
    void *pointer; /* to the function pointer that is to be filled */
};

#define LIBRARY_STRING(name) #name
/* For an X macro: a member of a struct of function pointers, and its row in the table for one that
 * is called `loaded`. Some names are macros themselves. */
#define LIBRARY_MEMBER(name) __typeof__(&(name)) name; // NOLINT: a name takes no parentheses.
#define LIBRARY_ROW(name) {LIBRARY_STRING(name), &loaded.name},

/* -ELIBACC if it or a symbol is not there. */
int library_load(const char *file, const struct library_symbol *symbols, size_t count);
/* For a child that has entered a runner's mounts, where a library may be a job's. */
void library_load_no_more(void);
