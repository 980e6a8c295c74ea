#include "server/supervisor/options.h"

#include <ctype.h>
#include <getopt.h>
#include <math.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <syslog.h>

struct options options = {.connections = 1024,
                          .queues = 2048,
                          .buffers = 8192,
                          .jobs = 16384,
                          .compiles = 2,
                          .start_ms = 120000,
                          .hang_ms = 10000,
                          .drain_ms = 10000,
                          .log_level = LOG_INFO};

static const char help[] =
    "Usage: jmd [OPTION...]                 serve until stopped\n"
    "       jmd [OPTION...] -- COMMAND...   serve COMMAND alone, and return its status\n"
    "\n"
    "  --socket PATH             default: $JM_SOCKET, $XDG_RUNTIME_DIR/jm/jm.sock or /run/jm/jm.sock\n"
    "  --group NAME              admit this group as well as the socket's owner\n"
    "  --devices LIST            only these kinds (cpu, cuda, ze), names (cuda:1) or UUIDs\n"
    "  --threads N               for the CPU (default: all that this process may use)\n"
    "  --start-timeout SECONDS   give up on a device that takes this long to start (120)\n"
    "  --hang-timeout SECONDS    restart a worker that is stuck for this long (10)\n"
    "  --drain-timeout SECONDS   how long accepted jobs may run after SIGTERM (10)\n"
    "  --release-idle SECONDS    let go of a GPU that has had no client for this long (never)\n"
    "  --exit-idle SECONDS       stop when there has been no client for this long (never)\n"
    "  --on-demand               open a GPU only when a client wants it (implied by COMMAND)\n"
    "  --worker-dir DIR          where the workers are (../lib/jm, from this program)\n"
    "  --help, --version\n"
    "\n"
    "Limits for each user; all but the first apply on each device. A SIZE may end in K, M, G or T.\n"
    "  --max-connections N       (1024)\n"
    "  --max-queues N            (2048)\n"
    "  --max-buffers N           (8192)\n"
    "  --max-jobs N              jobs in flight (16384)\n"
    "  --max-compiles N          compiles at once (2)\n"
    "  --max-device-memory SIZE  (the device's memory; 3/4 of it if the socket admits a group)\n"
    "  --max-host-memory SIZE    (what is left of the budget below)\n"
    "All users' host buffers and the CPU's device buffers share 70% of the machine's or the cgroup's\n"
    "memory. If the socket admits a group, one user gets 3/4 of that unless a flag says more.\n"
    "\n"
    "Examples:\n"
    "  jmd -- jmctl submit gemm --random 512x512:512x512 --check\n"
    "  jmd --devices cuda --max-device-memory 16G --release-idle 300\n";

__attribute__((format(printf, 1, 2))) static _Noreturn void refuse(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("jmd: ", stderr);
    vfprintf(stderr, format, arguments);
    fputs("\nSee jmd --help.\n", stderr);
    va_end(arguments);
    exit(EXIT_USAGE);
}

static void parse_text(const char *flag, const char *text, void *value) {
    if (!*text)
        refuse("--%s needs a value", flag);
    *(const char **)value = text;
}

static void parse_list(const char *flag, const char *text, void *value) {
    parse_text(flag, text, value);
    if (text[0] == ',' || text[strlen(text) - 1] == ',' || strstr(text, ",,") || strchr(text, ' '))
        refuse("--%s takes items with one comma and no space between them, not '%s'", flag, text);
}

static void parse_count(const char *flag, const char *text, void *value) {
    char *end;
    uint64_t count = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || count < 1 || count > INT32_MAX)
        refuse("--%s takes a whole number from 1 to %d, not '%s'", flag, INT32_MAX, text);
    *(uint64_t *)value = count;
}

static void parse_size(const char *flag, const char *text, void *value) {
    static const char units[] = "KMGT";
    char *end;
    double bytes = strtod(text, &end);
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    if (unit) {
        bytes = ldexp(bytes, 10 * (int)(unit - units + 1));
        end += strcmp(end + 1, "iB") ? 1 : 3;
    }
    if (*end || !(bytes >= 1 && bytes < 0x1p63))
        refuse("--%s takes a size above zero, such as 4096, 512M or 1.5G, not '%s'", flag, text);
    *(uint64_t *)value = (uint64_t)bytes;
}

static void parse_seconds(const char *flag, const char *text, void *value) {
    char *end;
    double seconds = strtod(text, &end);
    if (*end || !(seconds >= 0.01 && seconds <= 1e6))
        refuse("--%s takes seconds, from 0.01 to 1000000, not '%s'", flag, text);
    *(uint64_t *)value = (uint64_t)llround(seconds * 1000);
}

static void turn_on(const char *flag, const char *text, void *value) {
    (void)flag, (void)text;
    *(bool *)value = true;
}

static const struct flag {
    const char *name;
    void (*parse)(const char *flag, const char *text, void *value); /* NULL: print `value` and exit */
    void *value;
} flags[] = {
    {"socket", parse_text, &options.socket},
    {"group", parse_text, &options.group},
    {"devices", parse_list, &options.devices},
    {"threads", parse_count, &options.threads},
    {"start-timeout", parse_seconds, &options.start_ms},
    {"hang-timeout", parse_seconds, &options.hang_ms},
    {"drain-timeout", parse_seconds, &options.drain_ms},
    {"release-idle", parse_seconds, &options.release_ms},
    {"exit-idle", parse_seconds, &options.exit_ms},
    {"on-demand", turn_on, &options.on_demand},
    {"worker-dir", parse_text, &options.worker_folder},
    {"max-connections", parse_count, &options.connections},
    {"max-queues", parse_count, &options.queues},
    {"max-buffers", parse_count, &options.buffers},
    {"max-jobs", parse_count, &options.jobs},
    {"max-compiles", parse_count, &options.compiles},
    {"max-device-memory", parse_size, &options.device_memory},
    {"max-host-memory", parse_size, &options.host_memory},
    {"help", NULL, (void *)help},
    {"version", NULL, "jmd " JM_RELEASE "\n"},
};

enum { FLAG_COUNT = sizeof flags / sizeof *flags, FIRST_FLAG = 256 };

void options_parse(int count, char **arguments) {
    struct option table[FLAG_COUNT + 1] = {0};
    for (int i = 0; i < FLAG_COUNT; i++)
        table[i] =
            (struct option){flags[i].name, flags[i].parse && flags[i].parse != turn_on, NULL, FIRST_FLAG + i};

    int found, next = 1;
    for (; (found = getopt_long(count, arguments, "+:", table, NULL)) != -1; next = optind) {
        if (found < FIRST_FLAG)
            refuse(found == ':' ? "%s needs a value" : "unknown option %s", arguments[next]);
        const struct flag *flag = &flags[found - FIRST_FLAG];
        if (!flag->parse)
            exit(fputs(flag->value, stdout) < 0);
        flag->parse(flag->name, optarg, flag->value);
    }
    if (next == count)
        return;
    if (strcmp(arguments[next], "--") != 0)
        refuse("unexpected '%s'; a command goes after --", arguments[next]);
    if (next + 1 == count)
        refuse("no command follows --");
    if (options.exit_ms)
        refuse("--exit-idle does not go with a command, whose end stops the daemon");
    options.command = arguments + next + 1;
    options.on_demand = true;
    options.log_level = LOG_WARNING;
}
