/* Which kernel the worker picks, given a GPU's figures and its measured rates. Needs no GPU. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "kernels/cuda/host/embedded.h"
#include "kernels/cuda/host/narrow.h"
#include "server/backends/cuda/plan.h"
#include "server/worker/plan/passes/passes.h"
#include "tests/cuda/paired_shapes.h"

/* Choosing loads and runs nothing. */
const struct embedded embedded_images[] = {{0}};

void slice_finished(struct task *task, uint64_t copy_ns, uint64_t compute_ns, const struct failure *failure) {
    (void)task, (void)copy_ns, (void)compute_ns, (void)failure;
    abort();
}

void worker_wake(void) {
    abort();
}

void device_lost(const char *format, ...) {
    (void)format;
    abort();
}

/* Rates are f64, f32, bf16, f16 and the link. They are typical ones, somewhat under the cards' peaks.
 */
struct card {
    struct gpu stated;
    struct gpu_rates rates;
};

static const struct card H100 = {{90, 132, 227 << 10, 50 << 20, 2, 1.98e9, .bandwidth = 3.35e12},
                                 {58e12, 55e12, 700e12, 680e12, 50e9}};
static const struct card H800 = {{90, 132, 227 << 10, 50 << 20, 2, 1.98e9, .bandwidth = 3.35e12},
                                 {0.9e12, 42e12, 700e12, 680e12, 50e9}};
static const struct card H20 = {{90, 78, 227 << 10, 60 << 20, 2, 1.98e9, .bandwidth = 4e12},
                                {0.9e12, 26e12, 138e12, 138e12, 50e9}};
static const struct card A100 = {{80, 108, 163 << 10, 40 << 20, 2, 1.41e9, .bandwidth = 2e12},
                                 {17e12, 16e12, 240e12, 240e12, 24e9}};
static const struct card RTX_3090 = {{86, 82, 99 << 10, 6 << 20, 64, 1.7e9, .bandwidth = 0.94e12},
                                     {0.5e12, 22e12, 65e12, 65e12, 12e9}};
static const struct card L4 = {{89, 58, 99 << 10, 48 << 20, 64, 2.04e9, .bandwidth = 0.3e12},
                               {0.4e12, 18e12, 100e12, 100e12, 24e9}};

static struct kernel_table table;

static void install(const struct card *card) {
    static struct device_facts facts;
    struct failure failure;
    struct rates rates = {.link = card->rates.link};
    rates.flops[JM_F64][JM_PRECISION_FULL] = card->rates.f64;
    rates.flops[JM_F32][JM_PRECISION_FULL] = card->rates.f32;
    rates.flops[JM_BF16][JM_PRECISION_FULL] = card->rates.bf16;
    rates.flops[JM_F16][JM_PRECISION_FULL] = card->rates.f16;
    device.stated = card->stated;
    device.reaches_host = true;
    device.memory = UINT64_C(24) << 30;
    backend.learn(&rates);
    list_kernels(&facts);
    assert_int_equal(table_open(&table, &facts, "cuda:0", &failure), JM_OK);
}

static struct operand dense(jm_type type, int64_t rows, int64_t cols, bool by_cols) {
    return (struct operand){type, 1, 64, true, by_cols ? 1 : cols, by_cols ? rows : 1, {rows * cols}};
}

static struct problem product_of(struct test_shape shape, int64_t batches) {
    static const struct ir_program stores_d = {.written = 1 << SLOT_D};
    return (struct problem){.is_product = true,
                            .sum_type = type_of_sum(shape.type, shape.type),
                            .shortcut = SHORTCUT_SCALE,
                            .m = shape.m,
                            .n = shape.n,
                            .k = shape.k,
                            .batch_count = batches,
                            .batch_rank = batches > 1,
                            .operand_count = SLOT_D + 1,
                            .batch_sizes = {batches},
                            .program = &stores_d,
                            .operands = {dense(shape.type, shape.m, shape.k, shape.a_by_cols),
                                         dense(shape.type, shape.k, shape.n, shape.b_by_cols),
                                         dense(result_type(shape.type), shape.m, shape.n, false)}};
}

