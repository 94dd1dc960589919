/* The syntax of our config files, as people save and type them. */
#pragma once

/* A handler returns NULL, or an allocated message that stops the reading. `origin` is FILE:LINE. */
struct ini_handlers {
    char *(*on_section)(void *userdata, const char *kind, const char *label, const char *origin);
    char *(*on_value)(void *userdata, const char *key, const char *value, const char *origin);
    /* For a comment that follows a value and starts with a semicolon. */
    char *(*on_remark)(void *userdata, const char *key, const char *remark, const char *origin);
    void *userdata;
};

int ini_read(const char *path, const struct ini_handlers *handlers, char **ret_error);
