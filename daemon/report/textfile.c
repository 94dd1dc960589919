/* Writes the metrics for node-exporter's textfile collector. */
#include "common/file.h"
#include "daemon/report/metrics.h"
#include "daemon/report/orchestrator.h"

static json_t *plan(struct reports *reports, const json_t *receipt) {
    const struct node *node = reports->node;

    if (!*node->world.settings->metrics.textfile)
        return NULL;
    return json_pack("[ib]", node->standing.verdict, reports->leaving);
}

static int apply(struct delivery *delivery) {
    const char *path = delivery->reports->node->world.settings->metrics.textfile;
    _cleanup_free_ char *text = metrics_format(delivery->reports);

    if (!ends_with(path, ".prom"))
        return trouble_set(&delivery->trouble, -EINVAL,
                           "node-exporter reads only names that end in .prom, not %s", path);
    /* It would go on being served. */
    if (delivery->reports->leaving)
        return unlink(path) < 0 && errno != ENOENT ? negative_errno() : 0;

    int r = file_replace(path, text, strlen(text), 0644);
    return r < 0 ? trouble_set(&delivery->trouble, r, "cannot write %s: %s", path, error_text(r))
                 : 0;
}

static uint64_t refresh_usec(const struct settings *settings) {
    return settings->daemon.interval_usec;
}

const struct orchestrator orchestrator_textfile = {
    .name = "textfile",
    .timeout_usec = 10 * USEC_PER_SEC,
    .last_retry_usec = USEC_PER_MINUTE,
    .plan = plan,
    .refresh_usec = refresh_usec,
    .apply = apply,
};
