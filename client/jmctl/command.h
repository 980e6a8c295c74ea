/* jmctl's commands, and what they share: options, messages and exit statuses. */
#pragma once

#include <getopt.h>
#include <jansson.h>

#include "jm.h"
#include "proto/failure.h"
#include "proto/quantity.h"
#include "proto/types.h"

enum exit_status { EXIT_DONE, EXIT_FAILED, EXIT_BAD_INPUT, EXIT_NO_DAEMON };

/* Each gets the arguments from its own name on, and returns an exit status. */
int query_command(int argc, char **argv);
int submit_command(int argc, char **argv);
int status_command(int argc, char **argv);
int rescan_command(int argc, char **argv);
int selftest_command(int argc, char **argv);
int run_command(int argc, char **argv);
int start_command(int argc, char **argv);

struct syntax {
    const char *command;
    const char *const *help;      /* paragraphs, ending with NULL */
    const struct option *options; /* --help is 'h' */
    /* Takes each option, and each plain argument as PLAIN_ARGUMENT, in order. */
    jm_status (*take)(void *settings, int option, char *value, struct failure *failure);
    bool has_operands; /* it takes plain arguments, and -o as 'o' */
};

enum { PLAIN_ARGUMENT = 1 };

/* JM_PENDING if it printed the help instead, which finish() counts as success. */
jm_status parse_arguments(const struct syntax *syntax, int argc, char **argv, void *settings,
                          struct failure *failure);

/* Prints the failure, if there is one, and returns the exit status for it. */
int finish(jm_status status, const struct failure *failure);

/* Longer than the supervisor takes to replace a worker that hangs. */
enum { SILENCE_MS = 15000 };

/* Passes a libjm result through, copying its sentence. */
jm_status from_libjm(jm_status status, struct failure *failure);

/* A silent daemon is as good as none. */
static inline jm_status unless_silent(jm_status status) {
    return status == JM_PENDING ? JM_ERROR_NO_DAEMON : status;
}

/* For the result of connecting: so is a daemon that does not admit this user. */
static inline jm_status opening_status(jm_status status) {
    return status == JM_ERROR_DENIED ? JM_ERROR_NO_DAEMON : unless_silent(status);
}

jm_status connect_to_daemon(jm_connection **connection, struct failure *failure);

/* jm_query, on a connection of its own. */
jm_status query_daemon(const char *devices, jm_inventory **inventory, struct failure *failure);

/* Prints the value on one line and releases it. NULL stands for a failure to build it. */
jm_status print_json(json_t *value, struct failure *failure);

/* Appends the item, and returns the array; or releases both and returns NULL if either is missing. */
json_t *json_append(json_t *array, json_t *item);

/* Likewise, sets a key of an object. */
json_t *json_with(json_t *object, const char *key, json_t *value);

/* A whole number from 1 to `most`. */
jm_status parse_count(const char *option, const char *text, uint32_t most, uint32_t *count,
                      struct failure *failure);

#define SPACE_AND_NAME(ID, name, ...) " " #name
#define TYPE_NAMES ELEMENT_TYPES(SPACE_AND_NAME)

jm_status parse_type(const char *text, jm_type *type, struct failure *failure);
jm_status parse_precision(const char *text, jm_precision *precision, struct failure *failure);

/* Calls `take` for each pair of a list such as a=bf16,d=f32, which it cuts up. */
jm_status parse_pairs(const char *option, const char *example, char *list, void *settings,
                      jm_status (*take)(void *settings, const char *name, const char *value,
                                        struct failure *),
                      struct failure *failure);

/* Writes a time with a unit that suits it, such as 12.3 ms, and returns `text`. */
const char *seconds_text(double seconds, char text[QUANTITY_TEXT]);
