/* The kernels for narrow weights, on a real GPU or in the emulator. Their reports say if they round weights,
 * so each result is also held to a much tighter bound than the reference's. */
#include <math.h>
#include <stdlib.h>

#include "kernels/reference/elements.h"
#include "proto/arithmetic.h"
#include "tests/cuda/trial.h"

#define MMA "cuda_mma_narrow"
#define WGMMA "cuda_wgmma_narrow"
#define SCALED "cuda_wgmma_scaled"

enum { A, B, D, B_SCALE, B_ZERO, A_SCALE, BIAS, PLACES, CHECKED_TERMS = 1 << 21 };

struct narrow {
    const char *kernel;
    jm_type a, b;
    int64_t m, n, k;
    jm_type scale;          /* b's, or none */
    int64_t group, columns; /* that one scale covers; 0 for all of K, and for one column */
    jm_type zero;
    bool scales_a, adds_bias, on_host;
    int64_t batches;
    jm_type d; /* f32 if none */
    enum layout a_layout;
    bool b_lies_by_rows, shares_b;
};

struct product {
    struct narrow given;
    struct held held[PLACES]; /* an absent one has no buffer */
    bool is_rounded;          /* by the last job */
};

/* b and what belongs to it lie by columns. A 4-bit tensor is made of bytes. */
static struct held hold(const struct narrow *given, int place, jm_type type, int64_t rows, int64_t cols) {
    bool is_packed = type_is_4_bit(type), is_of_b = place == B || place == B_SCALE || place == B_ZERO;
    jm_tensor tensor = {.type = is_packed ? JM_U8 : type,
                        .rank = 4,
                        .sizes = {1, MAX(given->batches, 1), is_packed ? divide_up(rows, 2) : rows, cols}};
    struct held held = hold_tensor(tensor, place == A                          ? given->a_layout
                                           : is_of_b && !given->b_lies_by_rows ? BY_COLS
                                                                               : BY_ROWS);
    held.tensor.type = type;
    held.tensor.strides[1] *= !(is_of_b && given->shares_b);
    held.tensor.sizes[2] = rows;
    for (int axis = 0; axis < 4 && is_packed; axis++)
        held.tensor.strides[axis] *= axis == 2 ? 1 : 2;
    return held;
}

static struct product make(struct narrow given) {
    struct product product = {.given = given};
    int64_t groups = given.group ? divide_up(given.k, given.group) : 1;
    int64_t lines = divide_up(given.n, MAX(given.columns, 1));
    product.held[A] = hold(&given, A, given.a, given.m, given.k);
    product.held[B] = hold(&given, B, given.b, given.k, given.n);
    product.held[D] = hold(&given, D, given.d ? given.d : JM_F32, given.m, given.n);
    if (given.scale)
        product.held[B_SCALE] = hold(&given, B_SCALE, given.scale, groups, lines);
    if (given.zero)
        product.held[B_ZERO] = hold(&given, B_ZERO, given.zero, groups, lines);
    if (given.scales_a)
        product.held[A_SCALE] = hold(&given, A_SCALE, JM_F32, given.m, groups);
    if (given.adds_bias)
        product.held[BIAS] = hold(&given, BIAS, JM_F32, 1, given.n);
    return product;
}

static int64_t index_of(const jm_tensor *tensor, int64_t batch, int64_t row, int64_t col) {
    return batch * tensor->strides[1] + row * tensor->strides[2] + col * tensor->strides[3];
}

static char *element(const struct held *held, char *data, int64_t batch, int64_t row, int64_t col) {
    return data + held->tensor.offset +
           index_of(&held->tensor, batch, row, col) * type_size(held->tensor.type);
}

static double input(const struct held *held, int64_t batch, int64_t row, int64_t col, double if_absent) {
    if (!held->host)
        return if_absent;
    if (!type_is_4_bit(held->tensor.type))
        return (double)element_value(held->tensor.type, element(held, held->before, batch, row, col));
    int64_t index = index_of(&held->tensor, batch, row, col);
    int code = (uint8_t)held->before[held->tensor.offset + index / 2] >> index % 2 * 4 & 15;
    return held->tensor.type == JM_S4 ? (code ^ 8) - 8 : code;
}

