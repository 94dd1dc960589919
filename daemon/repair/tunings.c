#include "daemon/repair/tunings.h"

#include "common/log.h"
#include "common/task.h"

static int restore_in_child(void *shared, void *userdata) {
    const struct recovery *recovery = userdata;
    int *results = shared;

    /* A result is stored less one, so that 0 marks a write that never returned. */
    for (size_t i = 0; i < recovery->n_tunings; i++)
        results[i] = tuning_restore(node_world(recovery->node), &recovery->tunings[i]) - 1;
    return 0;
}

static void on_restored(void *shared, int error, void *userdata) {
    struct recovery *recovery = userdata;
    const int *results = shared;

    for (size_t i = 0; i < recovery->n_tunings; i++) {
        _cleanup_free_ char *words = tuning_describe(&recovery->tunings[i]);
        int r = results && results[i] ? results[i] + 1 : error;

        if (r < 0) {
            TELL(recovery, "Could not restore the %s: %s.", words, error_text(r));
        } else {
            TELL(recovery, "Restored the %s.", words);
            log_info("the repair has restored the %s", words);
        }
    }
    repair_go_to(recovery, STEP_MEASURING);
}

/* A GPU whose settings nobody has asked us to restore gets back what it had before our reset. */
static void add_lost_tunings(struct recovery *recovery) {
    struct world *world = node_world(recovery->node);

    FOR_EACH(member, recovery->action.members, recovery->action.n_members) {
        int index = world_find_gpu(world, member->address);

        if (index < 0 || outlook_covers_tuning(&recovery->terms, member->address))
            continue;
        struct subject subject = subject_of_gpu(world, &world->gpus[index]);

        if (tuning_compare(&subject, &member->tuning, &recovery->tunings[recovery->n_tunings]))
            recovery->n_tunings++;
    }
}

bool repair_restore_tunings(struct recovery *recovery) {
    recovery->has_restored = true;
    recovery->n_tunings = outlook_find_tunings(recovery->node, &recovery->terms, recovery->tunings);
    if (recovery->has_attempt)
        add_lost_tunings(recovery);
    if (recovery->n_tunings == 0 || recovery->tuning_task)
        return false;
    repair_go_to(recovery, STEP_RESTORING);
    task_start(node_event(recovery->node),
               &(struct task_spec){.shared_size = sizeof(int[GPUS_MAX]),
                                   .timeout_usec = BRIEF_USEC,
                                   .run = restore_in_child,
                                   .on_done = on_restored,
                                   .userdata = recovery},
               &recovery->tuning_task);
    return true;
}
