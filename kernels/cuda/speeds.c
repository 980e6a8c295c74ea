#include "kernels/cuda/speeds.h"

#include <math.h>

/* Multiply-adds a cycle in each multiprocessor, that the models expect of uncut units on a large product. */
static const double HOPPER_F64 = 112, HOPPER_16_BITS = 1600;
static const double PORTABLE_F64 = 56, PORTABLE_16_BITS = 950, F32 = 80;

/* Cards cut f64 by 32 or more. They cut their tensor cores by 2, too little to tell from noise, or by 4. */
enum { F64_CUT = 64, F64_THRESHOLD = 5, TENSOR_CUT = 4, TENSOR_THRESHOLD = 3 };

/* That of PCIe 5 x16. Each class is a quarter of the one above. */
static const double FULL_LINK = 45e9;
enum { LINK_STEP = 4, LINK_THRESHOLD = 3, LINK_CLASSES = 3 };

/* NaN if the rate was not measured, which fmin() passes over and no comparison holds for. */
static double shortfall(const struct gpu *gpu, double expected, double flops) {
    return flops > 0 ? 2 * expected * gpu->multiprocessors * gpu->clock / flops : NAN;
}

static double link_class(double measured) {
    double link = FULL_LINK;
    for (int i = 1; i < LINK_CLASSES && measured > 0 && measured * LINK_THRESHOLD < link; i++)
        link /= LINK_STEP;
    return link;
}

struct gpu gpu_classify(struct gpu stated, struct gpu_rates rates) {
    struct gpu gpu = stated;
    bool is_hopper = gpu.arch == 90;
    double f64 = shortfall(&gpu, is_hopper ? HOPPER_F64 : PORTABLE_F64, rates.f64);
    /* The tensor cores of sm_75 have no bf16. */
    double tensor = shortfall(&gpu, is_hopper ? HOPPER_16_BITS : PORTABLE_16_BITS,
                              fmax(gpu.arch >= 80 ? rates.bf16 : 0, rates.f16));
    /* A GPU that is busy or throttled falls short in every type alike. */
    double common = fmax(1, fmin(fmin(f64, tensor), shortfall(&gpu, F32, rates.f32)));
    if (f64 > common * F64_THRESHOLD && stated.f64_slowdown <= FULL_F64_SLOWDOWN)
        gpu.f64_slowdown = F64_CUT;
    gpu.tensor_slowdown = tensor > common * TENSOR_THRESHOLD ? TENSOR_CUT : 1;
    gpu.link = link_class(rates.link);
    return gpu;
}
