/* What follows from a GPU's ids alone. */
#pragma once

#include "common/quantity.h"
#include <stdbool.h>

#define AMD_VENDOR_ID 0x1002
#define AMD_CPU_VENDOR_ID 0x1022

struct gpu_model {
    uint32_t device_id;
    const char *product;
    enum {
        MODEL_PLAIN,
        MODEL_VIRTUAL,
        MODEL_SHARED_MEMORY
    } kind;
    unsigned dies; /* and so its partitions in CPX mode; 0 if it has no modes */
};

/* NULL for a part that is not in the table. */
const struct gpu_model *gpu_model_find(uint32_t device_id);

/* "MI300X", or the PCI id of a part that is not in the table. */
struct short_text gpu_product(uint32_t device_id);
/* "gfx942"; empty if the driver is too old to tell. */
struct short_text gpu_arch(uint32_t gfx_version);
/* Which 8-bit floats the matrix units take: "fnuz", "ocp" or "none". */
const char *gpu_fp8(uint32_t gfx_version);

bool gpu_is_virtual(uint32_t device_id);
