#include "tests/fuzz/fuzz.h"

#include <assert.h>

#include "checks/table.h"
#include "common/file.h"
#include "daemon/service/service.h"
#include "node/private.h"
#include "probes/probe.h"
#include "probes/sysfs.h"

const char *fuzz_folder(void) {
    static char folder[PATH_SIZE];

    if (!*folder) {
        PRINT_STRING(folder, "%s/fuzz-XXXXXX", getenv("TMPDIR") ?: "/tmp");
        if (!mkdtemp(folder) || sysfs_set_root(folder) < 0)
            abort();
    }
    return folder;
}

void fuzz_write(const char *name, const void *data, size_t size) {
    _cleanup_free_ char *path = xasprintf("%s/%s", fuzz_folder(), name),
                        *folder = path_dirname(path);
    _cleanup_close_ int fd = make_directories(folder, 0755)
                                 ?: open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);

    if (fd < 0 || file_write_all(fd, data, size) < 0)
        abort();
}

static struct config *load_config(void) {
    static const char text[] = "[runner a]\ndirectory = /nonexistent\nenrolled = yes\n";
    _cleanup_free_ char *path = xasprintf("%s/conf", fuzz_folder()), *error = NULL;
    struct config *config;

    fuzz_write("conf", text, strlen(text));
    if (config_load(path, &config, &error) < 0)
        abort();
    return config;
}

void fuzz_daemon_start(struct daemon *daemon, const json_t *state) {
    *daemon = (struct daemon){{"/dev/null", .state_dir = fuzz_folder(), .sysroot = fuzz_folder()},
                              .boot_id = "fuzz"};
    if (sd_event_new(&daemon->event) < 0 || daemon_assemble(daemon, load_config(), NULL) < 0)
        abort();
    daemon_load(daemon, state);
    daemon->parts.node->is_ready = true;
    services_update(daemon->parts.node, daemon->parts.store);
}

struct subject fuzz_gpu(void) {
    static struct settings settings;
    static struct ledger ledger;
    static struct world world;

    if (!world.settings) {
        settings_init(&settings);
        world.settings = &settings;
        world.ledger = &ledger;
        world.sysroot = fuzz_folder();
        world.gpus[world.n_gpus++] = (struct gpu){FUZZ_GPU, 0x74a1};
    }
    ledger_done(&ledger);
    ledger = (struct ledger){.check = "fuzz"};
    return subject_of_gpu(&world, world.gpus);
}

void *fuzz_probe(enum probe_id probe, const struct subject *subject) {
    void *facts = xcalloc(1, probe_facts_size(probe));

    probe_get(probe)->observe(subject, facts);
    return facts;
}

void fuzz_judge(enum probe_id probe, enum check_id check) {
    _cleanup_(findings_done) struct findings findings = {0};
    struct subject subject = fuzz_gpu();
    _cleanup_free_ void *earlier = xcalloc(1, probe_facts_size(probe)),
                        *facts = fuzz_probe(probe, &subject);

    subject.gpu->samples[probe] = &(struct sample){facts, earlier};
    check_get(check)->judge(&subject, &findings);
    subject.gpu->samples[probe] = NULL;
    assert(findings.count > 0);
}
