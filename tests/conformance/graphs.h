/* Random graphs against the same jobs run one by one. Several queues run each at once, so that some are
 * merged. */
#pragma once

#include "client/selftest/suite.h"

/* As suite_run, with one graph in each round. */
int graphs_run(const struct suite *suite, const jm_device_info *device);
