/* Root's configuration: one file, and the files in conf.d beside it.
 *
 * A config keeps every valid line with its origin, section by section. A runner's settings are made
 * by applying its section to a copy of the node's, and a message can name the line that is meant.
 */
#pragma once

#include "common/json.h"
#include "config/settings.h"

#define CONFIGURED_RUNNERS_MAX 128
#define LISTED_DISKS_MAX 32
#define SITES_MAX 32

/* A line of a config file, already known to be valid. */
struct assignment {
    const struct setting *setting;
    char *value;
    char *origin; /* FILE:LINE */
};

struct section {
    char *label;  /* a name, or a disk's path */
    char *origin; /* FILE:LINE of the section's first header */
    struct assignment *assignments;
    size_t n_assignments;
};

/* A file that no job may be able to read. */
struct secret {
    char *path;
    const struct setting *setting;
};

struct config {
    struct settings settings;
    struct section node;
    struct section *runners, *disks, *sites;
    size_t n_runners, n_disks, n_sites;
    char **notices; /* about lines and files that are valid but have no effect */
    size_t n_notices;
    struct secret *secrets;
    size_t n_secrets;
};

/* A NULL path means the default file, which may be missing.
 * On failure, *ret_error names the file, the line and the cause. */
int config_load(const char *path, struct config **ret, char **ret_error);
void config_free(struct config *config);
DEFINE_CLEANUP(struct config *, config_free)

/* Writes a config as JSON, and reads it back. Without `whole`, the JSON holds only what any user
 * may know: no secret, and none of the operator's commands. */
json_t *config_save(const struct config *config, bool whole);
int config_restore(const json_t *json, struct config **ret, char **ret_error);

/* Returns the folder of drop-in files for a config file. A NULL path means the default file. */
char *config_drop_in_folder(const char *path);

void section_apply(const struct section *section, struct settings *settings);
/* Returns the assignment that is in force in this section, or NULL. */
const struct assignment *section_find(const struct section *section, const struct setting *setting);

/* Returns the runner's folder, or the name of its container. */
static inline const char *runner_settings_home(const struct settings *settings) {
    return *settings->runner.container ? settings->runner.container : settings->runner.directory;
}

/* Runner names stand in container labels, URLs and unit files, so they are kept plain. */
bool runner_name_is_valid(const char *name);
void runner_name_make_valid(char *name);