struct pick {
    const char *kernel;
    double seconds;
    char reason[REASON_TEXT];
};

static struct pick pick_named(const struct card *card, const struct problem *problem, const char *name) {
    install(card);
    struct description description = {
        .problem = *problem, .a = problem->operands[SLOT_A].type, .b = problem->operands[SLOT_B].type};
    const struct kernel *kernel;
    struct failure failure;
    struct pick pick;
    char unused[REASON_TEXT];
    assert_int_equal(is_scaled(problem)
                         ? table_choose_pass(&table, &description, (struct wish){.name = name},
                                             &description.problem, &kernel, pick.reason, &failure)
                         : table_choose(&table, &description, name, &kernel, pick.reason, &failure),
                     JM_OK);
    pick.kernel = kernel->name;
    pick.seconds = backend.estimate(kernel, problem, unused);
    return pick;
}

static struct pick pick_on(const struct card *card, const struct problem *problem) {
    return pick_named(card, problem, NULL);
}

static struct pick pick_cube(const struct card *card, jm_type type) {
    struct problem problem = product_of((struct test_shape){type, 4096, 4096, .k = 4096}, 1);
    return pick_on(card, &problem);
}

static void the_paired_shapes_take_pairs(void **state) {
    (void)state;
    for (size_t i = 0; i < PAIRED_SHAPE_COUNT; i++) {
        struct problem problem = product_of(paired_shapes[i].shape, 1);
        struct pick pick = pick_named(&H100, &problem, paired_kernel(paired_shapes[i].shape.type));
        if (!strstr(pick.reason, "in pairs") ||
            (strstr(pick.reason, "side by side") != NULL) != paired_shapes[i].side_by_side)
            fail_msg("shape %zu takes %s", i, pick.reason);
    }
}

/* Slices are sized by the estimate, so one that is too low would hold up other clients. */
static void no_estimate_outruns_the_memory(void **state) {
    (void)state;
    static const struct test_shape shapes[] = {
        {JM_BF16, 16384, 16384, .k = 8}, {JM_F32, 16384, 16384, .k = 2}, {JM_S64, 16384, 16384, .k = 1}};
    for (int i = 0; i < 2 * 3; i++) {
        const struct card *card = i % 2 ? &L4 : &H100;
        struct problem problem = product_of(shapes[i / 2], 1);
        problem.shortcut = SHORTCUT_NONE;
        for (; problem.operand_count < SLOT_C + 12; problem.operand_count++)
            problem.operands[problem.operand_count] = dense(JM_F64, problem.m, problem.n, false);
        double input_bytes = 12.0 * sizeof(double) * (double)(problem.m * problem.n);
        assert_true(pick_on(card, &problem).seconds > input_bytes / card->stated.bandwidth);
    }
}

static void only_odd_sizes_are_read_element_by_element(void **state) {
    (void)state;
    struct problem odd = product_of((struct test_shape){JM_BF16, 197, 64, .k = 197}, 1024);
    struct problem aligned = product_of((struct test_shape){JM_BF16, 65536, 64, .k = 4096}, 1);
    assert_string_equal(pick_on(&H100, &odd).kernel, "cuda_unaligned");
    assert_string_equal(pick_on(&H100, &aligned).kernel, "cuda_wgmma");
    assert_string_equal(pick_on(&L4, &aligned).kernel, "cuda_mma");
}

static void f32_avoids_f64_units_that_are_reduced(void **state) {
    (void)state;
    assert_string_equal(pick_cube(&H100, JM_F32).kernel, "cuda_dmma");
    for (int i = 0; i < 2; i++) {
        struct card card = i ? H20 : H800;
        assert_string_equal(pick_cube(&card, JM_F32).kernel, "cuda_ffma");
        assert_string_equal(pick_cube(&card, JM_C64).kernel, "cuda_ffma");
        assert_string_equal(pick_cube(&card, JM_BF16).kernel, "cuda_wgmma");
        card.rates.f32 = card.rates.f16 = 0; /* f32 must already be measured on the right kernel */
        assert_string_equal(pick_cube(&card, JM_F32).kernel, "cuda_ffma");
    }
}

