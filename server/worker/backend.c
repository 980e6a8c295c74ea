#include "server/worker/backend.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "server/log.h"

void device_lost(const char *format, ...) {
    char cause[FAILURE_TEXT];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    log_line(LOG_ERR, "the device is lost: %s", cause);
    _exit(1);
}
