/* Apply jobs: one work-item for each element. */
#include "kernels/xe/folded.cl"

/* Moves bits, so that even a NaN's payload arrives. */
INLINE void copy(launch_pointer launch, private const struct element *at) {
    ulong source = address_of(launch, launch->source, at), target = address_of(launch, launch->target, at);
    int size = launch->views[launch->source].size, bits = size < 8 ? size * 8 : 64;
    for (int done = 0; done < size; done += 8)
        write_bits(target + done, bits, read_bits(source + done, bits));
}

kernel __attribute__((reqd_work_group_size(XE_APPLY_ITEMS, 1, 1))) void run(launch_pointer launch) {
    uint number = get_global_id(0);
    if (number >= element_count(launch))
        return;
    struct element at;
    at.sum[0] = at.sum[1] = 0;
    move_to(launch, &at, number);
    if (NODE_COUNT)
        run_folded(launch, &at);
    else
        copy(launch, &at);
}
