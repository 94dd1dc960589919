#include "common/trim.h"

#include <link.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

static int drop_clean_pages(struct dl_phdr_info *object, size_t size, void *userdata) {
    uintptr_t page_size = (uintptr_t)sysconf(_SC_PAGESIZE);

    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        uintptr_t start = object->dlpi_addr + segment->p_vaddr;
        uintptr_t first = (start + page_size - 1) & -page_size,
                  end = (start + segment->p_filesz) & -page_size;

        if (segment->p_type == PT_LOAD && !(segment->p_flags & PF_W) && first < end)
            madvise((void *)first, end - first, MADV_DONTNEED); // NOLINT: the loader gives numbers.
    }
    return 0;
}

void trim_memory(void) {
    malloc_trim(0);
    dl_iterate_phdr(drop_clean_pages, NULL);
}
