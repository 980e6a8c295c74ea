/* jmctl selftest: a short run of the conformance suite. */
#include <stdio.h>

#include "client/jmctl/command.h"
#include "client/selftest/suite.h"

static const char *const help[] = {
    "Usage: jmctl selftest [--device NAME]\n",
    "Runs a few random jobs on every kernel of every device, and checks each against a higher-precision\n"
    "reference. It prints a line for each job that fails, and takes some seconds for each device.\n",
    "  --device NAME   only this device: cpu:0, cuda:N, ze:N, a UUID or auto\n",
    "Examples:\n"
    "  jmctl selftest\n"
    "  jmd -- jmctl selftest --device cuda:0    with a private daemon\n",
    NULL};

static jm_status take_device(void *settings, __attribute__((unused)) int option, char *value,
                             __attribute__((unused)) struct failure *failure) {
    *(char **)settings = value;
    return JM_OK;
}

static int report_unusable(const jm_device_info *device) {
    printf("%s: FAILED: it cannot be used: %s\n", device->name, device->note);
    return 1;
}

static jm_status test_devices(const jm_inventory *inventory, struct failure *failure) {
    static const struct suite suite = {.trials = {.seed = 1, .size = 256},
                                       .only_case = -1,
                                       .rounds = 8,
                                       .seconds = 10,
                                       .silence_ms = SILENCE_MS};
    int failures = 0;
    size_t count = 0;
    struct failure silence = {0};
    for (const jm_device_info *device; !silence.code && (device = jm_inventory_device(inventory, count));
         count++)
        failures += device->kernel_count ? suite_run(&suite, device, &silence) : report_unusable(device);
    if (silence.code)
        return FAIL(failure, unless_silent(silence.code), "%s", silence.text);
    if (count == 0)
        return FAIL(failure, JM_ERROR_SYSTEM, "the daemon has no device to test");
    return failures ? FAIL(failure, JM_ERROR_SYSTEM, "the self-test failed") : JM_OK;
}

int selftest_command(int argc, char **argv) {
    static const struct option options[] = {
        {"device", required_argument, NULL, 'd'}, {"help", no_argument, NULL, 'h'}, {0}};
    static const struct syntax syntax = {"selftest", help, options, take_device, false};
    char *device = NULL;
    jm_inventory *inventory = NULL;
    struct failure failure;
    jm_status status = parse_arguments(&syntax, argc, argv, &device, &failure);
    if (!status)
        status = query_daemon(device, &inventory, &failure);
    if (!status)
        status = test_devices(inventory, &failure);
    jm_inventory_free(inventory);
    return finish(status, &failure);
}
