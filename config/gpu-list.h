/* The value of [runner] gpus, which names GPUs by index, by render node or by PCI address.
 * The names are only parsed here, since which GPU each means changes with the hardware. */
#pragma once

#include "common/text.h"

#define PCI_ADDRESS_SIZE 20

#define GPU_LIST_MAX 256

struct gpu_list {
    size_t count;
    struct gpu_reference {
        enum {
            GPU_BY_INDEX,
            GPU_BY_MINOR,
            GPU_BY_ADDRESS
        } kind;
        unsigned number;
        char address[PCI_ADDRESS_SIZE];
    } items[GPU_LIST_MAX];
};

int gpu_list_parse(const char *value, struct gpu_list *ret);

/* Takes "05:00.0" or "0000:05:00.0" in either case, and writes it as the kernel does. */
int pci_address_parse(const char *string, char ret[static PCI_ADDRESS_SIZE]);
