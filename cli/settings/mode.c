#include "cli/settings/mode.h"

#include <stdio.h>

#include "cli/edit.h"
#include "cli/report.h"
#include "cli/settings/preview.h"
#include "common/file.h"

/* Drop-in files are read by name and a later line wins, so this name sorts last. */
#define MODE_FILE "zz-mode.conf"

static int parse_mode(const char *word, int *ret) {
    for (*ret = 0; *ret < (int)ELEMENTSOF(mode_names); (*ret)++)
        if (streq(word, mode_name(*ret)))
            return 0;
    return complain(EXIT_USAGE, "the mode is observe, warn or enforce, not \"%s\"", word);
}

static const char *origin_of_mode(const struct config *config) {
    const struct assignment *assignment =
        section_find(&config->node, setting_find("daemon", "mode"));

    return assignment ? assignment->origin : "the default";
}

static int write_mode(const struct arguments *arguments, int mode, struct string_list *changes) {
    _cleanup_(config_freep) struct config *before = NULL, *after = NULL;
    _cleanup_free_ char *folder = config_drop_in_folder(arguments->config_path),
                        *path = xasprintf("%s/" MODE_FILE, folder);
    _cleanup_text_ struct text content = {0};
    int status = load_config(arguments->config_path, &before);

    if (status != 0 || before->settings.daemon.mode == mode)
        return status;
    if (!arguments->config_path)
        mkdir(DEFAULT_CONFIG_DIR, 0700);
    text_addf(&content, "# Written by `runner-health mode`.\n[daemon]\nmode = %s\n",
              mode_name(mode));
    status =
        edit_file(path, &content, NULL, changes) ?: load_config(arguments->config_path, &after);
    if (status == 0 && after->settings.daemon.mode != mode)
        return complain(EXIT_USAGE,
                        "the mode is saved, but %s overrules %s. Remove that line, and reload",
                        origin_of_mode(after), path);
    return status;
}

static int show(const struct arguments *arguments) {
    _cleanup_(config_freep) struct config *config = NULL;
    _cleanup_report_ struct report report = {0};
    bool has_daemon = report_try_fetch(arguments, &report);
    int status = has_daemon ? 0 : load_visible_config(arguments, &config);

    if (status != 0)
        return status;
    const char *mode = mode_name(has_daemon ? (int)report.mode : config->settings.daemon.mode);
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
    _cleanup_string_list_ struct string_list changes = {0};
    int mode;

    if (!arguments->operand)
        return show(arguments);
    int status =
        parse_mode(arguments->operand, &mode) ?: load_config(arguments->config_path, &config);
    if (status != 0)
        return status;

    _cleanup_json_ json_t *preview = preview_ask(arguments, config, mode_name(mode));
    if (preview && !arguments->json)
        preview_print(preview);
    if (!arguments->dry_run)
        status = write_mode(arguments, mode, &changes) ?: put_in_force(arguments);
    else if (!preview)
        status = EXIT_UNKNOWN;

    _cleanup_json_ json_t *result = json_pack("{ss sb sO?}", "mode", mode_name(mode), "changed",
                                              changes.count > 0, "preview", preview);
    if (arguments->json)
        print_json(result);
    else if (status == 0 && !arguments->dry_run)
        printf("The mode is %s.\n", mode_name(mode));
    return status;
}

static bool enrolls_any(const struct config *config) {
    FOR_EACH(section, config->runners, config->n_runners) {
        struct settings settings = config->settings;

        section_apply(section, &settings);
        if (settings.runner.enrolled)
            return true;
    }
    return false;
}

/* Leaving enforce mode puts sick runners back to work, which must never be a side effect. */
static int check_for_sick_runners(const struct arguments *arguments, const struct config *config) {
    _cleanup_report_ struct report report = {0};
    _cleanup_free_ char *risk = NULL;

    if (!report_try_fetch(arguments, &report) && config->settings.daemon.mode == MODE_ENFORCE &&
        enrolls_any(config))
        risk = xstrdup("there is no daemon to say whether a runner is sick");
    FOR_EACH(runner, report.runners, report.n_runners)
        if (report.mode == MODE_ENFORCE && runner->enrolled && runner->verdict != VERDICT_HEALTHY)
            replace_string(
                &risk, xasprintf("runner %s is %s", runner->name, verdict_name(runner->verdict)));
    if (!risk)
        return 0;
    return complain(EXIT_UNHEALTHY,
                    "%s, and %s mode lets a sick runner take jobs, so nothing was changed. Leave "
                    "--mode out to stay in enforce mode, or run `runner-health mode %s` first",
                    risk, arguments->mode, arguments->mode);
}

int mode_set_for_enroll(const struct arguments *arguments, struct string_list *changes) {
    _cleanup_(config_freep) struct config *config = NULL;
    int mode;
    int status = parse_mode(arguments->mode, &mode) ?: load_config(arguments->config_path, &config);

    if (status == 0 && mode != MODE_ENFORCE)
        status = check_for_sick_runners(arguments, config);
    if (status != 0)
        return status;
    /* Before the first enrolment no mode acts on any runner, so there is nothing to preview. */
    if (config->n_runners > 0 && !arguments->json && config->settings.daemon.mode != mode) {
        _cleanup_json_ json_t *preview = preview_ask(arguments, config, arguments->mode);

        if (preview)
            preview_print(preview);
    }
    return write_mode(arguments, mode, changes);
}
