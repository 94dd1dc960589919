#include "node/gpu-use/sites.h"

#include "common/command.h"
#include "common/task.h"
#include "node/gpu-use/disturbance.h"
#include "node/private.h"
#include "node/world/samples.h"

/* A failing command is run again sooner than its interval, but takes at most a tenth of the time.
 */
#define FAILING_DUTY 10

struct scheduled_site {
    struct site site; /* first, so that scheduled_of() can cast */
    struct node *node;
    struct settings settings;
    bool had_job;
    struct task *task;
    uint64_t started_usec, ended_usec, due_usec;
    uint64_t look_usec; /* since when a due command has waited for fresh samples */
};

static struct scheduled_site *scheduled_of(const struct site *site) {
    return (struct scheduled_site *)site;
}

bool site_exists(const struct config *config, const char *check) {
    FOR_EACH(section, config->sites, config->n_sites)
        if (streq_ptr(after_prefix(check, SITE_CHECK_PREFIX), section->label))
            return true;
    return false;
}

static void stop(struct scheduled_site *scheduled) {
    if (scheduled->site.state != SITE_RUNNING)
        return;
    scheduled->site.state = SITE_STOPPING;
    task_cancel(scheduled->task);
}

static void keep(struct node *node, const char *name, const struct settings *settings,
                 const char *address) {
    struct world *world = &node->world;
    struct scheduled_site *scheduled = NULL;

    FOR_EACH(site, world->sites, world->n_sites)
        if (streq((*site)->name, name) && streq((*site)->gpu, address))
            scheduled = scheduled_of(*site);
    if (!scheduled) {
        scheduled = xcalloc(1, sizeof(*scheduled));
        *ARRAY_APPEND(world->sites, world->n_sites) = &scheduled->site;
        COPY_STRING(scheduled->site.name, name);
        COPY_STRING(scheduled->site.gpu, address);
    }
    if (!streq(scheduled->settings.site.command, settings->site.command) ||
        !streq(scheduled->settings.site.user, settings->site.user)) {
        /* The result of the old command says nothing about the new one. */
        stop(scheduled);
        scheduled->site.sampled_usec = scheduled->due_usec = 0;
    }
    scheduled->node = node;
    scheduled->settings = *settings;
    scheduled->site.settings = &scheduled->settings;
    scheduled->site.is_removed = false;
}

static void come_to_rest(struct scheduled_site *scheduled) {
    if (scheduled->site.state != SITE_RESTING)
        occupants_remove(&scheduled->node->world.occupants, scheduled->site.gpu);
    scheduled->site.state = SITE_RESTING;
}

static void site_free(struct scheduled_site *scheduled) {
    come_to_rest(scheduled);
    task_abandon(scheduled->task);
    free(scheduled);
}

static bool is_named(const struct node *node, const char *name) {
    FOR_EACH(only, node->options.only_sites, node->options.n_only_sites)
        if (streq(*only, name))
            return true;
    return false;
}

void sites_update(struct node *node) {
    struct world *world = &node->world;
    size_t count = 0;

    FOR_EACH(site, world->sites, world->n_sites)
        (*site)->is_removed = true;
    FOR_EACH(section, node->config->sites, node->config->n_sites) {
        _cleanup_free_ char *name = xasprintf(SITE_CHECK_PREFIX "%s", section->label);
        struct settings settings = node->config->settings;

        section_apply(section, &settings);
        if (!*settings.site.command || !check_is_selected(node, CHECK_site, &settings) ||
            (node->options.n_only_sites > 0 && !is_named(node, name)))
            continue;
        if (settings.site.when == SITE_ALWAYS)
            keep(node, name, &settings, "");
        FOR_EACH(gpu, world->gpus, world->n_gpus)
            if (gpu->node && settings.site.when == SITE_IDLE)
                keep(node, name, &settings, gpu->address);
    }
    FOR_EACH(site, world->sites, world->n_sites) {
        if ((*site)->is_removed)
            stop(scheduled_of(*site));
        if (!(*site)->is_removed || scheduled_of(*site)->task)
            world->sites[count++] = *site;
        else
            site_free(scheduled_of(*site));
    }
    world->n_sites = count;
}

