/* runner-health enroll: its options. */
#include "cli/enroll/enrolment.h"
#include "cli/settings/mode.h"
#include "cli/settings/preview.h"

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
    _cleanup_json_ json_t *report = NULL;
    _cleanup_free_ char *risk = NULL;
    const json_t *runner;
    size_t i;

    if (streq(arguments->mode, mode_name(MODE_ENFORCE)))
        return 0;
    if (try_daemon(arguments, "/v1/status", NULL, &report) != 200 &&
        config->settings.daemon.mode == MODE_ENFORCE && enrolls_any(config))
        risk = xstrdup("there is no daemon to say whether a runner is sick");
    if (streq(json_get_string(report, "mode"), mode_name(MODE_ENFORCE)))
        json_array_foreach(json_object_get(report, "runners"), i, runner)
            if (json_get_bool(runner, "enrolled") &&
                !streq(json_get_string(runner, "verdict"), "healthy"))
                replace_string(&risk, xasprintf("runner %s is %s", json_get_string(runner, "name"),
                                                json_get_string(runner, "verdict")));
    if (!risk)
        return 0;
    return complain(EXIT_UNHEALTHY,
                    "%s, and %s mode lets a sick runner take jobs, so nothing was changed. Leave "
                    "--mode out to stay in "
                    "enforce mode, or run `runner-health mode %s` first",
                    risk, arguments->mode, arguments->mode);
}

static int change_mode(const struct arguments *arguments, json_t *changes) {
    _cleanup_(config_freep) struct config *config = NULL;
    int status = load_config(arguments->config_path, &config);

    status = status ?: check_for_sick_runners(arguments, config);
    if (status != 0)
        return status;
    /* On a first enrolment there is nothing that a mode could change. */
    if (config->n_runners > 0 && !arguments->json &&
        !streq(mode_name(config->settings.daemon.mode), arguments->mode)) {
        _cleanup_json_ json_t *preview = preview_ask(arguments, config, arguments->mode);

        if (preview)
            preview_print(preview);
    }
    return mode_write(arguments, arguments->mode, changes);
}

int command_enroll(const struct arguments *arguments) {
    _cleanup_(enrolment_done) struct enrolment enrolment = {arguments, .changes = json_array()};
    int status = 0;

    if (arguments->all == (arguments->operand != NULL))
        return complain(EXIT_USAGE, "enroll takes a runner's folder or container, or --all");
    if (arguments->all && (arguments->name || arguments->unit || arguments->user_unit))
        return complain(EXIT_USAGE,
                        "a name or a unit is one runner's; give its folder in place of --all");

    /* First, so that no runner is acted on in another mode, however briefly. */
    if (arguments->mode)
        status = mode_check(arguments->mode) ?: change_mode(arguments, enrolment.changes);
    if (arguments->all)
        return status ?: enroll_all(arguments, json_array_size(enrolment.changes) > 0);
    status = status ?: enrolment_carry_out(&enrolment);
    return status
               ?: enrolment_summarise(&enrolment, true,
                                      enrolment_tell_daemon(&enrolment, "/v1/reload"));
}
