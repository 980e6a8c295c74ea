#include "client/jmctl/command.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static jm_status take_argument(const struct syntax *syntax, int option, char *value, const char *word,
                               void *settings, struct failure *failure) {
    if (option == 'h') {
        for (const char *const *paragraph = syntax->help; *paragraph; paragraph++)
            printf("%s%s", paragraph == syntax->help ? "" : "\n", *paragraph);
        return JM_PENDING;
    }
    if (option == ':')
        return INVALID("%s needs a value", word);
    if (option == '?' || (option == PLAIN_ARGUMENT && !syntax->has_operands))
        return INVALID("%s does not take '%s'; see `jmctl %s --help`", syntax->command, word,
                       syntax->command);
    return syntax->take(settings, option, value, failure);
}

jm_status parse_arguments(const struct syntax *syntax, int argc, char **argv, void *settings,
                          struct failure *failure) {
    const char *letters = syntax->has_operands ? "-:ho:" : "-:h";
    jm_status status = JM_OK;
    while (!status && optind < argc) {
        const char *word = argv[optind];
        int option = getopt_long(argc, argv, letters, syntax->options, NULL);
        if (option == -1)
            break;
        status = take_argument(syntax, option, optarg, word, settings, failure);
    }
    for (int i = optind; !status && i < argc; i++) /* after -- */
        status = take_argument(syntax, PLAIN_ARGUMENT, argv[i], argv[i], settings, failure);
    return status;
}

int finish(jm_status status, const struct failure *failure) {
    if (status == JM_OK || status == JM_PENDING)
        return EXIT_DONE;
    fflush(stdout);
    fprintf(stderr, "jmctl: %s\n", failure->text);
    if (status == JM_ERROR_INVALID || status == JM_ERROR_UNSUPPORTED || status == JM_ERROR_NOT_FOUND)
        return EXIT_BAD_INPUT;
    return status == JM_ERROR_NO_DAEMON ? EXIT_NO_DAEMON : EXIT_FAILED;
}

jm_status from_libjm(jm_status status, struct failure *failure) {
    return status ? FAIL(failure, unless_silent(status), "%s", jm_error()) : JM_OK;
}

jm_status connect_to_daemon(jm_connection **connection, struct failure *failure) {
    return opening_status(from_libjm(jm_connect_bounded(NULL, SILENCE_MS, connection), failure));
}

jm_status query_daemon(const char *devices, jm_inventory **inventory, struct failure *failure) {
    jm_connection *connection = NULL;
    jm_status status = connect_to_daemon(&connection, failure);
    if (!status)
        status = from_libjm(jm_query(connection, devices, inventory), failure);
    jm_disconnect(connection);
    return status;
}

jm_status print_json(json_t *value, struct failure *failure) {
    char *text = value ? json_dumps(value, 0) : NULL;
    json_decref(value);
    if (!text)
        return FAIL_NO_MEMORY(failure);
    puts(text);
    free(text);
    return JM_OK;
}

json_t *json_append(json_t *array, json_t *item) {
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

json_t *json_with(json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

jm_status parse_count(const char *option, const char *text, uint32_t most, uint32_t *count,
                      struct failure *failure) {
    char *end;
    long long value = strtoll(text, &end, 10);
    if (*end || value < 1 || value > most)
        return INVALID("%s takes a whole number from 1 to %" PRIu32 ", not '%s'", option, most, text);
    *count = (uint32_t)value;
    return JM_OK;
}

jm_status parse_type(const char *text, jm_type *type, struct failure *failure) {
    *type = type_named(text);
    if (*type)
        return JM_OK;
    if (strcmp(text, "tf32") == 0)
        return INVALID("tf32 is not a type: use f32 with --precision tf32");
    return INVALID("there is no type '%.100s'; the types are" TYPE_NAMES, text);
}

jm_status parse_precision(const char *text, jm_precision *precision, struct failure *failure) {
    for (*precision = JM_PRECISION_TF32; *precision <= JM_PRECISION_SPLIT; ++*precision)
        if (strcmp(text, precision_name(*precision)) == 0)
            return JM_OK;
    return INVALID("--precision takes tf32 or split, not '%s'", text);
}

jm_status parse_pairs(const char *option, const char *example, char *list, void *settings,
                      jm_status (*take)(void *settings, const char *name, const char *value,
                                        struct failure *),
                      struct failure *failure) {
    jm_status status = JM_OK;
    while (list && !status) {
        char *pair = strsep(&list, ","), *equals = strchr(pair, '=');
        if (!equals || equals == pair)
            return INVALID("%s takes pairs such as %s, not '%s'", option, example, pair);
        *equals = '\0';
        status = take(settings, pair, equals + 1, failure);
    }
    return status;
}

const char *seconds_text(double seconds, char text[QUANTITY_TEXT]) {
    if (seconds >= 1 || seconds == 0)
        snprintf(text, QUANTITY_TEXT, "%.*f s", seconds ? 2 : 0, seconds);
    else if (seconds >= 1e-3)
        snprintf(text, QUANTITY_TEXT, "%.2f ms", seconds * 1e3);
    else
        snprintf(text, QUANTITY_TEXT, "%.1f us", seconds * 1e6);
    return text;
}
