/* The paths whose filesystems a runner's jobs depend on. */
#include "node/steps.h"

/* With the containerd image store, layers go here whatever the engine's data-root says. */
#define CONTAINERD_ROOT "/var/lib/containerd"

static struct place *add(struct places *places, const char *path, struct place place) {
    FOR_EACH(known, places->items, places->count)
        if (streq(known->path, path))
            return known;
    COPY_STRING(place.path, path);
    *ARRAY_APPEND(places->items, places->count) = place;
    return &places->items[places->count - 1];
}

static void add_own(struct node *node, struct runner *runner) {
    struct subject subject = subject_of_runner(&node->world, runner);
    const struct runner_file_facts *files = facts_runner_files(&subject);
    const struct docker_info_facts *engine = &watched_of(runner)->engine;
    const char *temporary = variables_get(&runner->variables, "TMPDIR");
    const char *work = files && *files->work_folder ? files->work_folder : "_work";
    _cleanup_free_ char *workspace =
        *work == '/' ? xstrdup(work) : xasprintf("%s/%s", runner->directory, work);

    add(&runner->places, runner->directory, (struct place){.role = "the runner's folder"});
    add(&runner->places, workspace,
        (struct place){.role = "the workspace", .made_later = true, .written = true});
    if (*engine->root_directory)
        add(&runner->places, engine->root_directory,
            (struct place){.role = "Docker's data", .optional = true, .engines = true});
    if (*engine->root_directory && engine->containerd_store && !engine->rootless)
        add(&runner->places, CONTAINERD_ROOT,
            (struct place){.role = "Docker's image store", .optional = true, .engines = true});
    if (temporary && *temporary == '/')
        add(&runner->places, temporary,
            (struct place){.role = "TMPDIR", .optional = true, .written = true});
}

void places_update(struct node *node, struct runner *runner) {
    struct places *places = runner ? &runner->places : &node->world.places;
    const struct settings *settings = runner ? &runner->settings : node->world.settings;

    places->count = 0;
    if (runner)
        add_own(node, runner);
    else if (node->world.n_runners > 0)
        return;
    add(places, "/tmp",
        (struct place){.role = "the temporary folder", .optional = true, .written = true});
    add(places, "/dev/shm",
        (struct place){.role = "shared memory",
                       .optional = true,
                       .written = !node->world.sysroot,
                       .below_sysroot = true});
    FOR_EACH(place, places->items, places->count)
        place->limits = settings->disk;

    FOR_EACH(section, node->config->disks, node->config->n_disks) {
        struct settings own = *settings;

        section_apply(section, &own);
        add(places, section->label, (struct place){.role = "this listed path"})->limits = own.disk;
    }
}
