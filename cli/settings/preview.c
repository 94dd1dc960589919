#include "cli/settings/preview.h"

#include <stdio.h>

#include "common/file.h"

#define LEFTOVERS_SHOWN 20

struct unfit_runner {
    char *name, *cause;
    bool enrolled, would_be_out, is_out;
};

struct preview {
    struct unfit_runner *unfit;
    struct listed_leftover *would_clean, *set_aside;
    size_t n_unfit, n_would_clean, n_set_aside;
};

static const struct field unfit_fields[] = {
    FIELD(struct unfit_runner, "name", name),
    FIELD(struct unfit_runner, "cause", cause),
    FIELD(struct unfit_runner, "enrolled", enrolled),
    FIELD(struct unfit_runner, "would_be_out", would_be_out),
    FIELD(struct unfit_runner, "is_out", is_out),
    {0},
};

static const struct field preview_fields[] = {
    FIELD_LIST(struct preview, "unfit", unfit, n_unfit, unfit_fields),
    FIELD_LIST(struct preview, "would_clean", would_clean, n_would_clean, listed_leftover_fields),
    FIELD_LIST(struct preview, "set_aside", set_aside, n_set_aside, listed_leftover_fields),
    {0},
};

/* The daemon limits the size of a request, so the notices and the lines' origins are left out. */
static json_t *make_request(const struct config *config, const char *mode) {
    _cleanup_free_ char *name = setting_flat_name(setting_find("daemon", "mode"));
    json_t *saved = config_save(config, false), *sections = json_object_get(saved, "sections"),
           *section, *line;
    size_t i, j;

    json_object_del(saved, "notices");
    json_array_foreach(sections, i, section)
        json_array_foreach(json_object_get(section, "lines"), j, line)
            json_object_del(line, "origin");
    if (mode)
        json_array_append_new(json_object_get(json_array_get(sections, 0), "lines"),
                              json_pack("{ss ss}", "name", name, "value", mode));
    return must(json_pack("{so}", "config", saved));
}

json_t *preview_ask(const struct arguments *arguments, const struct config *config,
                    const char *mode) {
    _cleanup_json_ json_t *request = make_request(config, mode), *reply = NULL;
    int status = try_daemon(arguments, "/v1/preview", request, &reply);

    if (status == 200)
        return TAKE_PTR(reply);
    /* A config is often checked where no daemon runs, and that deserves no complaint. */
    if (status != -ENOENT || mode)
        complain(0, "the daemon cannot tell which runners would go out: %s",
                 status < 0 ? error_text(status) : json_get_string(reply, "error"));
    return NULL;
}

static void print_leftovers(const struct listed_leftover *leftovers, size_t count,
                            const char *heading) {
    if (count > 0)
        puts(heading);
    FOR_EACH(leftover, leftovers, MIN(count, LEFTOVERS_SHOWN))
        printf("  %s: %s\n", leftover->runner, leftover->what);
    if (count > LEFTOVERS_SHOWN)
        printf("  and %zu more\n", count - LEFTOVERS_SHOWN);
}

static const char *describe_fate(const struct unfit_runner *runner) {
    if (!runner->enrolled)
        return "be unfit, though this config does not enroll it";
    if (runner->would_be_out)
        return runner->is_out ? "stay out" : "go out";
    return runner->is_out ? "come back, despite" : "stay in service, despite";
}

void preview_print(const json_t *reply) {
    struct preview preview = {0};
    bool takes_out = false;

    reply_read(preview_fields, &preview, reply);
    FOR_EACH(runner, preview.unfit, preview.n_unfit) {
        takes_out |= runner->would_be_out || !runner->enrolled;
        printf("Runner %s would %s: %s\n", runner->name, describe_fate(runner), runner->cause);
    }
    if (!takes_out)
        puts("No runner would be out.");
    print_leftovers(preview.would_clean, preview.n_would_clean, "This would be cleaned now:");
    print_leftovers(preview.set_aside, preview.n_set_aside,
                    "This is from observe mode, and stays until `runner-health clean`:");
    fields_release(preview_fields, &preview);
}
