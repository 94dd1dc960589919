#include "node/memo.h"

#include "checks/ledger.h"
#include "node/sampling/sampler.h"

static uint64_t mix(uint64_t digest, uint64_t value) {
    return digest_bytes(digest, &value, sizeof(value));
}

static void take_samples(struct memos *memos, struct sample *const *samples) {
    for (enum probe_id id = 0; id < PROBE_COUNT; id++)
        if (samples[id])
            memos->samples[id] = memos->samples[id] * 31 + samples[id]->started_usec +
                                 (samples[id]->stuck_since_usec != 0);
}

static void take_places(struct memos *memos, const struct places *places) {
    FOR_EACH(place, places->items, places->count)
        take_samples(memos, place->samples);
}

void memos_begin(struct memos *memos, struct world *world, uint64_t epoch) {
    uint64_t shape = mix(mix(mix(DIGEST_START, epoch), world->ledger->n_clears), world->n_accepts);

    memset(memos->samples, 0, sizeof(memos->samples));
    take_samples(memos, world->samples);
    take_places(memos, &world->places);
    FOR_EACH(gpu, world->gpus, world->n_gpus)
        take_samples(memos, gpu->samples);
    shape = mix(mix(shape, sample_version(world->samples[PROBE_pci])),
                sample_version(world->samples[PROBE_topology]));
    FOR_EACH(each, world->runners, world->n_runners) {
        const struct runner *runner = *each;

        take_samples(memos, runner->samples);
        take_places(memos, &runner->places);
        shape = mix(mix(digest_string(shape, runner->name), runner->credentials.uid),
                    sample_version(runner->samples[PROBE_runner_files]));
        shape = digest_bytes(shape, runner->scope.touched,
                             world->n_gpus * sizeof(runner->scope.touched[0]));
    }
    memos->shape = shape;
}

static void add_copies(struct findings *target, const struct findings *source) {
    FOR_EACH(original, source->items, source->count) {
        struct finding *copy = ARRAY_APPEND(target->items, target->count);

        *copy = *original;
        copy->subject = xstrdup(original->subject);
        copy->message = xstrdup(original->message);
        copy->advice = original->advice ? xstrdup(original->advice) : NULL;
    }
}

/* How a failure will end can rest on more than the samples, such as on the kernel's log. */
static bool has_failure(const struct findings *findings) {
    FOR_EACH(finding, findings->items, findings->count)
        if (finding->status == STATUS_FAIL)
            return true;
    return false;
}

void memos_judge(struct memos *memos, size_t call, const struct check *check,
                 const struct subject *subject, struct findings *findings) {
    uint64_t key = mix(mix(digest_string(memos->shape, subject_name(subject)), (uintptr_t)check),
                       (uintptr_t)subject->runner);

    if (!check->is_steady) {
        check->judge(subject, findings);
        return;
    }
    for (enum probe_id id = 0; id < PROBE_COUNT; id++)
        if ((check->needs | check->uses) & BIT(id))
            key = mix(key, memos->samples[id]);
    while (memos->count <= call)
        (void)ARRAY_APPEND(memos->items, memos->count);

    struct memo *memo = &memos->items[call];
    if (memo->key != key) {
        findings_done(&memo->findings);
        check->judge(subject, &memo->findings);
        memo->key = has_failure(&memo->findings) ? 0 : key;
    }
    add_copies(findings, &memo->findings);
}

void memos_done(struct memos *memos) {
    FOR_EACH(memo, memos->items, memos->count)
        findings_done(&memo->findings);
    free(memos->items);
}
