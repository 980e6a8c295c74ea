#include "server/backends/cuda/routes/alarm.h"

#include <stdatomic.h>
#include <string.h>

#include "server/backends/cuda/device.h"

jm_status alarms_open(int count, uint64_t **words, struct failure *failure) {
    size_t bytes = count * sizeof **words;
    if (device_check(cudaHostAlloc((void **)words, bytes, cudaHostAllocMapped), "pinning memory", failure))
        return failure->code;
    memset(*words, 0, bytes);
    return JM_OK;
}

struct index_alarm alarm_set(const struct problem *problem, uint64_t *word) {
    static atomic_uint_fast64_t tickets;
    return problem->features & FEATURE_TAKE ? (struct index_alarm){word, ++tickets} : (struct index_alarm){0};
}

jm_status alarm_check(struct index_alarm alarm, struct failure *failure) {
    return alarm.word && *alarm.word == alarm.ticket ? FAIL(failure, JM_ERROR_INVALID, BAD_INDEX) : JM_OK;
}
