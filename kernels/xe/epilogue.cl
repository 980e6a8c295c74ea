/* What a product kernel does with each element's sum. */
#include "kernels/xe/folded.cl"

#define SUM_TYPE ((int)CONSTANT(XE_CONSTANT_SUM_TYPE))
#define SUM_IS_COMPLEX (SUM_TYPE == JM_C64 || SUM_TYPE == JM_C128)
#define PART_TYPE (SUM_TYPE == JM_C64 ? JM_F32 : SUM_TYPE == JM_C128 ? JM_F64 : SUM_TYPE)

INLINE value plus(value x, value y) {
    return operate(IR_ADD, PART_TYPE, x, y, 0);
}

INLINE value times(value x, value y) {
    return operate(IR_MULTIPLY, PART_TYPE, x, y, 0);
}

/* d = alpha*acc + beta*c. The types of c and d are read at run time, so one module serves them all. */
INLINE void scale(launch_pointer launch, private struct element *at) {
    value result = times(launch->alpha, at->sum[0]);
    if (launch->adds_c) {
        int type = launch->views[XE_C].type;
        value c = load(address_of(launch, XE_C, at), type, 0);
        result = plus(result, times(launch->beta, narrow(c, widened_type(type), PART_TYPE)));
    }
    int type = launch->views[XE_D].type;
    store(launch, XE_D, at, type, 0, narrow(result, PART_TYPE, type));
}

INLINE void finish(launch_pointer launch, private struct element *at) {
    if (launch->adds_sums) {
        at->sum[0] = plus(kept_sum(launch, at)[0], at->sum[0]);
        if (SUM_IS_COMPLEX)
            at->sum[1] = plus(kept_sum(launch, at)[1], at->sum[1]);
    }
    if (launch->leaves_sums) {
        kept_sum(launch, at)[0] = at->sum[0];
        if (SUM_IS_COMPLEX)
            kept_sum(launch, at)[1] = at->sum[1];
    } else if (NODE_COUNT) {
        run_folded(launch, at);
    } else if (!SUM_IS_COMPLEX) {
        scale(launch, at);
    }
}
