#include "model/cause.h"

static const char *const kind_names[CAUSE_KIND_COUNT] = {
    [CAUSE_GPU_HANG] = "gpu_hang",
    [CAUSE_MEMORY_KILL] = "memory_kill",
    [CAUSE_DOCKER] = "docker",
    [CAUSE_DISK_FULL] = "disk_full",
    [CAUSE_DISK_ERROR] = "disk_error",
    [CAUSE_LINK_DOWN] = "link_down",
    [CAUSE_SERVICE_LOST] = "service_lost",
    [CAUSE_CPU_WAIT] = "cpu_wait",
    [CAUSE_MEMORY_WAIT] = "memory_wait",
    [CAUSE_IO_WAIT] = "io_wait",
};

static const char *const blame_names[] = {
    [BLAME_JOB] = "job",
    [BLAME_EITHER] = "either",
    [BLAME_NODE] = "node",
};

const struct field cause_fields[] = {
    FIELD_ENUM(struct cause, "kind", kind, kind_names),
    FIELD_ENUM(struct cause, "blame", blame, blame_names),
    FIELD(struct cause, "gpu", gpu, .flags = FIELD_NULL_IF_EMPTY),
    FIELD_DATE(struct cause, "first", first_wall_usec),
    FIELD_DATE(struct cause, "last", last_wall_usec),
    FIELD(struct cause, "text", text),
    {0},
};

void causes_add(struct causes *causes, const struct cause *cause) {
    FOR_EACH(earlier, causes->items, causes->count)
        if (earlier->kind == cause->kind && earlier->blame == cause->blame &&
            streq(earlier->gpu, cause->gpu)) {
            earlier->last_wall_usec = MAX(earlier->last_wall_usec, cause->last_wall_usec);
            replace_string(&earlier->text, xstrdup(cause->text));
            return;
        }
    if (causes->count >= CAUSES_MAX)
        return;

    struct cause *added = ARRAY_APPEND(causes->items, causes->count);
    *added = *cause;
    added->text = xstrdup(cause->text);
}