/* wgmma keeps about 14 bits of a sum of 8-bit floats. With rounded weights it sums all of K itself. */
static void check_element(const struct product *product, int64_t batch, int64_t row, int64_t col) {
    const struct narrow *given = &product->given;
    const struct held *held = product->held;
    double wanted = input(&held[BIAS], batch, 0, col, 0), size = fabs(wanted);
    for (int64_t k = 0; k < given->k; k++) {
        int64_t group = given->group ? k / given->group : 0, line = col / MAX(given->columns, 1);
        double code = input(&held[B], batch, k, col, 0) -
                      input(&held[B_ZERO], batch, group, line, default_zero_point(given->b));
        double weight = code * input(&held[B_SCALE], batch, group, line, 1);
        if (product->is_rounded)
            weight = (double)element_rounded(JM_BF16, weight);
        double term =
            input(&held[A], batch, row, k, 0) * input(&held[A_SCALE], batch, row, group, 1) * weight;
        wanted += term;
        size += fabs(term);
    }
    jm_type type = held[D].tensor.type;
    double found =
        (double)element_value(type, element(&held[D], jm_buffer_data(held[D].host), batch, row, col));
    double bound = size * (strcmp(given->kernel, SCALED) == 0 ? 0x1p-11
                           : product->is_rounded              ? 0x1p-17
                                                              : 0x1p-20) +
                   ldexp(fabs(wanted), -type_fraction_bits(type));
    if (isfinite(wanted) ? !(fabs(found - wanted) <= bound) : isnan(wanted) ? !isnan(found) : found != wanted)
        fail_msg("%s, %s x %s, %ldx%ldx%ld: matrix %ld has %.9g at %ld, %ld, and not %.9g", given->kernel,
                 type_name(given->a), type_name(given->b), given->m, given->n, given->k, batch, found, row,
                 col, wanted);
}

struct described {
    jm_job job;
    jm_operand operands[PLACES];
    struct held held[PLACES];
};

static void describe(const struct product *product, struct described *described) {
    static const char *const names[] = {"a", "b", "d", "b.scale", "b.zero", "a.scale", "bias"};
    jm_job *job = &described->job;
    *job = (jm_job){sizeof *job, JM_GEMM, .program = product->given.adds_bias ? "d = acc + bias" : NULL,
                    .operands = described->operands, .kernel = product->given.kernel};
    if (product->held[B_SCALE].host)
        job->b_group[0] = product->given.group, job->b_group[1] = product->given.columns;
    if (product->held[A_SCALE].host)
        job->a_group[1] = product->given.group;
    for (int place = 0; place < PLACES; place++) {
        if (!product->held[place].host)
            continue;
        described->held[job->operand_count] = product->held[place];
        described->operands[job->operand_count++] = (jm_operand){names[place], product->held[place].tensor};
    }
}

static jm_report run_reported(const jm_job *job) {
    jm_ticket ticket;
    jm_report report = {.struct_size = sizeof report};
    assert_ok(jm_submit(queue, job, &ticket));
    assert_ok(jm_wait(queue, ticket, -1, &report));
    return report;
}

/* A large result is sampled. */
static void multiply(struct product *product) {
    const struct narrow *given = &product->given;
    for (int place = 0; place < PLACES; place++)
        if (product->held[place].host)
            place_held(&product->held[place], given->on_host);
    struct described described;
    describe(product, &described);
    jm_report report = run_reported(&described.job);
    product->is_rounded = strstr(report.reason, "rounded");
    if (!given->on_host)
        copy_buffer(product->held[D].host, product->held[D].tensor.buffer);
    int64_t count = MAX(given->batches, 1) * given->m * given->n,
            step = count * given->k / CHECKED_TERMS * 6 + 1;
    for (int64_t i = count - 1; i >= 0; i -= step)
        check_element(product, i / given->n / given->m, i / given->n % given->m, i % given->n);
    struct failure failure;
    if (check_held(&described.job, described.held, 1 << D, &failure))
        fail_msg("%s, %s x %s: %s", given->kernel, type_name(given->a), type_name(given->b), failure.text);
}

static void release(struct product *product) {
    for (int place = 0; place < PLACES; place++)
        if (product->held[place].host)
            release_held(&product->held[place]);
}

static bool has_hopper(void) {
    jm_inventory *inventory;
    assert_ok(jm_query(connection, "cuda:0", &inventory));
    bool found = false;
    const jm_device_info *device = jm_inventory_device(inventory, 0);
    for (size_t i = 0; i < device->kernel_count; i++)
        found |= strcmp(device->kernels[i].name, "cuda_wgmma") == 0;
    jm_inventory_free(inventory);
    return found;
}

static void run(struct narrow given) {
    if (strcmp(given.kernel, MMA) != 0 && !has_hopper())
        return;
    struct product product = make(given);
    multiply(&product);
    release(&product);
}

static void quickly_runs_each_kernel(void **state) {
    (void)state;
    run((struct narrow){MMA, JM_BF16, JM_U4, 11, 150, 1184, JM_BF16, 128, .zero = JM_U4});
    run((struct narrow){WGMMA, JM_BF16, JM_U4, 70, 150, 416, JM_F16, 64, .zero = JM_U4, .adds_bias = true});
    run((struct narrow){SCALED, JM_E4M3, JM_E4M3, 70, 300, 400, JM_F32, 128, 128, .scales_a = true,
                        .d = JM_BF16});
}

