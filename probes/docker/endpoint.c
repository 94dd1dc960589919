/* Which engine the `docker` command would use: DOCKER_HOST, else a context, else the default. */
#include "probes/docker/endpoint.h"

#include "common/crypto.h"
#include "probes/sysfs.h"

static const char *variable(const struct subject *subject, const char *name) {
    const char *value = variables_get(&subject->runner->variables, name);

    return is_empty(value) ? NULL : value;
}

char *docker_config_folder(const struct subject *subject) {
    const struct account_facts *account = facts_account(subject);
    const char *folder = variable(subject, "DOCKER_CONFIG");

    if (folder)
        return xstrdup(folder);
    return xasprintf("%s/.docker", variable(subject, "HOME") ?: account ? account->home : "");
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

    /* An address may hold a password. */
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
    const char *port = colon && !strchr(colon, ']') ? "" : tls ? ":2376" : ":2375";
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
        /* Any value turns these on, even 0. */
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
