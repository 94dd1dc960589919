#include "daemon/triggers/triggers.h"

#include "daemon/triggers/engines.h"
#include "daemon/triggers/files.h"
#include "daemon/triggers/kernel.h"
#include "daemon/triggers/units.h"

struct triggers {
    struct trigger devices, mounts;
    struct file_triggers files;
    struct engine_triggers engines;
    struct unit_triggers units;
};

struct triggers *triggers_new(struct node *node) {
    struct triggers *triggers = xcalloc(1, sizeof(*triggers));

    device_trigger_init(&triggers->devices, node);
    mount_trigger_init(&triggers->mounts, node);
    file_triggers_init(&triggers->files, node);
    triggers->engines.node = node;
    unit_triggers_init(&triggers->units, node);
    return triggers;
}

void triggers_update(struct triggers *triggers) {
    file_triggers_update(&triggers->files);
    engine_triggers_update(&triggers->engines);
    unit_triggers_update(&triggers->units);
}

void triggers_free(struct triggers *triggers) {
    if (!triggers)
        return;
    trigger_done(&triggers->devices);
    trigger_done(&triggers->mounts);
    file_triggers_done(&triggers->files);
    engine_triggers_done(&triggers->engines);
    unit_triggers_done(&triggers->units);
    free(triggers);
}
