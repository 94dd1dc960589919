#include "common/library.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>

static bool is_closed;

int library_load(const char *file, const struct library_symbol *symbols, size_t count) {
    void *handle = is_closed ? NULL : dlopen(file, RTLD_NOW);

    FOR_EACH(symbol, symbols, count) {
        void *address = handle ? dlsym(handle, symbol->name) : NULL;

        if (!address)
            return -ELIBACC;
        memcpy(symbol->pointer, &address, sizeof(address));
    }
    return 0;
}

void library_load_no_more(void) {
    is_closed = true;
}
