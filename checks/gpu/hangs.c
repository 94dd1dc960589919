/* gpu.hangs: what the jobs that a GPU has had say of it. node/policy/remember.c decides. */
#include <inttypes.h>

#include "checks/check.h"

static void judge(const struct subject *subject, struct findings *findings) {
    const struct world *world = subject->world;
    const struct run_list *runs =
        memory_find_gpu(&world->memory, &world->stays, subject->gpu->address);

    if (!runs) {
        REPORT(findings, subject, STATUS_SKIP, "no run on it is known");
    } else if (runs->unexplained_since_wall_usec) {
        struct finding *finding =
            REPORT(findings, subject, STATUS_FAIL,
                   "it hung under %" PRIu32 " separate run%s, which their work does not explain",
                   runs->n_bad_sources, plural(runs->n_bad_sources));

        finding->is_confirmed = true;
        finding->needs_person = true;
        finding->latch_after_usec = 0;
        finding_advise(finding, "See `runner-health history --gpu %s`, and have the GPU looked at.",
                       subject->gpu->address);
    } else if (runs->n_bad_sources >= subject->settings->kernel.resets) {
        finding_advise(REPORT(findings, subject, STATUS_WARN,
                              "it hung under %" PRIu32 " separate run%s, which may be their fault",
                              runs->n_bad_sources, plural(runs->n_bad_sources)),
                       "See whether the same jobs pass on other nodes.");
    } else {
        REPORT(findings, subject, STATUS_OK, "its last jobs show no series of hangs");
    }
}

const struct check check_gpu_hangs = {
    .manual =
        {
            .summary = "The GPU does not keep hanging under work that is sound elsewhere.",
            .reads = "The last 12 runs on each GPU, kept across reboots by its serial number or "
                     "unique id. A hang counts even if the driver reset only one queue.",
            .limits = "Warns once `[kernel] resets` separate runs have hung on the GPU. Fails if "
                      "the work cannot be the cause, because it runs well on other GPUs or comes "
                      "from three repositories. The manual's page hangs.md has the exact rules.",
            .clears = "The warning ends after two runs in a row without a hang. The failure is "
                      "latched until `clear`, which also forgets the runs. A reset or a reboot "
                      "changes nothing. A new part starts clean.",
            .action = "Read `runner-health history --gpu ADDRESS`, and have the GPU looked at.",
        },
    .per = PER_GPU,
    .traits = TRAIT_OF_GPUS,
    .judge = judge,
};
