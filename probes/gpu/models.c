#include "probes/gpu/models.h"

#include "common/text.h"

/* libdrm's own list lacks the newer parts. A virtual function is known only by its id. */
static const struct gpu_model models[] = {
    {0x7388, "MI100"},
    {0x738c, "MI100"},
    {0x738e, "MI100"},
    {0x7390, "MI100"},
    {0x7408, "MI250X"},
    {0x740c, "MI250"},
    {0x740f, "MI210"},
    {0x7410, "MI210", MODEL_VIRTUAL},
    {0x74a0, "MI300A", MODEL_SHARED_MEMORY, 6},
    {0x74a1, "MI300X", MODEL_PLAIN, 8},
    {0x74a9, "MI300X", MODEL_PLAIN, 8},
    {0x74b5, "MI300X", MODEL_VIRTUAL, 8},
    {0x74bd, "MI300X", MODEL_VIRTUAL, 8},
    {0x74a2, "MI308X", MODEL_PLAIN, 4},
    {0x74a8, "MI308X", MODEL_PLAIN, 4},
    {0x74b6, "MI308X", MODEL_VIRTUAL, 4},
    {0x74bc, "MI308X", MODEL_VIRTUAL, 4},
    {0x74a5, "MI325X", MODEL_PLAIN, 8},
    {0x74b9, "MI325X", MODEL_VIRTUAL, 8},
    {0x75a0, "MI350X", MODEL_PLAIN, 8},
    {0x75b0, "MI350X", MODEL_VIRTUAL, 8},
    {0x75a3, "MI355X", MODEL_PLAIN, 8},
    {0x75b3, "MI355X", MODEL_VIRTUAL, 8},
    {0x75a8, "MI350P"},
    {0x75b8, "MI350P", MODEL_VIRTUAL},
    {0x73bf, "RX6800/6900"},
    {0x744c, "RX7900"},
    {0x7448, "W7900"},
    {0x747e, "RX7700/7800"},
    {0x7550, "RX9070"},
    {0x7551, "R9700"},
};

const struct gpu_model *gpu_model_find(uint32_t device_id) {
    FOR_EACH(model, models, ELEMENTSOF(models))
        if (model->device_id == device_id)
            return model;
    return NULL;
}

bool gpu_is_virtual(uint32_t device_id) {
    const struct gpu_model *model = gpu_model_find(device_id);

    return model && model->kind == MODEL_VIRTUAL;
}

struct short_text gpu_product(uint32_t device_id) {
    const struct gpu_model *model = gpu_model_find(device_id);
    struct short_text text;

    if (model)
        COPY_STRING(text.string, model->product);
    else
        PRINT_STRING(text.string, "%04x:%04x", AMD_VENDOR_ID, device_id);
    return text;
}

struct short_text gpu_arch(uint32_t gfx_version) {
    struct short_text text = {""};

    /* Minor and step are decimal in the number and hexadecimal in the name: 90010 is gfx90a. */
    if (gfx_version > 0)
        PRINT_STRING(text.string, "gfx%u%x%x", gfx_version / 10000, gfx_version / 100 % 100,
                     gfx_version % 100);
    return text;
}

const char *gpu_fp8(uint32_t gfx_version) {
    if (gfx_version / 100 == 904)
        return "fnuz";
    return gfx_version / 100 == 905 || gfx_version >= 120000 ? "ocp" : "none";
}
