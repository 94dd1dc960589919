#include "node/view/versions.h"

#include <sys/utsname.h>

#include "common/unicode.h"
#include "probes/facts.h"

struct distinct {
    const char *items[GPUS_MAX + RUNNERS_MAX];
    size_t count;
};

/* Keeps the versions sorted, so that two nodes with the same ones give the same text. */
static void distinct_add(struct distinct *set, const char *version) {
    size_t place = 0;

    while (place < set->count && strcmp(set->items[place], version) < 0)
        place++;
    if (!*version || (place < set->count && streq(set->items[place], version)))
        return;
    memmove(&set->items[place + 1], &set->items[place], (set->count++ - place) * sizeof(char *));
    set->items[place] = version;
}

static char *distinct_join(const struct distinct *set) {
    struct text text = {0};

    text_add(&text, "", 0);
    FOR_EACH(version, set->items, set->count)
        text_join(&text, "/", "%s", *version);
    return text_take(&text);
}

/* A version is still the best that we know when a later probe has failed. */
static const void *last_facts(const struct sample *sample) {
    return sample ? sample->last_facts : NULL;
}

static char *gather_firmware(const struct world *world, const struct runner *runner) {
    static const char *const names[FIRMWARE_PARTS] = {"VBIOS", "SMC", "SOS", "MEC"};
    struct text text = {0};

    text_add(&text, "", 0);
    for (size_t part = 0; part < FIRMWARE_PARTS; part++) {
        struct distinct found = {.count = 0};

        for (size_t i = 0; i < world->n_gpus; i++) {
            const struct gpu_setup_facts *setup =
                last_facts(world->gpus[i].samples[PROBE_gpu_setup]);

            if (setup && (!runner || runner_uses_gpu(runner, i, 0)))
                distinct_add(&found, setup->firmware[part]);
        }

        _cleanup_free_ char *joined = distinct_join(&found);
        if (*joined)
            text_join(&text, ", ", "%s %s", names[part], joined);
    }
    return text_take(&text);
}

static char *gather_docker(const struct world *world, const struct runner *runner) {
    struct distinct found = {.count = 0};

    FOR_EACH(each, world->runners, world->n_runners) {
        const struct docker_info_facts *info = last_facts((*each)->samples[PROBE_docker_info]);

        if (info && (!runner || runner == *each))
            distinct_add(&found, info->version);
    }
    return distinct_join(&found);
}

struct versions versions_gather(struct world *world, const struct runner *runner) {
    _cleanup_free_ char *firmware = gather_firmware(world, runner),
                        *docker = gather_docker(world, runner);
    struct versions versions = {0};
    struct utsname system;

    if (uname(&system) >= 0)
        COPY_STRING(versions.of[VERSION_KERNEL], system.release);
    COPY_STRING(versions.of[VERSION_DRIVER], world->driver_version);
    COPY_STRING(versions.of[VERSION_FIRMWARE], firmware);
    COPY_STRING(versions.of[VERSION_DOCKER], docker);
    for (enum version_kind kind = 0; kind < VERSION_KIND_COUNT; kind++)
        unicode_clean(versions.of[kind]);
    return versions;
}
