/* The few variables of a runner's environment that bear on health. The rest may hold secrets,
 * and is never kept. */
#pragma once

#include "common/text.h"

#define HOOK_STARTED_VARIABLE "ACTIONS_RUNNER_HOOK_JOB_STARTED"
#define HOOK_COMPLETED_VARIABLE "ACTIONS_RUNNER_HOOK_JOB_COMPLETED"
#define CONTAINER_HOOKS_VARIABLE "ACTIONS_RUNNER_CONTAINER_HOOKS"
#define POD_TEMPLATE_VARIABLE "ACTIONS_RUNNER_CONTAINER_HOOK_TEMPLATE"
#define ROCR_VARIABLE "ROCR_VISIBLE_DEVICES"
#define HIP_VARIABLE "HIP_VISIBLE_DEVICES"
#define CUDA_VARIABLE "CUDA_VISIBLE_DEVICES"
#define ORDINAL_VARIABLE "GPU_DEVICE_ORDINAL"

#define VARIABLES_SIZE 8192

/* The struct has no pointers, so that it can be part of a probe's facts. It starts as {0}. */
struct variables {
    size_t used;
    bool overflowed;
    char data[VARIABLES_SIZE]; /* name, NUL, value, NUL, and so on */
};

#define FOR_EACH_VARIABLE(name, variables)                                                       \
    for (const char *(name) = (variables)->data; (name) < (variables)->data + (variables)->used; \
         (name) = variable_next(name))

static inline const char *variable_value(const char *name) {
    return name + strlen(name) + 1;
}

static inline const char *variable_next(const char *name) {
    return variable_value(variable_value(name));
}

bool variable_matters(const char *name);
/* True if the daemon reads the variable and the runner does not, so a change needs no restart. */
bool variable_is_setting(const char *name);

const char *variables_get(const struct variables *variables, const char *name);
/* A NULL value removes the variable. */
void variables_set(struct variables *variables, const char *name, const char *value);
/* Takes a "NAME=value" string, if that variable matters. */
void variables_import(struct variables *variables, const char *assignment);
/* Takes the content of /proc/PID/environ. */
void variables_import_block(struct variables *variables, const struct text *block);
/* Applies a .env, where an empty value removes the variable. */
void variables_overlay(struct variables *variables, const struct variables *file);
/* The digest ignores the variables' sequence, and those that are our settings. */
uint64_t variables_digest(const struct variables *variables);
