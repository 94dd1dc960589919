/* Calls the Kubernetes API server, for the daemon's children and for `fleet`. Each call stands
 * alone and reads the token afresh, so there is no connection to keep. */
#pragma once

#include "clients/api.h"
#include "config/settings.h"

/* What the daemon writes on its Node, and `fleet` reads. */
#define NODE_CONDITION "RunnerHealthProblem"
#define NODE_TAINT "runner-health/unhealthy"
#define REASON_BRAKED "Braked"
#define NODE_ANNOTATION "runner-health/runners-out"

#define ARC_GROUP "/apis/actions.github.com/v1alpha1"
#define EPHEMERAL_RUNNERS ARC_GROUP "/namespaces/%s/ephemeralrunners"

/* Our condition names a problem, so "True" means that the node is out. */
enum problem_status {
    PROBLEM_FALSE,
    PROBLEM_UNKNOWN,
    PROBLEM_TRUE,
};

extern const char *const problem_status_names[PROBLEM_TRUE + 1];

struct node_condition {
    enum problem_status status;
    char reason[64];
    char since[40]; /* when the status last changed, as a date in UTC that sorts as text */
};

/* Reads our condition from a Node. If it has none, returns false and zeroes *ret. */
bool node_condition_read(const json_t *node, struct node_condition *ret);

struct kubernetes {
    const struct settings *settings;
    struct trouble *trouble;
};

struct kubernetes_call {
    const char *method; /* NULL for GET */
    const char *content_type;
    json_t *body; /* the call frees it */
};

/* Returns -ENOENT for 404, and -EAGAIN for a conflict. `ret` may be NULL. */
int kubernetes_call(const struct kubernetes *api, struct kubernetes_call call, json_t **ret,
                    const char *format, ...) _printf_(4, 5);
/* The items of a list, from every page. `path` ends in a query, to which more can be added. */
int kubernetes_list(const struct kubernetes *api, const char *path, json_t **ret);

/* The items of one kind from each namespace that the settings name. `group` is a path such as
 * "/api/v1", and `kind` ends in a query. */
int kubernetes_list_in_namespaces(const struct kubernetes *api, const char *group, const char *kind,
                                  json_t **ret);

/* A member by its path, such as "metadata.uid"; NULL or "" if it is missing. */
json_t *object_get(const json_t *object, const char *path);
const char *object_string(const json_t *object, const char *path);