/* A row's bits are those that it has among any few. */
static void check_bits_of_few_rows(jm_type codes, int64_t n, int64_t k) {
    struct product product = make((struct narrow){MMA, JM_BF16, codes, 40, n, k, JM_BF16, .group = 128});
    multiply(&product);
    struct held *d = &product.held[D];
    char *among_all = malloc(jm_buffer_size(d->host));
    copy_buffer(d->host, d->tensor.buffer);
    memcpy(among_all, jm_buffer_data(d->host), jm_buffer_size(d->host));
    for (int64_t rows = 1; rows <= 25; rows += 12) {
        struct described described;
        describe(&product, &described);
        described.job.kernel = rows <= 16 ? NULL : MMA;
        described.operands[A].tensor.sizes[2] = described.operands[D].tensor.sizes[2] = rows;
        described.operands[A].tensor.offset += (40 - rows) * k * 2;
        run_job(&described.job);
        copy_buffer(d->host, d->tensor.buffer);
        assert_memory_equal(element(d, jm_buffer_data(d->host), 0, 0, 0),
                            element(d, among_all, 0, 40 - rows, 0), rows * n * sizeof(float));
    }
    free(among_all);
    release(&product);
}

/* On Hopper, these layers take each block of narrow_stream.c. The emulated GPU is small. */
static void keeps_the_bits_of_few_rows(void **state) {
    (void)state;
    int64_t tiles = is_simulated() ? 4 : 128;
    check_bits_of_few_rows(JM_U4, 100, 8192);
    check_bits_of_few_rows(JM_S8, tiles * 112 - 5, 1152);
    check_bits_of_few_rows(JM_U4, tiles * 224 - 5, 6400);
}

static void takes_every_code(void **state) {
    (void)state;
    static const jm_type codes[] = {JM_U4, JM_S4, JM_U8, JM_S8, JM_E4M3}, reals[] = {JM_BF16, JM_F16, JM_F32};
    static const int64_t groups[] = {32, 128, 64, 0, 256}, rows[] = {3, 16, 27, 70};
    for (int i = 0; i < 15; i++) {
        struct narrow given = {MMA,
                               reals[i % 3],
                               codes[i / 3],
                               rows[i % 4],
                               139,
                               608,
                               reals[i / 2 % 3],
                               groups[i % 5],
                               .zero = i >= 12 || i % 4 == 0 ? JM_TYPE_NONE
                                       : i % 2               ? codes[i / 3]
                                                             : reals[i % 3],
                               .adds_bias = i % 4 == 3};
        run(given);
        given.kernel = WGMMA;
        given.m = i % 2 ? 200 : i % 4 ? 33 : 1;
        given.zero = i % 2 == 0 && i < 12 ? given.b : JM_TYPE_NONE;
        if (given.a != JM_F32)
            run(given);
    }
}

/* The last has too few rows. A real GPU's choice depends on its size. */
static void rounds_weights_for_many_rows(void **state) {
    (void)state;
    static const int64_t groups[] = {128, 32, 64, 0, 128};
    for (int i = 0; i < 5 && has_hopper(); i++) {
        jm_type codes = i % 2 ? JM_S4 : JM_U4;
        struct product product = make(
            (struct narrow){WGMMA, JM_BF16, codes, i < 4 ? 500 : 255, is_simulated() ? 250 : 8440, 608,
                            JM_BF16, groups[i], .zero = i % 3 ? codes : JM_TYPE_NONE, .adds_bias = i == 2});
        multiply(&product);
        if (is_simulated() || i == 4)
            assert_int_equal(product.is_rounded, i < 4);
        release(&product);
    }
}

static void set(struct held *held, int64_t row, int64_t col, double value) {
    element_write(held->tensor.type, element(held, held->before, 0, row, col),
                  (jm_number){JM_REAL, {value}, 0});
}

/* Each of the first 256 columns of an 8-bit b holds one of its codes, subnormals and NaNs too. */
static void mixes_real_types(void **state) {
    (void)state;
    static const jm_type pairs[][2] = {{JM_BF16, JM_E4M3}, {JM_F16, JM_E5M2}, {JM_BF16, JM_E5M2},
                                       {JM_F16, JM_E4M3},  {JM_F32, JM_E5M2}, {JM_F32, JM_BF16},
                                       {JM_F32, JM_F16},   {JM_BF16, JM_F16}, {JM_F16, JM_BF16}};
    for (int i = 0; i < 11; i++) {
        const jm_type *pair = pairs[i % 9];
        struct product product = make((struct narrow){i < 9 ? MMA : WGMMA, pair[0], pair[1], i < 2 ? 13 : 19,
                                                      260, 80, .b_lies_by_rows = i % 4 == 1});
        struct held *a = &product.held[A], *b = &product.held[B];
        for (int at = 0; at < 256 * 80 && type_size(pair[1]) == 1; at++)
            *element(b, b->before, 0, at % 80, at / 80) = (char)(at / 80);
        set(a, 1, 5, -INFINITY);
        set(a, 2, 6, NAN);
        set(a, 3, 7, 1);
        set(b, 5, 257, 1);
        set(b, 7, 258, INFINITY);
        if (i < 9 || has_hopper())
            multiply(&product);
        release(&product);
    }
}