void sites_done(struct node *node) {
    FOR_EACH(site, node->world.sites, node->world.n_sites)
        site_free(scheduled_of(*site));
    free(node->world.sites);
}

static void store_result(struct scheduled_site *scheduled, const struct command_result *result) {
    scheduled->site.result = *result;
    scheduled->site.sampled_usec = scheduled->started_usec;
    scheduled->ended_usec = now_usec();
    scheduled->due_usec = scheduled->ended_usec + scheduled->settings.site.interval_usec;
    node_wake(scheduled->node);
}

static int run_child(void *shared, void *userdata) {
    const struct scheduled_site *scheduled = userdata;
    const struct topology *live = &scheduled->node->world.live;
    const struct settings *settings = &scheduled->settings;
    _cleanup_text_ struct text indices = {0};

    for (size_t i = 0; i < live->count; i++)
        if (streq(live->nodes[i].address, scheduled->site.gpu))
            text_join(&indices, ",", "%zu", i);

    const char *const variables[] = {ROCR_VARIABLE, text_string(&indices), "RUNNER_GPU_ADDRESS",
                                     scheduled->site.gpu, NULL};
    return command_run(&(struct command){.line = settings->site.command,
                                         .user = settings->site.user,
                                         .timeout_usec = settings->site.timeout_usec,
                                         .variables = *scheduled->site.gpu ? variables : NULL},
                       shared);
}

/* The last sample of VRAM may still show what the command held, so hooks must wait for a newer one.
 */
static void give_gpu_back(struct scheduled_site *scheduled) {
    struct node *node = scheduled->node;
    int gpu = world_find_gpu(&node->world, scheduled->site.gpu);

    FOR_EACH(runner, node->world.runners, node->world.n_runners)
        if (gpu >= 0 && runner_uses_gpu(*runner, (size_t)gpu, 0))
            (*runner)->gpus_freed_usec = now_usec();
    if (gpu >= 0)
        node_measure(node, NULL, DEPTH_QUICK, now_usec());
    if (scheduled->site.is_removed)
        node_reshape(node);
    node_wake(node);
}

static void on_done(void *shared, int result, void *userdata) {
    struct scheduled_site *scheduled = userdata;
    struct command_result outcome =
        shared ? *(struct command_result *)shared : (struct command_result){0};

    /* If the task still exists, its child could not end the command even with SIGKILL. */
    outcome.error = scheduled->task ? -ETIME : result;
    scheduled->site.stuck_since_usec = scheduled->task ? now_usec() : 0;
    if (scheduled->task || scheduled->site.state == SITE_RUNNING)
        store_result(scheduled, &outcome);
    come_to_rest(scheduled);
    give_gpu_back(scheduled);
}

static void on_gone(void *userdata) {
    struct scheduled_site *scheduled = userdata;

    scheduled->site.stuck_since_usec = 0;
    give_gpu_back(scheduled);
}

/* The child enforces the command's own deadline. The task's is later, for a child that is stuck. */
static void start(struct scheduled_site *scheduled) {
    scheduled->started_usec = now_usec();
    scheduled->site.state = SITE_RUNNING;
    if (*scheduled->site.gpu)
        occupants_add(&scheduled->node->world.occupants, scheduled->site.gpu,
                      OCCUPANT_SITE_COMMAND);
    task_start(scheduled->node->event,
               &(struct task_spec){.shared_size = sizeof(struct command_result),
                                   .timeout_usec =
                                       scheduled->settings.site.timeout_usec + COMMAND_ENDING_USEC,
                                   .grace_usec = COMMAND_ENDING_USEC,
                                   .run = run_child,
                                   .on_done = on_done,
                                   .on_gone = on_gone,
                                   .userdata = scheduled},
               &scheduled->task);
}

