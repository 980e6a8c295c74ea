#include "kernels/cuda/host/family.h"

static CUresult start(const struct launch *launch, const struct kernel_call *call) {
    if (launch->recorder)
        return launch->recorder->take(launch->recorder, call);
    CUlaunchAttribute attributes[2];
    CUlaunchConfig config = {
        call->blocks, 1, 1, call->threads, 1, 1, call->shared_bytes, launch->stream, .attrs = attributes};
    if (call->overlaps)
        attributes[config.numAttrs++] =
            (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                .value.programmaticStreamSerializationAllowed = 1};
    if (call->cluster > 1)
        attributes[config.numAttrs++] = (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                                            .value.clusterDim = {call->cluster, 1, 1}};
    return driver.cuLaunchKernelEx(&config, call->function, call->parameters, NULL);
}

CUresult launch_overlapped(const struct launch *launch, CUfunction function, unsigned blocks,
                           unsigned threads, unsigned cluster, unsigned shared_bytes, void **parameters) {
    /* Other GPUs may run code that was compiled without the wait. */
    return start(launch, &(struct kernel_call){function, blocks, threads, cluster, shared_bytes, parameters,
                                               .overlaps = launch->gpu->arch == 90});
}

CUresult launch_in_turn(const struct launch *launch, CUfunction function, unsigned blocks, unsigned threads,
                        unsigned shared_bytes, void **parameters) {
    return start(launch,
                 &(struct kernel_call){function, blocks, threads, 1, shared_bytes, parameters, false});
}
