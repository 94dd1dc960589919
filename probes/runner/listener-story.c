#include "probes/runner/listener-story.h"

#include "common/text.h"

#define JOB_ID_LENGTH 36

enum sign {
    SIGN_NONE,
    SIGN_CONNECTING,
    SIGN_SESSION_FAILED,
    SIGN_SESSION_CONFLICT,
    SIGN_SESSION_OPEN,
    SIGN_RECONNECTING,
    SIGN_CREDENTIALS,
    SIGN_CREDENTIALS_LOADED,
    SIGN_OFFER,
    SIGN_NO_JOB,
    SIGN_JOB_ACQUIRED,
    SIGN_JOB_WITH_WORKER,
    SIGN_JOB_OVER,
};

/* The wording of each sign. The first row whose text a line contains gives that line's sign. */
static const struct {
    const char *text;
    enum sign sign;
} signs[] = {
    {"Listener] Loading Credentials", SIGN_CONNECTING},
    {"Listener] Attempt to create session", SIGN_CONNECTING},
    {"Listener] Catch exception during create session", SIGN_SESSION_FAILED},
    {"Listener] The session for this runner already exists", SIGN_SESSION_CONFLICT},
    {"Listener] Session created", SIGN_SESSION_OPEN},
    {"Listener] Reload credentials", SIGN_RECONNECTING},
    {"CredentialManager] Creating credential type", SIGN_CREDENTIALS_LOADED},
    {"CredentialManager] ", SIGN_CREDENTIALS},
    {"Listener] Acknowledging runner request", SIGN_OFFER},
    /* The older flow logs each message, and only then what kind it is. */
    {"Listener] Message '", SIGN_OFFER},
    {"Runner] Received job message", SIGN_OFFER},
    {"Runner] Refresh message received", SIGN_NO_JOB},
    {"Runner] Received ", SIGN_NO_JOB},
    {"JobDispatcher] Job cancellation request", SIGN_NO_JOB},
    {"Runner] Skip message deletion", SIGN_NO_JOB},
    {"Runner] Skipping message Job", SIGN_NO_JOB},
    {"Runner] Caught exception from acquiring job message", SIGN_NO_JOB},
    {"JobDispatcher] Send job request message to worker", SIGN_JOB_WITH_WORKER},
    {"JobDispatcher] finish job request", SIGN_JOB_OVER},
    {"JobDispatcher] Stop renew job request", SIGN_JOB_OVER},
    {"JobDispatcher] Unable to renew job request", SIGN_JOB_OVER},
    {" for plan ", SIGN_JOB_ACQUIRED},
};

struct reader {
    struct listener_story story;
    bool is_older_flow; /* the flow that loads credentials for each poll */
    bool has_seen_sign;
    bool is_connecting, is_reconnecting;
    bool is_acquiring, is_acknowledged, awaits_worker;
    char job_id[JOB_ID_LENGTH + 1];
    uint64_t line_wall_usec;
};

static enum sign find_sign(const char *line) {
    FOR_EACH(row, signs, ELEMENTSOF(signs))
        if (strstr(line, row->text))
            return row->sign;
    return SIGN_NONE;
}

/* A line begins like "[2025-06-01 12:00:00Z INFO Source] ". */
static uint64_t date_of(const char *line) {
    struct tm date = {0};

    return strptime(line, "[%F %TZ", &date) ? (uint64_t)MAX(timegm(&date), 0) * USEC_PER_SEC : 0;
}

static void begin_offer(struct reader *reader) {
    reader->is_acquiring = true;
    reader->story.offer_wall_usec = reader->line_wall_usec;
}

