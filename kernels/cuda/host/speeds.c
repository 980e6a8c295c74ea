#include "kernels/cuda/host/speeds.h"

#include <math.h>

/* Multiply-adds a cycle in each multiprocessor, that the models expect at full speed on a large product. */
static const double HOPPER_F64 = 112, HOPPER_16_BITS = 1600;
static const double PORTABLE_F64 = 56, PORTABLE_16_BITS = 950, F32 = 80;

/* Cards slow f64 by 32 or more. They slow their tensor cores by 2, too little to tell from noise, or by 4. */
enum { F64_SLOWDOWN = 64, TENSOR_SLOWDOWN = 4 };

/* A type counts as slowed if it falls this many times further short than the GPU's best type. */
enum { F64_THRESHOLD = 5, TENSOR_THRESHOLD = 3 };
enum { LEAST_F64_SHORTFALL = 16, MOST_COMMON_SHORTFALL = 8 };

/* NaN if the rate was not measured, which fmin() passes over and no comparison holds for. */
static double shortfall(const struct gpu *gpu, double expected, double flops) {
    return flops > 0 ? 2 * expected * gpu->multiprocessors * gpu->clock / flops : NAN;
}

struct gpu gpu_classify(struct gpu stated, struct gpu_rates rates) {
    struct gpu gpu = stated;
    bool is_hopper = gpu.arch == 90;
    double f64 = shortfall(&gpu, is_hopper ? HOPPER_F64 : PORTABLE_F64, rates.f64);
    /* The tensor cores of sm_75 have no bf16. */
    double tensor = shortfall(&gpu, is_hopper ? HOPPER_16_BITS : PORTABLE_16_BITS,
                              fmax(gpu.arch >= 80 ? rates.bf16 : 0, rates.f16));
    bool f32_is_on_dmma = is_hopper && rates.f32 < rates.f64 * F64_THRESHOLD;
    double f32 = shortfall(&gpu, f32_is_on_dmma ? HOPPER_F64 : F32, rates.f32);
    /* A GPU that is busy or throttled falls short in every type alike. A very busy one tells nothing. */
    double common = fmax(1, fmin(fmin(f64, tensor), f32));
    if (common > MOST_COMMON_SHORTFALL)
        common = INFINITY;
    if (f64 > fmax(common * F64_THRESHOLD, LEAST_F64_SHORTFALL) && stated.f64_slowdown <= FULL_F64_SLOWDOWN)
        gpu.f64_slowdown = F64_SLOWDOWN;
    gpu.tensor_slowdown = tensor > common * TENSOR_THRESHOLD ? TENSOR_SLOWDOWN : 1;
    gpu.link = rates.link > 0 ? rates.link : FULL_LINK;
    return gpu;
}
