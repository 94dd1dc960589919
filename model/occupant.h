/* Which of our own tests has each GPU now. A test starts only on a GPU that has no occupant, and no
 * job is admitted to a GPU that has one. Jobs are not listed here, since they arrive unasked: see
 * gpu_is_idle(). The list is kept by address, because the world's array of GPUs is rebuilt. */
#pragma once

#include "model/gpu.h"

enum occupant {
    OCCUPANT_NONE,
    OCCUPANT_TEST, /* the built-in test, until the memory that it used is back */
    OCCUPANT_SITE_COMMAND,
    OCCUPANT_CONTAINER_TEST, /* for as long as its container may open the devices */
};

struct occupants {
    struct occupancy {
        char address[PCI_ADDRESS_SIZE];
        enum occupant occupant;
    } * items;
    size_t count;
};

enum occupant occupants_find(const struct occupants *occupants, const char *address);
/* The GPU must have no occupant. */
void occupants_add(struct occupants *occupants, const char *address, enum occupant occupant);
/* Removing the last occupant frees the list. */
void occupants_remove(struct occupants *occupants, const char *address);
