#include "model/world.h"

const struct sample *subject_sample(const struct subject *subject, enum probe_id probe) {
    if (subject->place && subject->place->samples[probe])
        return subject->place->samples[probe];
    if (subject->runner && subject->runner->samples[probe])
        return subject->runner->samples[probe];
    if (subject->gpu && subject->gpu->samples[probe])
        return subject->gpu->samples[probe];
    return subject->world->samples[probe];
}

const char *subject_name(const struct subject *subject) {
    if (subject->place)
        return subject->place->path;
    if (subject->gpu)
        return subject->gpu->address;
    return subject->runner ? subject->runner->name : "node";
}

struct subject subject_of_node(struct world *world) {
    return (struct subject){.world = world, .settings = world->settings};
}

struct subject subject_of_gpu(struct world *world, struct gpu *gpu) {
    return (struct subject){.world = world, .settings = world->settings, .gpu = gpu};
}

struct subject subject_of_runner(struct world *world, struct runner *runner) {
    return (struct subject){.world = world, .settings = &runner->settings, .runner = runner};
}

static void visit_places(struct subject subject, const struct places *places,
                         void (*visit)(const struct subject *, void *), void *userdata) {
    FOR_EACH(place, places->items, places->count) {
        subject.place = place;
        visit(&subject, userdata);
    }
}

void world_visit(struct world *world, enum per per,
                 void (*visit)(const struct subject *subject, void *userdata), void *userdata) {
    struct subject subject = subject_of_node(world);

    if (per == PER_NODE) {
        visit(&subject, userdata);
        return;
    }
    if (per == PER_SITE) {
        FOR_EACH(site, world->sites, world->n_sites) {
            int gpu = world_find_gpu(world, (*site)->gpu);

            subject = (struct subject){.world = world,
                                       .settings = (*site)->settings,
                                       .gpu = gpu >= 0 ? &world->gpus[gpu] : NULL,
                                       .site = *site};
            if (!(*site)->is_removed)
                visit(&subject, userdata);
        }
        return;
    }
    if (per == PER_GPU) {
        FOR_EACH(gpu, world->gpus, world->n_gpus) {
            subject.gpu = gpu;
            /* Without KFD's word, the bus alone tells which GPUs there are to look at. */
            if (gpu->node || (!world->live_known && !gpu->has_other_use && !gpu->excused))
                visit(&subject, userdata);
        }
        return;
    }
    if (per == PER_PLACE)
        visit_places(subject, &world->places, visit, userdata);
    FOR_EACH(runner, world->runners, world->n_runners) {
        subject = subject_of_runner(world, *runner);
        if (per == PER_PLACE)
            visit_places(subject, &(*runner)->places, visit, userdata);
        else
            visit(&subject, userdata);
    }
}

int world_find_gpu(const struct world *world, const char *address) {
    for (size_t i = 0; i < world->n_gpus; i++)
        if (streq(world->gpus[i].address, address))
            return (int)i;
    return -ENODEV;
}

char *world_explain_unknown_gpu(const struct world *world, const char *typed) {
    _cleanup_text_ struct text known = {0};

    FOR_EACH(gpu, world->gpus, world->n_gpus)
        text_join(&known, ", ", "%s", gpu->address);
    return xasprintf("there is no GPU \"%.40s\"; this node has %s", typed,
                     known.length > 0 ? known.data : "none");
}

size_t world_count_live_gpus(const struct world *world) {
    size_t count = 0;

    FOR_EACH(gpu, world->gpus, world->n_gpus)
        count += gpu->node != NULL;
    return count;
}

struct runner *world_recall_runner(const struct world *world, const char *name) {
    FOR_EACH(runner, world->all_runners, world->n_all_runners)
        if (streq((*runner)->name, name))
            return *runner;
    return NULL;
}

struct runner *world_find_runner(const struct world *world, const char *name) {
    FOR_EACH(runner, world->runners, world->n_runners)
        if (streq((*runner)->name, name))
            return *runner;
    return NULL;
}

struct runner *world_add_runner(struct world *world, const char *id, const char *name) {
    struct runner *runner = xcalloc(1, sizeof(*runner));

    COPY_STRING(runner->name, name);
    runner_set_id(runner, id);

    return *ARRAY_APPEND(world->all_runners, world->n_all_runners) = runner;
}

struct runner *world_expect_runner(struct world *world, const char *name) {
    return world_recall_runner(world, name) ?: world_add_runner(world, "", name);
}

bool gpu_has_job(const struct world *world, const struct gpu *gpu,
                 bool (*test)(const struct job *job)) {
    FOR_EACH(runner, world->runners, world->n_runners)
        if (runner_uses_gpu(*runner, (size_t)(gpu - world->gpus), 0) &&
            test(runner_live_job(*runner)))
            return true;
    return false;
}

bool site_guards(const struct world *world, const struct site *site, const struct runner *runner) {
    int gpu = world_find_gpu(world, site->gpu);

    return site->settings->site.before_return && runner->stopped_by_us &&
           (gpu < 0 || runner_uses_gpu(runner, (size_t)gpu, 0));
}

struct hold *world_find_gpu_hold(const struct world *world, const char *address) {
    FOR_EACH(hold, world->gpu_holds, world->n_gpu_holds)
        if ((*hold)->is_set && streq((*hold)->gpu, address))
            return *hold;
    return NULL;
}

struct hold *world_expect_gpu_hold(struct world *world, const char *address) {
    FOR_EACH(hold, world->gpu_holds, world->n_gpu_holds)
        if (streq((*hold)->gpu, address))
            return *hold;

    struct hold *added = xcalloc(1, sizeof(*added));
    COPY_STRING(added->gpu, address);
    return *ARRAY_APPEND(world->gpu_holds, world->n_gpu_holds) = added;
}

bool gpu_hold_touches(const struct world *world, const struct hold *hold,
                      const struct runner *runner) {
    int gpu = hold->is_set ? world_find_gpu(world, hold->gpu) : -ENODEV;

    return gpu >= 0 && !world->gpus[gpu].excused && runner->is_known &&
           runner_depends_on_gpu(runner, (size_t)gpu, 0);
}
