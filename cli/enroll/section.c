/* A runner's section, in a file of its own in conf.d. */
#include "cli/enroll/enrolment.h"
#include "common/file.h"

static char *section_path(const struct enrolment *enrolment) {
    _cleanup_free_ char *folder = config_drop_in_folder(enrolment->arguments->config_path);

    return xasprintf("%s/runner-%s.conf", folder, enrolment->name);
}

static void add_address(struct text *lines, const struct runner *runner) {
    text_addf(lines, "%s = \"%s\"\n", runner_has_host_folder(runner) ? "directory" : "container",
              runner_address(runner));
}

/* A file that is there already only gains lines, since the operator may have added some. */
int enrolment_write_section(struct enrolment *enrolment) {
    const struct settings *settings = &enrolment->runner->settings;
    const struct unit_id *unit = &enrolment->unit;
    const char *configured_unit =
        unit->of_user ? settings->runner.user_unit : settings->runner.unit;
    _cleanup_free_ char *path = section_path(enrolment);
    _cleanup_text_ struct text content = {0}, lines = {0};
    int status = edit_read(path, NULL, &content);

    if (!enrolment->runner->section)
        add_address(&lines, enrolment->runner);
    if (!settings->runner.enrolled)
        text_addf(&lines, "enrolled = yes\n");
    if (!streq(unit->name, configured_unit))
        text_addf(&lines, "%s = %s\n", unit->of_user ? "user_unit" : "unit", unit->name);
    if (*unit->name && *(unit->of_user ? settings->runner.unit : settings->runner.user_unit))
        text_addf(&lines, "%s =\n", unit->of_user ? "unit" : "user_unit");
    if ((enrolment->arguments->ephemeral || enrolment->runner->ephemeral) &&
        !settings->runner.ephemeral)
        text_addf(&lines, "ephemeral = yes\n");
    if (status != 0 || lines.length == 0)
        return status;

    if (!enrolment->arguments->config_path)
        mkdir(DEFAULT_CONFIG_DIR, 0700);
    text_addf(&content, "%s[runner %s]\n%s", content.length ? "\n" : OUR_MARK, enrolment->name,
              lines.data);
    return edit_file(path, &content, NULL, enrolment->changes);
}

/* A section of the operator's own is left to them, and overruled from our file. */
int enrolment_remove_section(struct enrolment *enrolment) {
    _cleanup_free_ char *path = section_path(enrolment);
    _cleanup_text_ struct text content = {0};
    const struct section *own = enrolment->runner->section;
    int status = own ? edit_read(path, NULL, &content) : 0;
    bool others_enroll = false, others_mention = false, others_locate = false;

    if (!own || status != 0)
        return status;
    FOR_EACH(assignment, own->assignments, own->n_assignments) {
        struct settings scratch = {0};

        if (after_prefix(assignment->origin, path) && after_prefix(content.data, OUR_MARK))
            continue;
        section_apply(&(struct section){.assignments = assignment, .n_assignments = 1}, &scratch);
        others_mention = true;
        others_locate |= *runner_settings_home(&scratch) != '\0';
        others_enroll =
            streq(assignment->setting->key, "enrolled") ? scratch.runner.enrolled : others_enroll;
    }
    if (content.length > 0 && !after_prefix(content.data, OUR_MARK))
        return others_enroll
                   ? complain(EXIT_USAGE, "%s was not written by enroll; set enrolled = no there",
                              path)
                   : 0;
    if (!others_enroll && others_mention == others_locate)
        return edit_file(path, NULL, NULL, enrolment->changes);

    text_done(&content);
    text_addf(&content, OUR_MARK "[runner %s]\n", enrolment->name);
    add_address(&content, enrolment->runner);
    text_addf(&content, "enrolled = no\n");
    return edit_file(path, &content, NULL, enrolment->changes);
}
