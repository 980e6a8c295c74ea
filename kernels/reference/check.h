/* Checks a finished job against a higher-precision evaluation that shares no code with the kernels.
 * docs/numerics.md gives the error bounds. Any thread may call it. */
#pragma once

#include "kernels/reference/check_types.h"

/* JM_OK only if nothing was wrong. Otherwise `failure` names the first wrong element, with its value and the
 * expected one (JM_ERROR_SYSTEM), or says why the job could not be checked. `result` may be NULL. */
jm_status check_job(const struct check_job *finished, struct check_result *result, struct failure *failure);
