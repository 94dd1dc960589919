#include "node/world/places.h"

#include "node/private.h"

#define USUAL_CONTAINERD_ROOT "/var/lib/containerd"

static struct place *add(struct places *places, const char *path, struct place place) {
    FOR_EACH(known, places->items, places->count)
        if (path_equal(known->path, path))
            return known;
    COPY_STRING(place.path, path);
    *ARRAY_APPEND(places->items, places->count) = place;
    return &places->items[places->count - 1];
}

/* Returns the folder of containerd's data, or NULL if that is not known. An engine that does not
 * name its containerd runs one of its own, or else uses the system's. */
static const char *find_containerd_root(const struct subject *subject,
                                        const struct docker_info_facts *engine) {
    const char *const guesses[] = {"/var/run/docker/containerd/containerd.sock",
                                   "/run/docker/containerd/containerd.sock",
                                   "/run/containerd/containerd.sock"};
    const struct containerd_facts *running = facts_containerd(subject);

    FOR_EACH(guess, guesses, ELEMENTSOF(guesses))
        for (size_t i = 0; running && i < running->count; i++)
            if (streq(running->sockets[i].path,
                      *engine->containerd_socket ? engine->containerd_socket : *guess))
                return running->sockets[i].root;
    return NULL;
}

/* With the containerd store, images are where containerd has its data, whatever the engine's
 * data-root says. Only a rootless engine keeps its containerd's data below its data-root. */
static void add_engines(const struct subject *subject, const struct docker_info_facts *engine) {
    struct places *places = &subject->runner->places;
    bool is_apart = engine->containerd_store && !engine->rootless;
    const char *root = is_apart ? find_containerd_root(subject, engine) : NULL;

    add(places, engine->root_directory,
        (struct place){.role = "Docker's data",
                       .optional = true,
                       .engines = true,
                       .is_proved_by_root = true,
                       .holds_images = !is_apart});
    /* If containerd's folder is not known, we watch the usual one, but prune nothing for its sake.
     */
    if (is_apart)
        add(places, root ?: USUAL_CONTAINERD_ROOT,
            (struct place){.role = "Docker's image store",
                           .optional = true,
                           .engines = true,
                           .is_proved_by_root = true})
            ->holds_images = root;
}

static void add_own(struct node *node, struct runner *runner) {
    struct subject subject = subject_of_runner(&node->world, runner);
    const struct docker_info_facts *engine = runner->engine;
    const char *temporary = variables_get(&runner->variables, "TMPDIR");
    _cleanup_free_ char *workspace = runner_workspace_in(&subject, runner->directory);

    /* The runner resolves ".." from its real folder, to which the configured one may be a link. */
    if (!path_is_within(workspace, runner->directory))
        replace_string(&workspace, runner_workspace(&subject));

    add(&runner->places, runner->directory,
        (struct place){.role = "the runner's folder",
                       .is_proved_by_root = !runner_has_own_view(runner)});
    add(&runner->places, workspace,
        (struct place){.role = "the workspace", .made_later = true, .written = true});
    /* The engine's paths are the host's, and mean nothing in a container or a pod. */
    if (runner_has_own_view(runner))
        return;
    if (*engine->root_directory)
        add_engines(&subject, engine);
    if (temporary && *temporary == '/')
        add(&runner->places, temporary,
            (struct place){.role = "TMPDIR", .optional = true, .written = true});
}

static struct disk_limits limits_under(const struct section *section, struct settings settings) {
    section_apply(section, &settings);
    return settings.disk;
}

/* Whether some runner measures the host's own disks. Those of a pod or a container speak only for
 * that runner. */
static bool has_host_runner(const struct world *world) {
    FOR_EACH(runner, world->runners, world->n_runners)
        if (!runner_has_own_view(*runner))
            return true;
    return false;
}

void places_update(struct node *node, struct runner *runner) {
    struct places *places = runner ? &runner->places : &node->world.places;
    const struct settings *settings = runner ? &runner->settings : node->world.settings;
    struct settings roots = node->config->settings;

    places->count = 0;
    if (runner && runner_is_out_of_sight(runner))
        return;
    if (runner && runner->section)
        section_apply(runner->section, &roots);
    if (runner && *runner->directory)
        add_own(node, runner);
    else if (!runner && has_host_runner(&node->world))
        return;
    add(places, "/tmp",
        (struct place){.role = "the temporary folder",
                       .optional = true,
                       .written = !runner || *runner->directory});
    add(places, SHM_PATH,
        (struct place){.role = "shared memory",
                       .optional = true,
                       .written = !node->world.sysroot,
                       .below_sysroot = true});
    FOR_EACH(place, places->items, places->count) {
        place->limits = settings->disk;
        place->roots_limits = roots.disk;
    }

    /* The [disk] sections name paths of the host. */
    if (runner && runner_has_own_view(runner))
        return;
    FOR_EACH(section, node->config->disks, node->config->n_disks) {
        struct place *place =
            add(places, section->label, (struct place){.role = "this listed path"});

        place->is_listed = place->is_proved_by_root = true;
        place->limits = limits_under(section, *settings);
        place->roots_limits = limits_under(section, roots);
    }
}