static void scales_blocks(void **state) {
    (void)state;
    run((struct narrow){MMA, JM_E4M3, JM_E4M3, 5, 300, 400, JM_F32, 128, 128, .scales_a = true});
    run((struct narrow){MMA, JM_E4M3, JM_E4M3, 40, 130, 272, JM_BF16, 64, .scales_a = true});
    run((struct narrow){SCALED, JM_E4M3, JM_E4M3, 300, 520, 1024, JM_F32, 128, 128, .scales_a = true,
                        .adds_bias = true});
    run((struct narrow){SCALED, JM_E4M3, JM_E4M3, 2, 140, 2048, JM_BF16, 256, 128, .batches = 2});
}

static void takes_batches_strides_and_host_buffers(void **state) {
    (void)state;
    for (int i = 0; i < 3; i++) {
        struct narrow given = {
            i == 2 ? WGMMA : MMA, JM_F16,       JM_U4,      i ? 18 : 9, 130, 2048, JM_F16, 32,
            .zero = JM_U4,        .batches = 3, .d = JM_F16};
        run(given);
        given.a_layout = ODD_COLS;
        run(given);
        given.on_host = true;
        run(given);
    }
}

static void takes_a_batch_as_rows(void **state) {
    (void)state;
    for (int64_t m = 1; m <= 2; m++) {
        struct product product = make((struct narrow){MMA, JM_BF16, JM_U4, m, 140, 256, JM_BF16, 128,
                                                      .zero = JM_U4, .batches = 12 / m, .shares_b = true});
        multiply(&product);
        struct described described;
        describe(&product, &described);
        jm_report report = run_reported(&described.job);
        assert_non_null(strstr(report.reason, "16x"));
        release(&product);
    }
}

/* What follows a line's last element is not zero. */
static void stops_at_any_k(void **state) {
    (void)state;
    for (int i = 0; i < 6; i++) {
        struct product product = make((struct narrow){i < 4 ? MMA : WGMMA, JM_BF16, i % 2 ? JM_E4M3 : JM_U4,
                                                      i < 2 ? 7 : 17, 40, 384, JM_BF16, .group = 128});
        product.given.k = product.held[A].tensor.sizes[3] = product.held[B].tensor.sizes[2] = 301;
        set(&product.held[A], 0, 301, NAN);
        if (i % 2)
            set(&product.held[B], 301, 0, NAN);
        if (i < 4 || has_hopper())
            multiply(&product);
        release(&product);
    }
}

/* Several waves, some split, and several slices. The emulated GPU is small. */
static void takes_large_layers(void **state) {
    (void)state;
    int64_t n = is_simulated() ? 1100 : 28672, k = is_simulated() ? 1024 : 8192,
            m = is_simulated() ? 128 : 1500;
    run((struct narrow){MMA, JM_BF16, JM_U4, 11, n, k, JM_BF16, 128, .zero = JM_U4});
    run((struct narrow){WGMMA, JM_BF16, JM_U4, m, n, k, JM_F16, 128, .d = JM_BF16});
    run((struct narrow){WGMMA, JM_BF16, JM_U4, MAX(m, 256), n, k, JM_BF16, 128, .d = JM_BF16});
    run((struct narrow){SCALED, JM_E4M3, JM_E4M3, m, n / 2, k, JM_F32, 128, 128, .scales_a = true,
                        .d = JM_BF16});
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(quickly_runs_each_kernel),
                                       cmocka_unit_test(keeps_the_bits_of_few_rows),
                                       cmocka_unit_test(takes_every_code),
                                       cmocka_unit_test(rounds_weights_for_many_rows),
                                       cmocka_unit_test(mixes_real_types),
                                       cmocka_unit_test(scales_blocks),
                                       cmocka_unit_test(takes_batches_strides_and_host_buffers),
                                       cmocka_unit_test(takes_a_batch_as_rows),
                                       cmocka_unit_test(stops_at_any_k),
                                       cmocka_unit_test(takes_large_layers)};
    return RUN_ON_GPU(tests, argc, argv);
}
