/* Gives each of a peer's threads a core. Unbound, two may wake on one core and wait for each other. */
#pragma once

#include <sys/types.h>

/* Those of the affinity mask, as it was at the first call of any of these. */
int cores_count(void);

/* Thread 0 is the caller. */
void cores_bind(pid_t thread, int index);
void cores_unbind_caller(void);

/* Binds every thread but the main one, from the second core on. */
void cores_bind_helpers(void);
