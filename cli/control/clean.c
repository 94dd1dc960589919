/* runner-health clean: has the daemon clear away what jobs left before it could act, and prints
 * what the daemon did. */
#include <inttypes.h>
#include <stdio.h>

#include "cli/cli.h"
#include "common/clock.h"

/* The daemon gives a handback an hour, and the command waits a little longer. */
#define TIMEOUT_USEC (61 * USEC_PER_MINUTE)

struct handed_path {
    char *path;
    uint64_t uid;
    char *left; /* why it was not given back; empty if it was */
};

struct handed_workspace {
    char *name, *error;
    uint64_t n_given, n_left;
    struct handed_path *listed; /* the first few of `n_paths` */
    size_t n_listed;
    uint64_t n_paths;
};

struct cleaning {
    enum mode mode;
    struct listed_leftover *leftovers;
    struct handed_workspace *workspaces;
    size_t n_leftovers, n_workspaces;
};

static const struct field path_fields[] = {
    FIELD(struct handed_path, "path", path),
    FIELD(struct handed_path, "uid", uid),
    FIELD(struct handed_path, "left", left),
    {0},
};

static const struct field workspace_fields[] = {
    FIELD(struct handed_workspace, "name", name),
    FIELD(struct handed_workspace, "given", n_given),
    FIELD(struct handed_workspace, "left", n_left),
    FIELD_LIST(struct handed_workspace, "paths", listed, n_listed, path_fields),
    FIELD(struct handed_workspace, "n_paths", n_paths),
    FIELD(struct handed_workspace, "error", error),
    {0},
};

static const struct field cleaning_fields[] = {
    FIELD_ENUM(struct cleaning, "mode", mode, mode_names),
    FIELD_LIST(struct cleaning, "leftovers", leftovers, n_leftovers, listed_leftover_fields),
    FIELD_LIST(struct cleaning, "runners", workspaces, n_workspaces, workspace_fields),
    {0},
};

static void print_workspace(const struct handed_workspace *workspace, bool dry_run) {
    const char *given = dry_run ? "would give back" : "gave back";

    FOR_EACH(entry, workspace->listed, workspace->n_listed)
        printf("%s %s of uid %" PRIu64 "%s%s\n", *entry->left ? "left" : given, entry->path,
               entry->uid, *entry->left ? ": " : "", entry->left);
    if (workspace->n_paths > workspace->n_listed)
        printf("and %" PRIu64 " more\n", workspace->n_paths - workspace->n_listed);
    printf("%s: %s %" PRIu64 " files and folders in all, and left %" PRIu64 ".\n", workspace->name,
           given, workspace->n_given, workspace->n_left);
}

int command_clean(const struct arguments *arguments) {
    _cleanup_json_ json_t *reply = NULL,
                          *body = json_pack("{so sb}", "runner", json_text(arguments->operand),
                                            "dry_run", arguments->dry_run);
    struct arguments patient = *arguments;
    struct cleaning cleaning = {0};

    patient.answer_timeout_usec = TIMEOUT_USEC;
    int status = call_daemon(&patient, "/v1/clean", body, &reply);
    if (status != 0)
        return status;
    reply_read(cleaning_fields, &cleaning, reply);

    if (arguments->json)
        print_json(reply);
    else
        FOR_EACH(leftover, cleaning.leftovers, cleaning.n_leftovers)
            printf("%s: %s %s\n", leftover->runner,
                   arguments->dry_run ? "would clear away" : "clearing away", leftover->what);
    FOR_EACH(workspace, cleaning.workspaces, cleaning.n_workspaces) {
        if (!arguments->json)
            print_workspace(workspace, arguments->dry_run);
        if (*workspace->error)
            status = complain(EXIT_UNHEALTHY, "the workspace of %s is not wholly handed back: %s",
                              workspace->name, workspace->error);
    }
    if (!arguments->json && cleaning.mode == MODE_OBSERVE)
        puts("In observe mode no process or container is touched. For those, run `runner-health "
             "mode warn` first.");
    fields_release(cleaning_fields, &cleaning);
    return status;
}
