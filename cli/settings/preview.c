#include "cli/settings/preview.h"
#include "common/file.h"

#include <stdio.h>

#define LEFTOVERS_SHOWN 20

/* A request is small, so it has only what judging needs. */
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
    /* A file is often checked where no daemon runs. */
    if (status != -ENOENT || mode)
        complain(0, "the daemon cannot tell which runners would go out: %s",
                 status < 0 ? error_text(status) : json_get_string(reply, "error"));
    return NULL;
}

static void print_leftovers(const json_t *leftovers, const char *heading) {
    size_t count = json_array_size(leftovers);

    if (count > 0)
        puts(heading);
    for (size_t i = 0; i < MIN(count, LEFTOVERS_SHOWN); i++)
        printf("  %s: %s\n", json_get_string(json_array_get(leftovers, i), "runner"),
               json_get_string(json_array_get(leftovers, i), "what"));
    if (count > LEFTOVERS_SHOWN)
        printf("  and %zu more\n", count - LEFTOVERS_SHOWN);
}

void preview_print(const json_t *preview) {
    const json_t *runner;
    bool takes_out = false;
    size_t i;

    json_array_foreach(json_object_get(preview, "unfit"), i, runner) {
        bool would_be_out = json_get_bool(runner, "would_be_out"),
             is_out = json_get_bool(runner, "is_out");

        bool is_enrolled = json_get_bool(runner, "enrolled");

        takes_out |= would_be_out || !is_enrolled;
        printf("Runner %s would %s: %s\n", json_get_string(runner, "name"),
               !is_enrolled   ? "be unfit, though this config does not enroll it"
               : would_be_out ? is_out ? "stay out" : "go out"
               : is_out       ? "come back, despite"
                              : "stay in service, despite",
               json_get_string(runner, "cause"));
    }
    if (!takes_out)
        puts("No runner would be out.");
    print_leftovers(json_object_get(preview, "would_clean"), "This would be cleaned now:");
    print_leftovers(json_object_get(preview, "set_aside"),
                    "This is from observe mode, and stays until `runner-health clean`:");
}
