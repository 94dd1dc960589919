/* Works out what a repair would do now and what is in its way, and puts that into words. Nothing
 * here changes anything, so `repair --dry-run` and the repair itself cannot disagree. */
#pragma once

#include "common/string-list.h"
#include "daemon/cleanup/remedies/tuning-notes.h"
#include "node/policy/repair-plan.h"

/* What has been tried for the present faults, and is not tried again until they have ended. */
struct tried {
    struct string_list reset_gpus;
    bool reboot;
};

/* Who has asked for a repair, and what it may do. */
struct repair_terms {
    bool is_attended;
    char gpu[PCI_ADDRESS_SIZE]; /* empty for the whole node */
    bool may_reset, may_reboot;
};

extern const char *const repair_action_names[REPAIR_COMMAND + 1];
extern const char obstacle_mode[];

struct repair_plan outlook_plan(struct node *node, const struct repair_terms *terms,
                                const struct tried *tried);
/* Looks for an obstacle that waiting would not remove, so that no runner is taken out in vain. */
const char *outlook_find_obstacle(struct node *node, enum repair_action action);
/* Whether the repair is to set this GPU's level and cap to what they should be. */
bool outlook_covers_tuning(const struct repair_terms *terms, const char *address);
/* Fills `ret` with the settings that may be restored now, and returns their number. */
size_t outlook_find_tunings(struct node *node, const struct repair_terms *terms,
                            struct tuning_change ret[static GPUS_MAX]);
/* Returns the addresses in a mask of GPUs, with spaces between them. */
char *outlook_list_gpus(const struct world *world, uint64_t gpus);

/* Adds the steps that a repair would take. */
void outlook_describe_plan(struct node *node, const struct repair_terms *terms,
                           const struct tried *tried, struct string_list *lines);
/* Adds what is still wrong, and the next step. Returns whether nothing is. */
bool outlook_describe_rest(struct node *node, const struct repair_terms *terms,
                           const struct tried *tried, struct string_list *lines);
