/* Reads the `docker` command's configuration as that command does. The engine comes from
 * DOCKER_HOST, else from a context, else it is the default socket. The probe here checks
 * config.json, because the command only warns when that is broken, and then forgets its logins. */

#include "common/crypto.h"
#include "probes/docker/client.h"
#include "probes/probe.h"
#include "probes/sysfs.h"

static const char *variable(const struct subject *subject, const char *name) {
    const char *value = variables_get(&subject->runner->variables, name);

    return is_empty(value) ? NULL : value;
}

char *docker_config_folder(const struct subject *subject) {
    const struct account_facts *account = facts_account(subject);
    const char *folder = variable(subject, "DOCKER_CONFIG"), *home = variable(subject, "HOME");

    if (folder)
        return xstrdup(folder);
    if (!home)
        home = account ? account->home : "";
    return xasprintf("%s/.docker", home);
}

int docker_config_read(const char *folder, json_t **ret, char *detail, size_t detail_size) {
    _cleanup_free_ char *path = xasprintf("%s/config.json", folder);
    _cleanup_text_ struct text content = {0};
    json_error_t error;

    probe_note("%s", path);
    int r = file_read(path, 4 * MIB, &content, NULL);
    if (r < 0)
        return r;

    /* The client accepts an empty file, and ignores whatever follows the object. */
    const char *start = *trim(content.data) ? content.data : "{}";
    _cleanup_json_ json_t *config = json_loads(
        start, JSON_DISABLE_EOF_CHECK | JSON_DECODE_INT_AS_REAL | JSON_DECODE_ANY | JSON_ALLOW_NUL,
        &error);
    /* jansson's own message quotes the file, which holds passwords. */
    if (after_prefix(start, "\xef\xbb\xbf"))
        copy_string(detail, detail_size, "it starts with a byte order mark");
    else if (!config)
        print_string(detail, detail_size, "it is not valid JSON at line %d", error.line);
    else if (!json_is_object(config) && !json_is_null(config))
        copy_string(detail, detail_size, "it is not a JSON object");
    else {
        *ret = TAKE_PTR(config);
        return 0;
    }
    return -EBADMSG;
}

static bool give_up(struct docker_client *client, unsigned kind, int error) {
    client->outcome.kind = kind;
    client->outcome.error = error;
    return false;
}

static bool use_host(struct docker_client *client, const char *host) {
    const char *socket = after_prefix(host, "unix://"), *address = after_prefix(host, "tcp://");
    bool tls = *client->certificates || client->skip_verification;

    /* The endpoint is shown to users, so a password in the address is left out. */
    const char *at = socket ? NULL : strrchr(host, '@');
    COPY_STRING(client->outcome.endpoint, at ? at + 1 : host);
    if (socket) {
        *client->certificates = '\0';

        return COPY_STRING(client->socket, *socket ? socket : DOCKER_DEFAULT_SOCKET) ||
               give_up(client, DOCKER_BAD_ENDPOINT, -ENAMETOOLONG);
    }
    if (after_prefix(host, "ssh://"))
        return give_up(client, DOCKER_UNSUPPORTED, 0);
    if ((!address && strstr(host, "://")) || strpbrk(host, "\"' \t$") || *host == '/')
        return give_up(client, DOCKER_BAD_ENDPOINT, -EINVAL);

    address = address ? address : host;
    int length = (int)strcspn(address, "/");
    const char *colon = memrchr(address, ':', (size_t)length);
    const char *port = "";
    if (!colon || strchr(colon, ']'))
        port = tls ? ":2376" : ":2375";
    PRINT_STRING(client->base_url, "%s://%s%.*s%s", tls ? "https" : "http",
                 length == 0 || *address == ':' ? "localhost" : "", length, address, port);
    return true;
}