/* Slices are sized by the estimates. Classes leave them out by a factor of 3 at most. */
static void estimates_follow_the_rates(void **state) {
    (void)state;
    static const struct card *const cards[] = {&H100, &H800, &H20, &A100, &RTX_3090, &L4};
    static const jm_type types[] = {JM_F64, JM_F32, JM_BF16};
    for (size_t i = 0; i < sizeof cards / sizeof(void *); i++) {
        const double rates[] = {cards[i]->rates.f64, cards[i]->rates.f32, cards[i]->rates.bf16};
        for (int j = 0; j < 3; j++) {
            double ratio = pick_cube(cards[i], types[j]).seconds * rates[j] / (2.0 * 4096 * 4096 * 4096);
            if (ratio < 1 / 3.0 || ratio > 3)
                fail_msg("card %zu: the estimate for %s is %.2f of the time", i, type_name(types[j]), ratio);
        }
    }
}

static void a_slow_link_is_priced(void **state) {
    (void)state;
    struct problem problem = product_of((struct test_shape){JM_BF16, 16384, 64, .k = 4096}, 1);
    problem.operands[SLOT_A].on_device = false;
    double bytes = 16384 * 4096 * 2.0;
    assert_true(pick_on(&RTX_3090, &problem).seconds > bytes / RTX_3090.rates.link);
    assert_true(pick_on(&H100, &problem).seconds < 2 * bytes / H100.rates.link);
}

static void no_choice_depends_on_the_link(void **state) {
    (void)state;
    for (int64_t side = 64; side <= 16384; side *= 2) {
        struct problem problem = product_of((struct test_shape){JM_BF16, side, side, .k = 1024}, 1);
        for (int slot = 0; slot < problem.operand_count; slot++)
            problem.operands[slot].on_device = false;
        struct card slow = H100;
        slow.rates.link /= 30;
        struct pick expected = pick_on(&H100, &problem), pick = pick_on(&slow, &problem);
        assert_string_equal(pick.kernel, expected.kernel);
        assert_string_equal(pick.reason, expected.reason);
    }
}

/* Every rate reads too low, and any of them half of that again. */
static void a_busy_h100_chooses_as_an_unmeasured_one(void **state) {
    (void)state;
    install(&(struct card){.stated = H100.stated});
    const struct gpu expected = device.gpu;
    install(&(struct card){H100.stated, {1e9, 1e9, 1e9, 1e9, 1e9}}); /* each run waited for its turn */
    assert_int_equal(device.gpu.tensor_slowdown, expected.tensor_slowdown);
    for (int load = 1; load <= 64; load++) {
        for (int halved = 0; halved < 16; halved++) {
            struct card card = H100;
            card.rates.f64 /= load << (halved & 1);
            card.rates.f32 /= load << (halved >> 1 & 1);
            card.rates.bf16 /= load << (halved >> 2 & 1);
            card.rates.f16 /= load << (halved >> 3 & 1);
            install(&card);
            assert_int_equal(device.gpu.f64_slowdown, expected.f64_slowdown);
            assert_int_equal(device.gpu.tensor_slowdown, expected.tensor_slowdown);
        }
    }
}

struct search {
    int64_t m, n, k, results;
    const char *program;
};