/* Returns when the next run is due. Policy, or a runner that waits to return, may want it before
 * the interval is over. */
static uint64_t wanted_usec(const struct scheduled_site *scheduled) {
    const struct site *site = &scheduled->site;
    const struct node *node = scheduled->node;
    uint64_t rested_usec =
        scheduled->ended_usec + MAX(FAILING_DUTY * (scheduled->ended_usec - site->sampled_usec),
                                    node->world.settings->daemon.interval_usec);
    uint64_t usec = scheduled->due_usec;

    FOR_EACH(finding, node->findings.items, node->findings.count) {
        if (finding->origin >= node->n_origins ||
            node->origins[finding->origin].subject.site != site)
            continue;

        const struct runner *runner = finding->delays_return ? finding->runner : NULL;
        if (runner && runner->fit_since_usec)
            usec = MIN(usec, site->sampled_usec < runner->fit_since_usec ? 0 : rested_usec);
        else if (finding->status == STATUS_FAIL && finding->measured == STATUS_FAIL)
            usec = MIN(usec, rested_usec);
        else
            usec = MIN(usec, finding->recheck_usec);
    }
    return usec;
}

static struct gpu *gpu_of(const struct scheduled_site *scheduled) {
    struct world *world = &scheduled->node->world;
    int index = world_find_gpu(world, scheduled->site.gpu);

    return index >= 0 ? &world->gpus[index] : NULL;
}

static bool has_job(const struct scheduled_site *scheduled) {
    const struct world *world = &scheduled->node->world;
    const struct gpu *gpu = gpu_of(scheduled);

    if (gpu)
        return !gpu_is_idle(world, gpu);
    FOR_EACH(runner, world->runners, world->n_runners)
        if (runner_live_job(*runner))
            return true;
    return false;
}

static const char *find_obstacle(const struct scheduled_site *scheduled, struct gpu *gpu) {
    struct node *node = scheduled->node;
    struct subject subject = subject_of_gpu(&node->world, gpu);

    /* Without the daemon, nobody would end the command when a job arrives. */
    if (!node->options.periodic && !is_named(node, scheduled->site.name))
        return "the daemon runs it while this GPU is idle";
    return gpu_find_obstacle(node, &subject,
                             (struct disturbance){.kind = DISTURBANCE_TEST,
                                                  .extent = IDLE_GPU,
                                                  .has_begun = scheduled->task});
}

void sites_run(struct node *node) {
    FOR_EACH(site, node->world.sites, node->world.n_sites) {
        struct scheduled_site *scheduled = scheduled_of(*site);
        struct gpu *gpu = gpu_of(scheduled);
        const char *obstacle = gpu ? find_obstacle(scheduled, gpu) : NULL;
        bool busy = has_job(scheduled);

        (*site)->obstacle = obstacle;
        if (scheduled->had_job && !busy && scheduled->settings.site.after_job)
            scheduled->due_usec = 0;
        scheduled->had_job = busy;
        if (obstacle)
            stop(scheduled);
        if (scheduled->task || (*site)->is_removed)
            continue;

        uint64_t usec = wanted_usec(scheduled);
        bool is_due = !obstacle && usec <= node->now.usec;
        if (usec > node->now.usec)
            node_wake_at(node, usec);
        if (!is_due)
            scheduled->look_usec = 0;
        else if (!scheduled->look_usec)
            scheduled->look_usec = node->now.usec;
        if (is_due && (!gpu || node_measure(node, NULL, DEPTH_QUICK, scheduled->look_usec))) {
            scheduled->look_usec = 0;
            start(scheduled);
        }
    }
}

bool sites_are_busy(const struct node *node) {
    FOR_EACH(site, node->world.sites, node->world.n_sites)
        if ((*site)->state != SITE_RESTING || scheduled_of(*site)->look_usec)
            return true;
    return false;
}
