#include "cli/enroll/env.h"

#include "common/file.h"
#include "common/product.h"
#include "config/envfile.h"
#include "config/variables.h"

/* Neither has an equals sign, so the runner ignores them. */
#define BLOCK_BEGIN "# Added by `runner-health enroll`; `runner-health unenroll` removes it."
#define BLOCK_END "# End of runner-health's lines."

static const struct {
    const char *variable, *previous, *script;
} kinds[] = {
    {HOOK_STARTED_VARIABLE, "RUNNER_HEALTH_PREVIOUS_HOOK_STARTED", HOOK_STARTED_SCRIPT},
    {HOOK_COMPLETED_VARIABLE, "RUNNER_HEALTH_PREVIOUS_HOOK_COMPLETED", HOOK_COMPLETED_SCRIPT},
};

static bool assigns(const char *line, const char *name) {
    const char *rest = after_prefix(line, name);

    return rest && *rest == '=';
}

static bool is_ours(const char *line) {
    FOR_EACH(kind, kinds, ELEMENTSOF(kinds))
        if (assigns(line, kind->variable) || assigns(line, kind->previous))
            return true;
    return assigns(line, SOCKET_VARIABLE);
}

void env_remove_hooks(const struct text *original, struct text *ret) {
    bool inside = false;

    text_add(ret, "", 0);
    for (size_t at = 0, length; at < original->length; at += length) {
        const char *line = original->data + at,
                   *newline = memchr(line, '\n', original->length - at);
        bool begins = after_prefix(line, BLOCK_BEGIN), ends = after_prefix(line, BLOCK_END);

        length = newline ? (size_t)(newline - line) + 1 : original->length - at;
        /* Someone may have added a line of their own between ours. */
        if (!begins && !ends && !(inside && is_ours(line)))
            text_add(ret, line, length);
        inside = begins || (inside && !ends);
    }
}

static void take_hook(const struct env_line *line, void *userdata) {
    if (line->value && after_prefix(line->name, "ACTIONS_RUNNER_HOOK_"))
        variables_set(userdata, line->name, line->value);
}

/* Ours may have been set by hand, or from an earlier place. Others use the same file names. */
static bool is_our_script(const char *hook, const char *script) {
    _cleanup_free_ char *folder = path_dirname(hook),
                        *program = xasprintf("%s/runner-health-hook", folder);

    return streq(path_basename(hook), script) && access(program, F_OK) == 0;
}

void env_add_hooks(const struct text *original, const struct env_hooks *hooks, struct text *ret) {
    _cleanup_text_ struct text block = {0};
    struct variables earlier = {0}, in_force = {0};
    unsigned fatal_line;

    env_remove_hooks(original, ret);
    envfile_parse(ret->data, ret->length, take_hook, &earlier, &fatal_line);
    envfile_parse(text_string(original), original->length, take_hook, &in_force, &fatal_line);

    const char *newline = strstr(ret->data, "\r\n") ? "\r\n" : "\n";
    bool is_in_force = true;
    text_addf(&block, BLOCK_BEGIN "%s", newline);
    for (size_t i = 0; i < ELEMENTSOF(kinds); i++) {
        const char *previous = variables_get(&earlier, kinds[i].variable) ?: hooks->inherited[i];
        _cleanup_free_ char *script = xasprintf("%s/%s", hooks->folder, kinds[i].script);

        text_addf(&block, "%s=%s%s", kinds[i].variable, script, newline);
        if (!is_empty(previous) && !is_our_script(previous, kinds[i].script))
            text_addf(&block, "%s=%s%s", kinds[i].previous, previous, newline);
        is_in_force &= streq_ptr(variables_get(&in_force, kinds[i].variable), script);
    }
    if (hooks->socket_path)
        text_addf(&block, SOCKET_VARIABLE "=%s%s", hooks->socket_path, newline);
    text_addf(&block, BLOCK_END "%s", newline);

    /* Lines that were appended since are no reason to move ours, and ask for a restart. */
    if (is_in_force && memmem(original->data, original->length, block.data, block.length)) {
        text_done(ret);
        text_add(ret, original->data, original->length);
        return;
    }
    if (ret->length > 0 && ret->data[ret->length - 1] != '\n')
        text_addf(ret, "%s", newline);
    text_add(ret, block.data, block.length);
}
