/* rocm.install: the ROCm that is installed on the host, and the driver's version. */
#include "checks/check.h"
#include "checks/ledger.h"
#include "common/version.h"

/* A change of driver is shown for long enough that someone sees it on the next working day. */
#define DRIVER_NEWS_USEC (3 * USEC_PER_DAY)

static struct finding *report_wrong_version(const struct subject *subject, const char *range,
                                            struct findings *findings) {
    const struct rocm_facts *rocm = facts_rocm(subject);
    const char *path = subject->settings->rocm.path;

    if (!*range || (*rocm->version && version_in_range(rocm->version, range) > 0))
        return NULL;
    if (rocm->present && !*rocm->version)
        return findings_add(findings, STATUS_UNKNOWN, path,
                            "its version cannot be told, and [rocm] version is %s", range);
    return finding_advise(findings_add(findings, STATUS_FAIL, path,
                                       "the host has %s%s, but [rocm] version is %s",
                                       rocm->present ? "ROCm " : "no ROCm", rocm->version, range),
                          "Install that release, or correct the setting.");
}

/* ROCm 5.2 moved each header into a folder of its own, and 6.0 dropped the wrappers at the old
 * places. An install with no headers at all is only the runtime. */
static bool report_headers(const struct subject *subject, struct findings *findings) {
    const struct rocm_facts *rocm = facts_rocm(subject);
    const struct rocm_component *stale = NULL;

    if (!*rocm->version || version_in_range(rocm->version, ">=5.2") <= 0)
        return false;
    FOR_EACH(component, rocm->components, ROCM_COMPONENTS)
        if (*component->old_place &&
            (!component->has_header || (!stale && version_in_range(rocm->version, ">=6") > 0)))
            stale = component;
    if (!stale)
        return false;

    /* Jobs in containers never see the host's ROCm, so this fails only if the operator has set
     * [rocm] version. */
    bool breaks_jobs = !stale->has_header && *subject->settings->rocm.version;
    finding_advise(findings_add(findings, breaks_jobs ? STATUS_FAIL : STATUS_WARN,
                                subject->settings->rocm.path,
                                "ROCm %s is half upgraded: %s is at its old place, %s, %s %s",
                                rocm->version, stale->name, stale->old_place,
                                stale->has_header ? "as well as at" : "and not at", stale->header),
                   "Extension builds will fail as if their code were wrong. Remove the old "
                   "packages, and install %s again.",
                   stale->name);
    return true;
}

static bool report_damage(const struct subject *subject, struct findings *findings) {
    const struct rocm_facts *rocm = facts_rocm(subject);
    const char *path = subject->settings->rocm.path;
    bool is_there = *rocm->version || rocm->has_runtime;
    bool has_gone = !is_there && ledger_best(subject, "installed", false);
    enum status status = *subject->settings->rocm.version ? STATUS_FAIL : STATUS_WARN;

    ledger_best(subject, "installed", is_there);
    if (*rocm->broken_link)
        finding_advise(findings_add(findings, status, path,
                                    "ROCm is broken: the link %s leads nowhere", rocm->broken_link),
                       "Install the release again, or remove what is left of it.");
    else if (rocm->is_unlinked)
        finding_advise(findings_add(findings, STATUS_WARN, path,
                                    "it is missing, but ROCm %s is at %s", rocm->version,
                                    rocm->prefix),
                       "Link it there, or set [rocm] path if jobs name that folder.");
    else if (rocm->has_runtime && !*rocm->version)
        finding_advise(findings_add(findings, STATUS_WARN, path,
                                    "it has ROCm's libraries, but their version cannot be told"),
                       "Install the release again, with its package rocm-core.");
    else if (rocm->is_hollow)
        finding_advise(
            findings_add(findings, status, path, "ROCm is broken: %s has no runtime", rocm->prefix),
            "Install the release again, or remove what is left of it.");
    else if (has_gone)
        finding_advise(
            findings_add(findings, status, path, "the ROCm that was here has gone"),
            "Install it again. If it was meant to go, run `runner-health clear rocm.install`.");
    else
        return false;
    return true;
}

static void judge_driver(const struct subject *subject, struct findings *findings) {
    const char *version = driver_version(facts_pci(subject)),
               *range = subject->settings->rocm.driver;

    if (!version)
        return;

    const char *earlier = ledger_replaced(subject, "driver", version, DRIVER_NEWS_USEC);
    const char *kind = *facts_pci(subject)->module_version ? "DKMS" : "the kernel's own";
    if (*range && version_in_range(version, range) <= 0)
        finding_advise(findings_add(findings, STATUS_FAIL, "amdgpu",
                                    "the driver is %s (%s), but [rocm] driver is %s", version, kind,
                                    range),
                       "After a kernel update, see `dkms status`.");
    else if (earlier)
        finding_advise(findings_add(findings, STATUS_WARN, "amdgpu",
                                    "the driver has changed from %s to %s (%s)", earlier, version,
                                    kind),
                       "If that was not meant, see `dkms status`. `runner-health clear "
                       "rocm.install` acknowledges it.");
    else
        findings_add(findings, STATUS_OK, "amdgpu", "the driver is %s (%s)", version, kind);
}

static void judge(const struct subject *subject, struct findings *findings) {
    const struct rocm_facts *rocm = facts_rocm(subject);
    const struct settings *settings = subject->settings;

    /* A broken link explains more than the missing version that comes of it. */
    if (!(*rocm->broken_link && report_damage(subject, findings)) &&
        !report_wrong_version(subject, settings->rocm.version, findings) &&
        !report_damage(subject, findings) && !report_headers(subject, findings)) {
        if (*rocm->version)
            findings_add(findings, STATUS_OK, settings->rocm.path, "ROCm %s", rocm->version);
        else
            findings_add(findings, STATUS_SKIP, settings->rocm.path,
                         rocm->present
                             ? "it holds no ROCm release"
                             : "the host has no ROCm, which is normal when jobs run in containers");
    }
    FOR_EACH(runner, subject->world->runners, subject->world->n_runners) {
        const char *range = (*runner)->settings.rocm.version;
        struct finding *own = streq(range, settings->rocm.version)
                                  ? NULL
                                  : report_wrong_version(subject, range, findings);

        if (own)
            own->runner = *runner;
    }
    judge_driver(subject, findings);
}

const struct check check_rocm_install = {
    .manual =
        {
            .summary = "The host's ROCm, if it has one, is complete and of the expected release. "
                       "The driver has not changed unnoticed.",
            .reads = "The release, from `.info/version` in `[rocm] path`, or in its `core` or "
                     "newest `core-VERSION` folder, or else from the folder's name. Also the links "
                     "to the runtime's libraries, the places of the headers of hip, hipblas and "
                     "rocblas, and the driver's version.",
            .limits =
                "Fails outside `[rocm] version` or `[rocm] driver`. Warns of a broken link, of an "
                "install that has gone, and of headers left where releases before 6.0 had them. "
                "With `[rocm] version` set, those fail if they would break jobs. Warns for three "
                "days after the driver's version changes. A host without ROCm is normal.",
            .clears = "By itself, once the install is right. `clear` acknowledges a new driver.",
            .action = "Remove the old release's packages, and install the new one whole.",
        },
    .per = PER_NODE,
    .needs = PROBE_BIT(rocm),
    .judge = judge,
};