static struct passes *split(const struct search *search, struct description **description) {
    static struct memory memory = {.size = UINT64_MAX / 2, .on_device = true};
    struct {
        char *name;
        jm_type type;
        int64_t sizes[2], strides[2];
    } given[] = {{"a", JM_BF16, {search->m, search->k}, {search->k, 1}},
                 {"b", JM_BF16, {search->k, search->n}, {1, search->k}},
                 {"g", JM_F32, {1, search->n}, {search->n, 1}},
                 {"i", JM_S64, {search->m, search->results}, {search->results, 1}}};
    Jm__Operand operands[4], *pointers[4];
    struct binding binding = {.memory = {&memory, &memory, &memory, &memory}};
    for (int i = 0; i < 4; i++) {
        jm__operand__init(pointers[i] = &operands[i]);
        operands[i].name = given[i].name;
        operands[i].has_type = true;
        operands[i].type = (Jm__Type)given[i].type;
        operands[i].n_sizes = operands[i].n_strides = 2;
        operands[i].sizes = given[i].sizes;
        operands[i].strides = given[i].strides;
    }
    Jm__Job job = JM__JOB__INIT;
    job.kind = JM__JOB__KIND__GEMM;
    job.program = (char *)search->program;
    job.operands = pointers;
    job.n_operands = 4;
    struct passes *passes = NULL;
    struct failure failure;
    char reason[REASON_TEXT];
    if (description_build(&job, &binding, description, &failure) ||
        passes_make(&table, *description, (struct pass_limits){.arena_bytes = ARENA_BYTES}, &passes, reason,
                    &failure))
        fail_msg("%s", failure.text);
    return passes;
}

static void searches_never_store_their_scores(void **state) {
    (void)state;
    static const struct search searches[] = {{1, 1000000, 384, 10, "i = row_argtop(acc + g, 10)"},
                                             {12, 1000000, 384, 10, "i = row_argtop(acc + g, 10)"},
                                             {256, 1000000, 384, 10, "i = row_argtop(acc + g, 10)"},
                                             {1024, 10000000, 384, 10, "i = row_argtop(acc + g, 10)"},
                                             {1, 1000000, 384, 100, "i = row_argtop(acc + g, 100)"},
                                             {256, 1000000, 384, 1000, "i = row_argtop(acc + g, 1000)"},
                                             {1024, 10000000, 384, 1000, "i = row_argtop(acc + g, 1000)"},
                                             {1000000, 1024, 128, 64, "i = row_argtop(acc + g, 64)"},
                                             {4096, 1000000, 128, 16, "i = row_argtop(acc + g, 16)"},
                                             {1000000, 1024, 128, 1, "i = row_argmin(g - 2*acc)"}};
    for (size_t i = 0; i < 2 * sizeof searches / sizeof *searches; i++) {
        install(i % 2 ? &A100 : &H100);
        struct description *description;
        struct passes *passes = split(&searches[i / 2], &description);
        assert_string_equal(passes->main->name, i % 2 ? "cuda_mma_reduce" : "cuda_wgmma_reduce");
        passes_free(passes);
        description_free(description);
    }
}

/* What a merge, and a new length, rely on. */
static struct problem four_bit_layer(int64_t m, int64_t n, int64_t k) {
    struct problem problem = product_of((struct test_shape){JM_BF16, m, n, .k = k}, 1);
    problem.features = FEATURE_SCALED;
    problem.operands[SLOT_B] = dense(JM_U4, k / 2, n, true);
    problem.scalings[SLOT_B] = (struct scaling){(int8_t)problem.operand_count, 0, 128, 1};
    problem.operands[problem.operand_count++] = dense(JM_BF16, k / 128, n, true);
    return problem;
}

/* They can then be merged, and the event loop launches them. */
static void few_rows_of_narrow_weights_keep_one_order(void **state) {
    (void)state;
    static const int64_t layers[][2] = {
        {28672, 8192}, {4096, 4096}, {4096, 14336}, {152064, 8192}, {384, 1536}};
    const struct card *const cards[] = {&H100, &A100, &RTX_3090};
    for (size_t i = 0; i < 3 * sizeof layers / sizeof *layers; i++) {
        uint32_t order = 0;
        for (int64_t m = 1; m <= 16; m += 5) {
            struct problem problem = four_bit_layer(m, layers[i / 3][0], layers[i / 3][1]);
            struct pick pick = pick_on(cards[i % 3], &problem);
            assert_string_equal(pick.kernel, "cuda_mma_narrow");
            struct plan plan = {.family = &narrow_family};
            plan_orient(&plan, &problem);
            assert_true(plan_slices(&plan, narrow_family.kernels, pick.reason));
            order = order ? order : plan.choice.sum_order;
            assert_true(order && plan.choice.sum_order == order &&
                        plan.choice.workspace <= direct_workspace_bytes());
        }
    }
    struct problem many = four_bit_layer(512, 28672, 8192);
    struct pick pick = pick_on(&H100, &many);
    assert_string_equal(pick.kernel, "cuda_wgmma_narrow");
    assert_non_null(strstr(pick.reason, "256x128 tiles"));
}

