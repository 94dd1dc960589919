#include "hook/last-known.h"

#include <inttypes.h>

#include "common/file.h"
#include "common/product.h"
#include "config/variables.h"

#include "model/actions.h"

static bool has_same_masks(const json_t *runner) {
    const json_t *value;
    const char *name;

    json_object_foreach(json_object_get(runner, "masks"), name, value)
        if (!streq_ptr(json_string_value(value), getenv(name) ?: ""))
            return false;
    return true;
}

/* By this label, the next daemon knows the job's containers. */
static void add_job_label(json_t *variables) {
    const char *flag = json_get_string(variables, "GPU_FLAG");
    struct process worker;

    if (strstr(flag, RUNNER_LABEL) &&
        process_find_ancestor(getppid(), WORKER_NAME, &worker, NULL) >= 0)
        json_object_set_new(variables, "GPU_FLAG",
                            json_textf("%s --label=" JOB_LABEL "=%" PRId64 "-%" PRIu64, flag,
                                       worker.id.pid, worker.id.start_ticks));
}

json_t *last_known_variables(json_t *runner) {
    if (!runner || !has_same_masks(runner))
        return NULL;
    /* In a container, the worker's pid is not the one that the daemon sees. */
    if (!json_object_get(runner, "agent"))
        add_job_label(json_object_get(runner, "env"));
    return runner;
}

void add_own_masks(json_t *container_variables) {
    static const char *const masks[] = {ROCR_VARIABLE, HIP_VARIABLE, CUDA_VARIABLE};

    FOR_EACH(name, masks, ELEMENTSOF(masks))
        if (json_object_get(container_variables, *name))
            return;
    FOR_EACH(name, masks, ELEMENTSOF(masks))
        if (getenv(*name))
            json_object_set_new(container_variables, *name, json_text(getenv(*name)));
}
