/* runner-health mode. */
#include "cli/settings/mode.h"

#include <stdio.h>

#include "cli/edit.h"
#include "cli/settings/preview.h"
#include "common/file.h"

/* Files are read in the order of their names, and the last word counts. */
#define MODE_FILE "zz-mode.conf"

int mode_check(const char *mode) {
    return streq(mode, "observe") || streq(mode, "warn") || streq(mode, "enforce")
               ? 0
               : complain(EXIT_USAGE, "the mode is observe, warn or enforce, not \"%s\"", mode);
}

static const char *origin_of_mode(const struct config *config) {
    const struct assignment *assignment =
        section_find(&config->node, setting_find("daemon", "mode"));

    return assignment ? assignment->origin : "the default";
}

int mode_write(const struct arguments *arguments, const char *mode, json_t *changes) {
    _cleanup_(config_freep) struct config *before = NULL, *after = NULL;
    _cleanup_free_ char *folder = config_drop_in_folder(arguments->config_path),
                        *path = xasprintf("%s/" MODE_FILE, folder);
    _cleanup_text_ struct text content = {0};
    int status = load_config(arguments->config_path, &before);

    if (status != 0 || streq(mode_name(before->settings.daemon.mode), mode))
        return status;
    if (!arguments->config_path)
        mkdir(DEFAULT_CONFIG_DIR, 0700);
    text_addf(&content, "# Written by `runner-health mode`.\n[daemon]\nmode = %s\n", mode);
    status =
        edit_file(path, &content, NULL, changes) ?: load_config(arguments->config_path, &after);
    if (status == 0 && !streq(mode_name(after->settings.daemon.mode), mode))
        return complain(EXIT_USAGE,
                        "the mode is saved, but %s overrules %s. Remove that line, and reload",
                        origin_of_mode(after), path);
    return status;
}

static int show(const struct arguments *arguments) {
    _cleanup_(config_freep) struct config *config = NULL;
    _cleanup_json_ json_t *report = NULL;
    bool has_daemon = try_daemon(arguments, "/v1/status", NULL, &report) == 200;
    int status = has_daemon ? 0 : load_visible_config(arguments, &config);

    if (status != 0)
        return status;
    const char *mode =
        has_daemon ? json_get_string(report, "mode") : mode_name(config->settings.daemon.mode);
    _cleanup_json_ json_t *result = json_pack("{ss}", "mode", mode);

    if (arguments->json)
        print_json(result);
    else
        puts(mode);
    return EXIT_HEALTHY;
}

static int put_in_force(const struct arguments *arguments) {
    _cleanup_json_ json_t *body = json_object(), *reply = NULL;
    int status = try_daemon(arguments, "/v1/reload", body, &reply);

    if (status < 0)
        return complain(EXIT_UNKNOWN, "the mode is saved, and takes effect when the daemon starts");
    return status == 200 ? 0 : complain(EXIT_USAGE, "%s", json_get_string(reply, "error"));
}

int command_mode(const struct arguments *arguments) {
    _cleanup_(config_freep) struct config *config = NULL;
    const char *mode = arguments->operand;

    if (!mode)
        return show(arguments);
    int status = mode_check(mode) ?: load_config(arguments->config_path, &config);
    if (status != 0)
        return status;

    _cleanup_json_ json_t *preview = preview_ask(arguments, config, mode), *changes = json_array();
    if (preview && !arguments->json)
        preview_print(preview);
    if (!arguments->dry_run)
        status = mode_write(arguments, mode, changes) ?: put_in_force(arguments);
    else if (!preview)
        status = EXIT_UNKNOWN;

    _cleanup_json_ json_t *result = json_pack("{ss sb sO?}", "mode", mode, "changed",
                                              json_array_size(changes) > 0, "preview", preview);
    if (arguments->json)
        print_json(result);
    else if (status == 0 && !arguments->dry_run)
        printf("The mode is %s.\n", mode);
    return status;
}