static void few_rows_of_narrow_weights_fill_an_h100(void **state) {
    (void)state;
    static const struct {
        int64_t n, k;
        const char *tiles;
    } layers[] = {{28672, 8192, "16x224 "}, {14336, 4096, "16x64 "}, {4096, 14336, "16x128 "}};
    for (size_t i = 0; i < sizeof layers / sizeof *layers; i++) {
        struct problem problem = four_bit_layer(16, layers[i].n, layers[i].k);
        struct pick pick = pick_on(&H100, &problem);
        assert_non_null(strstr(pick.reason, layers[i].tiles));
    }
}

static void a_layer_is_summed_and_compiled_alike_at_any_height(void **state) {
    (void)state;
    static const struct test_shape shapes[] = {{JM_BF16, 0, 384, .k = 1536},
                                               {JM_BF16, 0, 1152, .k = 384},
                                               {JM_F32, 0, 384, .k = 384},
                                               {JM_F16, 0, 4096, .k = 11008}};
    for (size_t i = 0; i < 2 * sizeof shapes / sizeof *shapes; i++) {
        const struct kernel *first_kernel = NULL;
        struct entry siblings[MOST_SIBLINGS];
        uint32_t order = 0;
        int count = 0;
        install(i % 2 ? &A100 : &H100);
        for (struct test_shape shape = shapes[i / 2]; (shape.m += 1 + shape.m / 4) < 20000;) {
            struct description description = {
                .problem = product_of(shape, 1), .a = shape.type, .b = shape.type};
            description.problem.in_graph = true;
            const struct kernel *kernel;
            char reason[REASON_TEXT];
            struct plan plan;
            assert_int_equal(table_choose(&table, &description, NULL, &kernel, reason, &(struct failure){0}),
                             JM_OK);
            const struct origin *origin = kernel->detail;
            plan_orient(&plan, &description.problem);
            plan.family = origin->family;
            assert_true(plan_slices(&plan, origin->kernel, reason));
            if (!first_kernel) {
                first_kernel = kernel;
                order = plan.choice.sum_order;
                siblings[0] = plan.choice.entries[0];
                count = !plan.choice.siblings
                            ? 1
                            : plan.choice.siblings(origin->kernel, &device.gpu, &plan.slicing.full, siblings);
            }
            assert_ptr_equal(kernel, first_kernel);
            assert_true(order && plan.choice.sum_order == order && !plan.carry_bytes);
            bool is_listed = false;
            for (int j = 0; j < count; j++)
                is_listed |= strcmp(siblings[j].name, plan.choice.entries[0].name) == 0 &&
                             strcmp(siblings[j].arguments, plan.choice.entries[0].arguments) == 0;
            assert_true(is_listed);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_paired_shapes_take_pairs),
                                       cmocka_unit_test(no_estimate_outruns_the_memory),
                                       cmocka_unit_test(only_odd_sizes_are_read_element_by_element),
                                       cmocka_unit_test(f32_avoids_f64_units_that_are_reduced),
                                       cmocka_unit_test(estimates_follow_the_rates),
                                       cmocka_unit_test(a_slow_link_is_priced),
                                       cmocka_unit_test(a_layer_is_summed_and_compiled_alike_at_any_height),
                                       cmocka_unit_test(few_rows_of_narrow_weights_keep_one_order),
                                       cmocka_unit_test(few_rows_of_narrow_weights_fill_an_h100),
                                       cmocka_unit_test(searches_never_store_their_scores),
                                       cmocka_unit_test(no_choice_depends_on_the_link),
                                       cmocka_unit_test(a_busy_h100_chooses_as_an_unmeasured_one)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
