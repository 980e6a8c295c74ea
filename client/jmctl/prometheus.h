/* The daemon's status in Prometheus's text format. */
#pragma once

#include "proto/jm.pb-c.h"

/* Every device must have its name and state, and every usage must be there. */
void print_prometheus(const Jm__Status *status);
