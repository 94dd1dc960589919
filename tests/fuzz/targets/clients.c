/* What the kernel says of a process's open render node. */
#include "common/file.h"
#include "probes/gpu/drm-clients.h"
#include "tests/fuzz/fuzz.h"

/* The scan looks at real descriptors, and reads what is said of each below the folder. */
static void open_render_node(char ret_info[static PATH_SIZE]) {
    _cleanup_free_ char *path = xasprintf("%s/dev/dri/renderD128", fuzz_folder());

    fuzz_write("dev/dri/renderD128", "", 0);
    print_string(ret_info, PATH_SIZE, "proc/%d/fdinfo/%d", getpid(),
                 open(path, O_RDONLY | O_CLOEXEC));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const struct gpu_vram_facts full = {.used_bytes = BIT(37), .total_bytes = BIT(37)};
    static const struct kfd_node node = {.gpu_id = 1};
    static struct holder_facts holders;
    static char info[PATH_SIZE];
    struct subject subject = fuzz_gpu();

    if (!*info)
        open_render_node(info);
    fuzz_write(info, data, size);
    holders.count = 0;
    subject.gpu->node = &node;
    subject.gpu->samples[PROBE_gpu_vram] = &(struct sample){&full};
    drm_clients_add(subject.world, &holders);
    subject.gpu->samples[PROBE_gpu_vram] = NULL;
    return 0;
}