static void take_sign(struct reader *reader, enum sign sign, const char *line) {
    struct listener_story *story = &reader->story;

    switch (sign) {
    case SIGN_NONE:
        return;
    case SIGN_CONNECTING:
        reader->is_connecting = true;
        break;
    case SIGN_SESSION_FAILED:
    case SIGN_SESSION_CONFLICT:
        story->lacks_session = reader->is_connecting = true;
        story->has_conflict = sign == SIGN_SESSION_CONFLICT;
        break;
    case SIGN_SESSION_OPEN:
        story->lacks_session = story->has_conflict = false;
        reader->is_connecting = reader->is_acquiring = false;
        break;
    case SIGN_RECONNECTING:
        reader->is_reconnecting = true;
        break;
    /* An offer that needs no acknowledgement shows only in the credentials that it loads. */
    case SIGN_CREDENTIALS:
    case SIGN_CREDENTIALS_LOADED:
        if (!reader->is_older_flow && !reader->is_connecting && !reader->is_reconnecting)
            begin_offer(reader);
        reader->is_reconnecting &= sign != SIGN_CREDENTIALS_LOADED;
        break;
    case SIGN_OFFER:
        begin_offer(reader);
        reader->is_acknowledged = strstr(line, "Acknowledging");
        break;
    case SIGN_NO_JOB:
        reader->is_acquiring = false;
        break;
    case SIGN_JOB_ACQUIRED:
        begin_offer(reader);
        reader->is_acquiring = false;
        reader->awaits_worker = story->has_job = true;
        COPY_STRING(reader->job_id, after_prefix(strstr(line, " job ") ?: "", " job ") ?: "");
        break;
    /* The last job's end may be logged after the next one's start. */
    case SIGN_JOB_WITH_WORKER:
    case SIGN_JOB_OVER:
        if (strstr(line, reader->job_id)) {
            reader->awaits_worker = false;
            story->has_job = sign == SIGN_JOB_WITH_WORKER;
        }
        break;
    }
    reader->has_seen_sign = true;
}

/* Follows the listener's contact with the service. That only ever warns, so it is kept apart from
 * the signs that decide whether the listener may be stopped. */
static void follow_contact(struct reader *reader, enum sign sign, const char *line) {
    struct listener_story *story = &reader->story;
    const char *said = strstr(line, "Terminal] WRITE LINE: ");

    /* Such a line may go on with the name of a job. */
    if (said) {
        if (ends_with(said, "Z: Runner reconnected."))
            story->lost_service_wall_usec = 0;
    } else if (strstr(line, "is deprecated and cannot receive messages")) {
        story->is_too_old = true;
    } else if (strstr(line, "Listener] Catch exception during get next message") ||
               strstr(line, ": Runner connect error: ") ||
               (story->lost_service_wall_usec && strstr(line, "BrokerServer] Back off "))) {
        story->lost_service_wall_usec = story->failed_call_wall_usec = reader->line_wall_usec;
        reader->is_acknowledged = false;
    } else if (strstr(line, "JobDispatcher] Catch exception during renew runner job")) {
        story->failed_call_wall_usec = reader->line_wall_usec;
    } else if (sign == SIGN_SESSION_OPEN || sign == SIGN_OFFER || sign == SIGN_JOB_ACQUIRED) {
        story->lost_service_wall_usec = 0;
        story->is_too_old = false;
    }
}

static void take_line(struct reader *reader, const char *line) {
    uint64_t wall_usec = date_of(line);

    if (reader->line_wall_usec &&
        usec_between(reader->line_wall_usec, wall_usec) > OFFER_SILENCE_USEC)
        reader->is_acquiring = reader->awaits_worker = false;
    reader->line_wall_usec = wall_usec;

    enum sign sign = find_sign(line);
    take_sign(reader, sign, line);
    follow_contact(reader, sign, line);
    reader->is_acknowledged &= reader->is_acquiring;
}

static bool may_belong_to_acquire(const char *line) {
    return strstr(line, "RSAFileKeyManager] ") || strstr(line, "GitHubActionsService] ") ||
           strstr(line, "RunServer] ");
}

struct listener_story listener_story_parse(char *log) {
    struct reader reader = {.is_older_flow = strstr(log, " MessageListener] ")};
    struct listener_story *story = &reader.story;
    const char *last = "";

    for (const char *line; (line = strsep(&log, "\n"));)
        if (*line == '[') {
            take_line(&reader, line);
            last = line;
        }

    /* The first sign may lie in the log's previous file. */
    story->has_offer = reader.is_acquiring || reader.awaits_worker ||
                       (!reader.has_seen_sign && may_belong_to_acquire(last));
    story->is_offer_certain = reader.is_acknowledged || reader.awaits_worker;
    story->is_polling = strstr(last, "Set runner/worker IPC timeout") ||
                        strstr(last, "Continue to get messages with new status");
    story->watches_worker = strstr(last, "Entering StartMonitor");
    return *story;
}
