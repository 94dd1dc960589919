#include "config/variables.h"

#include "common/product.h"
#include "config/settings.h"

bool variable_is_setting(const char *name) {
    return after_prefix(name, SETTING_PREFIX) && !streq(name, SOCKET_VARIABLE) &&
           !after_prefix(name, SETTING_PREFIX "PREVIOUS_HOOK_");
}

bool variable_matters(const char *name) {
    static const char *const names[] = {
        ROCR_VARIABLE,
        HIP_VARIABLE,
        CUDA_VARIABLE,
        ORDINAL_VARIABLE,
        HOOK_STARTED_VARIABLE,
        HOOK_COMPLETED_VARIABLE,
        CONTAINER_HOOKS_VARIABLE,
        POD_TEMPLATE_VARIABLE,
        "DOCKER_HOST",
        "DOCKER_CONTEXT",
        "DOCKER_CONFIG",
        "DOCKER_TLS",
        "DOCKER_TLS_VERIFY",
        "DOCKER_CERT_PATH",
        "HOME",
        "TMPDIR",
        "XDG_RUNTIME_DIR",
        "GPU_FLAG",
        "RUNNER_ROCM_VERSION",
    };

    FOR_EACH(known, names, ELEMENTSOF(names))
        if (streq(*known, name))
            return true;
    return after_prefix(name, SETTING_PREFIX) || after_prefix(name, "RUNNER_GPU_");
}

const char *variables_get(const struct variables *variables, const char *name) {
    FOR_EACH_VARIABLE(candidate, variables)
        if (streq(candidate, name))
            return variable_value(candidate);
    return NULL;
}

void variables_set(struct variables *variables, const char *name, const char *value) {
    const char *old = variables_get(variables, name);
    size_t name_size = strlen(name) + 1;

    if (old) {
        size_t start = (size_t)(old - variables->data) - name_size,
               size = name_size + strlen(old) + 1;

        variables->used -= size;
        memmove(variables->data + start, variables->data + start + size, variables->used - start);
    }
    if (!value)
        return;

    size_t value_size = strlen(value) + 1;
    if (variables->used + name_size + value_size > VARIABLES_SIZE) {
        variables->overflowed = true;
        return;
    }
    memcpy(mempcpy(variables->data + variables->used, name, name_size), value, value_size);
    variables->used += name_size + value_size;
}

void variables_import(struct variables *variables, const char *assignment) {
    const char *equals = strchr(assignment, '=');

    if (!equals)
        return;

    _cleanup_free_ char *name = xstrndup(assignment, (size_t)(equals - assignment));
    if (variable_matters(name) && !variable_is_setting(name))
        variables_set(variables, name, equals + 1);
}

void variables_import_block(struct variables *variables, const struct text *block) {
    for (size_t at = 0; at < block->length; at += strlen(block->data + at) + 1)
        variables_import(variables, block->data + at);
}

void variables_overlay(struct variables *variables, const struct variables *file) {
    FOR_EACH_VARIABLE(name, file)
        if (!variable_is_setting(name))
            variables_set(variables, name, *variable_value(name) ? variable_value(name) : NULL);
}

uint64_t variables_digest(const struct variables *variables) {
    uint64_t digest = 0;

    FOR_EACH_VARIABLE(name, variables)
        if (!variable_is_setting(name))
            digest += digest_string(digest_string(DIGEST_START, name), variable_value(name));
    return digest;
}
