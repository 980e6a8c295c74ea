/* Which device `auto` means. */
#ifndef JM_SUPERVISOR_CHOICE_H
#define JM_SUPERVISOR_CHOICE_H

#include "server/supervisor/device.h"

/* The least busy of the fastest device and its like, or the first of equals. NULL if `count` is 0. */
struct device *choose_among(struct device *const *working, size_t count);

#endif
