/* Calls the Kubernetes API server, for the daemon's children and for `fleet`. Each call stands
 * alone and reads the token afresh, so there is no connection to keep. */
#pragma once

#include "clients/api.h"
#include "config/settings.h"

/* What the daemon writes on its Node, and `fleet` reads. */
#define NODE_CONDITION "RunnerHealthProblem"
#define NODE_TAINT "runner-health/unhealthy"
#define REASON_BRAKED "Braked"
#define ANNOTATION_PREFIX "runner-health/"
#define NODE_ANNOTATION ANNOTATION_PREFIX "runners-out"
#define GPUS_ANNOTATION ANNOTATION_PREFIX "gpus"
#define RELEASE_ANNOTATION ANNOTATION_PREFIX "release"
/* An operator writes this one. */
#define REQUEST_ANNOTATION ANNOTATION_PREFIX "request"

#define LEASES "/apis/coordination.k8s.io/v1/namespaces/%s/leases"
#define LEASE_PREFIX "runner-health-recovery-"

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

/* Waits for an object to be as someone wants it. */
struct watch {
    bool (*is_wanted)(const json_t *object, void *userdata);
    void *userdata;
    json_t *found;  /* the caller frees it */
    json_t *status; /* what came in place of an event */
};

/* Returns once the Node is wanted, which it may be already. After some minutes it returns 0 with
 * nothing found. What is found may be out of date. */
int kubernetes_watch_node(const struct kubernetes *api, const char *name, struct watch *watch);
/* Takes the complete events off the front of a watch's body. Returns true once the watch is over.
 */
bool watch_take_events(struct watch *watch, struct text *body);

/* NULL if the Node has no such annotation. */
const char *node_annotation(const json_t *node, const char *key);
bool node_is_tainted(const json_t *node);
/* Returns what node_update() needs to take all our annotations off. */
json_t *node_annotations_to_erase(const json_t *node);
/* Sets our taint and these annotations, where null removes one. Makes no call if the Node has them
 * already, and returns -EAGAIN if someone has changed it since it was read. */
int node_update(const struct kubernetes *api, const json_t *node, json_t *annotations,
                bool is_tainted);
/* Reads a Node into *ret and calls `change`, and does both again while that returns -EAGAIN. */
int node_change(const struct kubernetes *api, const char *name,
                int (*change)(const json_t *node, void *userdata), void *userdata, json_t **ret);
/* Takes over `condition`. NULL removes our condition. */
int node_set_condition(const struct kubernetes *api, const json_t *node, json_t *condition);

/* A member by its path, such as "metadata.uid"; NULL or "" if it is missing. */
json_t *object_get(const json_t *object, const char *path);
const char *object_string(const json_t *object, const char *path);
