/* runner-health enroll: its options. */
#include "cli/enrolment.h"
#include "cli/mode.h"
#include "cli/preview.h"

static int change_mode(const struct arguments *arguments, json_t *changes) {
    _cleanup_(config_freep) struct config *config = NULL;
    int status = load_config(arguments->config_path, &config);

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