static bool use_context(struct docker_client *client, const char *folder, const char *name) {
    struct hash_text id = sha256_hex(name, strlen(name));
    _cleanup_text_ struct text content = {0};

    PRINT_STRING(client->outcome.endpoint, "context \"%s\"", name);

    _cleanup_free_ char *path = xasprintf("%s/contexts/meta/%s/meta.json", folder, id.string);
    probe_note("%s", path);
    int r = file_read(path, MIB, &content, NULL);
    if (r < 0)
        return give_up(client, DOCKER_BAD_ENDPOINT, r);

    _cleanup_json_ json_t *meta = json_loads(content.data, 0, NULL);
    const json_t *endpoint = json_object_get(json_object_get(meta, "Endpoints"), "docker");
    if (!*json_get_string(endpoint, "Host"))
        return give_up(client, DOCKER_BAD_ENDPOINT, -EBADMSG);

    PRINT_STRING(client->certificates, "%s/contexts/tls/%s/docker", folder, id.string);
    if (access(client->certificates, F_OK) < 0)
        *client->certificates = '\0';
    client->skip_verification = json_get_bool(endpoint, "SkipTLSVerify");
    return use_host(client, json_get_string(endpoint, "Host"));
}

bool docker_find_endpoint(const struct subject *subject, struct docker_client *client) {
    _cleanup_free_ char *folder = docker_config_folder(subject);
    _cleanup_json_ json_t *config = NULL;
    const char *host = variable(subject, "DOCKER_HOST"),
               *context = variable(subject, "DOCKER_CONTEXT");
    char ignored[64];

    if (host) {
        /* The client turns TLS on for any value of these variables, even 0. */
        if (variable(subject, "DOCKER_TLS") || variable(subject, "DOCKER_TLS_VERIFY")) {
            COPY_STRING(client->certificates, variable(subject, "DOCKER_CERT_PATH") ?: folder);
            client->skip_verification = !variable(subject, "DOCKER_TLS_VERIFY");
        }
        return use_host(client, host);
    }
    if (!context && docker_config_read(folder, &config, ignored, sizeof(ignored)) >= 0)
        context = json_get_string(config, "currentContext");
    if (!is_empty(context) && !streq(context, "default"))
        return use_context(client, folder, context);

    use_host(client, "unix://" DOCKER_DEFAULT_SOCKET);
    bool expected =
        subject->runner->docker_seen || subject->settings->docker.required == DOCKER_YES;
    return expected || access(DOCKER_DEFAULT_SOCKET, F_OK) == 0 ||
           give_up(client, DOCKER_UNUSED, 0);
}

/* The client requires base64 of "user:password". */
static bool is_valid_login(const char *encoded) {
    _cleanup_text_ struct text decoded = {0};

    return !*encoded ||
           (base64_decode(encoded, &decoded) >= 0 && memchr(decoded.data, ':', decoded.length));
}

static bool logins_are_valid(const json_t *content, struct docker_config_facts *config) {
    json_t *logins = json_object_get(content, "auths");
    const char *registry;
    const json_t *login;

    if (logins && !json_is_object(logins) && !json_is_null(logins)) {
        COPY_STRING(config->detail, "\"auths\" is not an object");
        return false;
    }
    json_object_foreach(logins, registry, login)
        if (!is_valid_login(json_get_string(login, "auth"))) {
            PRINT_STRING(config->detail, "the login for %.80s is not base64 of user:password",
                         registry);
            return false;
        }
    return true;
}

static int observe(const struct subject *subject, void *facts) {
    _cleanup_free_ char *folder = docker_config_folder(subject);
    _cleanup_json_ json_t *content = NULL;
    struct docker_config_facts *config = facts;
    int r = docker_config_read(folder, &content, config->detail, sizeof(config->detail));

    PRINT_STRING(config->path, "%s/config.json", folder);
    config->error = r;
    if (r == -EBADMSG || (r >= 0 && !logins_are_valid(content, config)))
        config->state = DOCKER_CONFIG_MALFORMED;
    else if (r < 0 && r != -ENOENT)
        config->state = DOCKER_CONFIG_UNREADABLE;
    else if (access(folder, W_OK) < 0 && errno != ENOENT) {
        /* The client saves by renaming a new file into place, so it must write the folder. */
        config->error = negative_errno();
        config->state = DOCKER_CONFIG_UNSAVABLE;
    } else
        config->state = r < 0 ? DOCKER_CONFIG_ABSENT : DOCKER_CONFIG_GOOD;
    return 0;
}

const struct probe probe_docker_config = {
    .name = "docker-config",
    .per = PER_RUNNER,
    .as_runner = true,
    .after = PROBE_BIT(runner_files),
    .observe = observe,
};
