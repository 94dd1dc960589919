#include "model/job-memory.h"

#include "common/text.h"

const struct field job_origin_fields[] = {
    FIELD(struct job_origin, "project", project),
    FIELD(struct job_origin, "work", work),
    FIELD(struct job_origin, "source", source),
    {0},
};

static const struct field note_fields[] = {
    FIELD_STRUCT(struct run_note, "origin", origin, job_origin_fields),
    FIELD(struct run_note, "runner", runner),
    FIELD(struct run_note, "bad", went_badly, .flags = FIELD_OMIT_EMPTY),
    FIELD(struct run_note, "wall_usec", wall_usec),
    {0},
};

static const struct field shared_fields[] = {
    FIELD(struct shared_hangs, "count", count, .flags = FIELD_OMIT_EMPTY),
    FIELD(struct shared_hangs, "first_wall_usec", first_wall_usec, .flags = FIELD_OMIT_EMPTY),
    FIELD(struct shared_hangs, "last_wall_usec", last_wall_usec, .flags = FIELD_OMIT_EMPTY),
    FIELD_ARRAY(struct shared_hangs, "common", common.items, common.count, job_origin_fields,
                .flags = FIELD_OMIT_EMPTY),
    {0},
};

static const struct field list_fields[] = {
    FIELD_STRUCT(struct run_list, "identity", identity, gpu_identity_fields),
    FIELD(struct run_list, "address", address, .flags = FIELD_OMIT_EMPTY),
    FIELD(struct run_list, "runner", runner, .flags = FIELD_OMIT_EMPTY),
    FIELD_ARRAY(struct run_list, "runs", notes, count, note_fields),
    FIELD(struct run_list, "bad_sources", n_bad_sources),
    FIELD(struct run_list, "hangs_in_row", n_hangs_in_row),
    FIELD_STRUCT(struct run_list, "shared", shared, shared_fields, .flags = FIELD_OMIT_EMPTY),
    FIELD(struct run_list, "unexplained_since_wall_usec", unexplained_since_wall_usec),
    {0},
};

const struct field job_memory_fields[] = {
    FIELD_LIST(struct job_memory, "gpus", gpus.items, gpus.count, list_fields),
    FIELD_LIST(struct job_memory, "runners", runners.items, runners.count, list_fields),
    {0},
};

/* A job that picks a name to collide gains no more than by using the other name. */
uint32_t digest_name(uint32_t digest, const char *name) {
    return (uint32_t)digest_string(DIGEST_START ^ digest, name) ?: 1;
}

struct run_list *memory_find_gpu(const struct job_memory *memory, const struct gpu_stays *stays,
                                 const char *address) {
    const struct gpu_stay *stay = stays_current(stays, address);

    FOR_EACH(list, memory->gpus.items, memory->gpus.count)
        if (stay ? identity_equal(&list->identity, &stay->identity) : streq(list->address, address))
            return list;
    return NULL;
}

struct run_list *memory_find_runner(const struct job_memory *memory, const char *id) {
    uint32_t runner = digest_name(0, id);

    FOR_EACH(list, memory->runners.items, memory->runners.count)
        if (list->runner == runner)
            return list;
    return NULL;
}

uint64_t memory_suspect_since(const struct job_memory *memory, const char *runner_id) {
    const struct run_list *list = memory_find_runner(memory, runner_id);

    return list ? list->unexplained_since_wall_usec : 0;
}
