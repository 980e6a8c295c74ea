/* One line on standard error, in the journal's form when that is where it goes. Control characters are
 * escaped, and a flood is cut short with a count. */
#pragma once

#include <syslog.h>

/* `source` starts each line; lines less severe than `level` are dropped. */
void log_open(const char *source, int level);

/* `level` is LOG_ERR, LOG_WARNING or LOG_INFO. Any thread may call it. */
__attribute__((format(printf, 2, 3))) void log_line(int level, const char *format, ...);
