/* The command line of runner-healthd. */
#include <getopt.h>
#include <stdio.h>

#include "common/file.h"
#include "common/log.h"
#include "common/product.h"
#include "daemon/daemon.h"

static const char usage[] =
    "Usage: runner-healthd [OPTION]...\n"
    "Watch this node's GPUs, disks and Docker for its GitHub Actions runners.\n"
    "Runs in the foreground. SIGHUP reloads the configuration.\n"
    "\n"
    "  --config FILE    default: " DEFAULT_CONFIG_PATH "\n"
    "  --socket PATH    default: $" SOCKET_VARIABLE ", or " DEFAULT_SOCKET_PATH "\n"
    "  --state-dir DIR  write only there, and beside the socket; default: " DEFAULT_STATE_DIR "\n"
    "  --sysroot DIR    read /sys, /dev and /opt below DIR\n"
    "  --take-over      replace a daemon that has this option too, as in a rollout\n"
    "  --thaw           let a listener go on that a crash left paused, and exit\n"
    "  --help           show this text\n"
    "  --version        show the version\n";

int main(int argc, char **argv) {
    static const struct option known[] = {
        {"config", required_argument, NULL, 'c'},
        {"socket", required_argument, NULL, 's'},
        {"state-dir", required_argument, NULL, 'd'},
        {"sysroot", required_argument, NULL, 'r'},
        {"take-over", no_argument, NULL, 'o'},
        {"thaw", no_argument, NULL, 't'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'v'},
        {0},
    };
    struct daemon_options options = {.argv = argv};
    struct stat status;
    bool thaw = false;

    for (int option; (option = getopt_long(argc, argv, "h", known, NULL)) >= 0;)
        switch (option) {
        case 'c':
            options.config_path = optarg;
            break;
        case 's':
            options.socket_path = optarg;
            break;
        case 'd':
            options.state_dir = optarg;
            break;
        case 'r':
            options.sysroot = optarg;
            break;
        case 'o':
            options.takes_over = true;
            break;
        case 't':
            thaw = true;
            break;
        case 'h':
            fputs(usage, stdout);
            return EXIT_HEALTHY;
        case 'v':
            puts("runner-healthd " PRODUCT_VERSION);
            return EXIT_HEALTHY;
        default:
            log_error("see `runner-healthd --help`");
            return EXIT_USAGE;
        }

    if (optind < argc) {
        log_error("unexpected argument \"%s\"; see `runner-healthd --help`", argv[optind]);
        return EXIT_USAGE;
    }
    if (options.sysroot && (stat(options.sysroot, &status) < 0 || !S_ISDIR(status.st_mode))) {
        log_error("--sysroot %s is not a folder", options.sysroot);
        return EXIT_USAGE;
    }
    options.socket_path = socket_path_or_default(options.socket_path);
    return thaw ? daemon_thaw(&options) : daemon_run(&options);
}
