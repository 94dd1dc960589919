#include "model/world.h"

#include "common/task.h"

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
    return (struct subject){world, world->settings};
}

struct subject subject_of_gpu(struct world *world, struct gpu *gpu) {
    return (struct subject){world, world->settings, .gpu = gpu};
}

struct subject subject_of_runner(struct world *world, struct runner *runner) {
    return (struct subject){world, &runner->settings, .runner = runner};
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

            subject = (struct subject){world, (*site)->settings,
                                       gpu >= 0 ? &world->gpus[gpu] : NULL, .site = *site};
            visit(&subject, userdata);
        }
        return;
    }
    if (per == PER_GPU) {
        FOR_EACH(gpu, world->gpus, world->n_gpus) {
            subject.gpu = gpu;
            /* Without KFD's word, the bus alone tells which GPUs there are to look at. */
            if (gpu->node || (!world->live_known && !gpu->spare && !gpu->excused))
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

size_t world_count_live_gpus(const struct world *world) {
    size_t count = 0;

    FOR_EACH(gpu, world->gpus, world->n_gpus)
        count += gpu->node != NULL;
    return count;
}

bool gpu_has_job(const struct world *world, const struct gpu *gpu, enum job_phase phase) {
    FOR_EACH(runner, world->runners, world->n_runners)
        if ((*runner)->phase == phase && runner_uses_gpu(*runner, (size_t)(gpu - world->gpus), 0))
            return true;
    return false;
}

bool gpu_is_idle(const struct world *world, const struct gpu *gpu) {
    return !gpu_has_job(world, gpu, JOB_AT_GATE) && !gpu_has_job(world, gpu, JOB_RUNNING) &&
           !gpu_has_job(world, gpu, JOB_ENDING);
}

bool gpu_is_under_test(const struct world *world, const struct gpu *gpu) {
    FOR_EACH(site, world->sites, world->n_sites)
        if ((*site)->running && !(*site)->stuck_since_usec && streq((*site)->gpu, gpu->address))
            return true;
    return false;
}

bool site_guards(const struct world *world, const struct site *site, const struct runner *runner) {
    int gpu = world_find_gpu(world, site->gpu);

    return site->settings->site.before_return && runner->stopped_by_us &&
           (gpu < 0 || runner_uses_gpu(runner, (size_t)gpu, 0));
}

bool selection_has(const struct selection *selection, size_t node) {
    return memchr(selection->nodes, (int)node, selection->count);
}

bool runner_uses_gpu(const struct runner *runner, size_t gpu_index, uint32_t partitions) {
    return runner->scope.touched[gpu_index] & (partitions ? partitions : UINT32_MAX);
}

void runner_lend_identity(const struct runner *runner, struct task_spec *spec) {
    spec->credentials = &runner->credentials;
    spec->mounts_of = runner->stand_in;
    spec->kept_fds[1] = runner->engine_connections.fds[0];
    spec->kept_fds[2] = runner->engine_connections.fds[1];
}
