/* Reports what a job has probably left in /dev/shm. A file's time and user are no proof, so this
 * remedy removes nothing. When /dev/shm is full it stays silent, and space.c takes over. */
#include "daemon/cleanup/remedies/remedy.h"

static bool has_room(const struct subject *of_runner) {
    struct subject subject = *of_runner;

    FOR_EACH(place, subject.runner->places.items, subject.runner->places.count) {
        subject.place = place;
        if (streq(place->path, SHM_PATH) && place_is_full(place, facts_disk(&subject)))
            return false;
    }
    return true;
}

static void plan(const struct remedy_input *input, struct targets *targets) {
    const struct shm_facts *shm = facts_shm(&input->subject);

    if (!shm || !has_room(&input->subject))
        return;
    FOR_EACH(file, shm->files, shm->count) {
        struct claim claim = suspect_shm_file(&input->subject, file);
        struct target *target =
            claim.kind == CLAIM_FINISHED
                ? targets_add(targets, claim, file->name, SHM_PATH "/%.120s (%s)", file->name,
                              file->is_folder ? "a folder" : BYTES(file->bytes))
                : NULL;

        if (target)
            target->why_kept = "there is room";
    }
}

static bool is_on(const struct settings *settings) {
    return true;
}

const struct remedy remedy_shm = {
    .name = "shm",
    .phase = PHASE_TIDY,
    .needs = PROBE_BIT(shm) | PROBE_BIT(disk),
    .is_on = is_on,
    .plan = plan,
};
