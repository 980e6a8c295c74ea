#include "server/backends/ze/table.h"

#include <stdio.h>

#include "server/backends/ze/modules.h"

/* The preferred first. */
static const struct family {
    const char *name;
    enum xe_family id;
    unsigned features;
} families[] = {{"xmx_block", XE_XMX_BLOCK, 0},   {"xmx", XE_XMX, 0},
                {"general", XE_GENERAL, 0},       {"apply", XE_APPLY, 0},
                {"take", XE_APPLY, FEATURE_TAKE}, {"reduce", XE_APPLY, FEATURE_REDUCE}};

enum { MAX_ROWS = sizeof families / sizeof *families * TYPE_END * TYPE_END };

enum xe_family table_family(const struct kernel *kernel) {
    return ((const struct family *)kernel->detail)->id;
}

static bool multiplies(enum xe_family family, jm_type a, jm_type b) {
    jm_type sum = type_of_sum(a, b);
    if (family == XE_APPLY)
        return a == JM_TYPE_NONE && b == JM_TYPE_NONE;
    if (family == XE_GENERAL)
        return sum != JM_TYPE_NONE && (device.gpu.fp64 || type_part(sum) != JM_F64);
    return sum == JM_S32 || (a == b && (a == JM_F16 || a == JM_BF16));
}

static int add_rows(const struct family *family, struct kernel *rows) {
    int count = 0;
    for (jm_type a = JM_TYPE_NONE; (int)a < TYPE_END; a++) {
        for (jm_type b = JM_TYPE_NONE; (int)b < TYPE_END; b++) {
            if (!multiplies(family->id, a, b))
                continue;
            rows[count] = (struct kernel){
                .name = family->name, .a = a, .b = b, .detail = family, .features = family->features};
            if (family->id >= XE_XMX)
                rows[count].shapes = (jm_shapes){
                    .max_msize = 8, .nsize = device.gpu.lanes, .ksize = type_size(a) == 1 ? 32 : 16};
            count++;
        }
    }
    return count;
}

/* An older driver knows the hardware but not the built-in functions, and says so only when asked to build. */
static bool driver_builds_block_io(void) {
    struct xe_variant variant;
    struct module *module = NULL;
    struct failure ignored;
    xe_built_in_variant(&device.gpu, XE_XMX_BLOCK, JM_F32, &variant);
    jm_status status = module_for_variant(&variant, true, &module, &ignored);
    module_release(module);
    return status == JM_OK;
}

void table_fill(struct device_facts *facts) {
    static struct kernel rows[MAX_ROWS];
    static char note[160];
    bool has_block_io =
        device.gpu.xmx && device.gpu.lanes == 16 && facts->block_io.load && facts->block_io.store;
    bool uses_block_io = has_block_io && driver_builds_block_io();
    facts->kernels = rows;
    facts->kernel_count = 0;
    for (size_t i = 0; i < sizeof families / sizeof *families; i++) {
        enum xe_family id = families[i].id;
        if ((id != XE_XMX_BLOCK || uses_block_io) && (id != XE_XMX || device.gpu.xmx))
            facts->kernel_count += add_rows(&families[i], rows + facts->kernel_count);
    }
    snprintf(note, sizeof note, "%s%s%s", device.gpu.xmx ? "" : "; no XMX, so products use the vector units",
             device.gpu.fp64 ? "" : "; no f64 arithmetic",
             has_block_io == uses_block_io ? "" : "; the driver cannot build the 2D block kernels");
    facts->note = *note ? note + 2 : NULL;
}
