/* The floating-point flags and traps of offloaded calls, with the least staging so that there are many
 * slices. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <dlfcn.h>
#include <fenv.h>
#include <float.h>
#include <jm.h>
#include <math.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* ROW lies past the last whole cache line of a column of a, and DEPTH of one of b. */
enum { M = 301, N = 400, K = 37, ROW = M - 1, COLUMN = 333, DEPTH = K - 1 };
enum { OVERFLOWED = FE_OVERFLOW | FE_INEXACT, UNDERFLOWED = FE_UNDERFLOW | FE_INEXACT };

typedef void gemm(const char *, const char *, const int *, const int *, const int *, const void *,
                  const void *, const int *, const void *, const int *, const void *, void *, const int *);
gemm sgemm_, dgemm_, cgemm_, zgemm_;
void zherk_(const char *, const char *, const int *, const int *, const double *, const void *, const int *,
            const double *, void *, const int *);

static int submitted;
static bool daemon_fails;

jm_status jm_submit(jm_queue *queue, const jm_job *job, jm_ticket *ticket) {
    __typeof__(jm_submit) *real = dlsym(RTLD_NEXT, "jm_submit");
    submitted++;
    return daemon_fails ? JM_ERROR_LIMIT : real(queue, job, ticket);
}

/* Everything is `fill` but for a(ROW, DEPTH), b(DEPTH, COLUMN) and c(ROW, COLUMN). */
struct trial {
    double a, b, c, alpha, beta, fill;
    int flags;
};

struct variant {
    gemm *function;
    bool narrow, pairs, a_by_rows;
    int m; /* libjmblas turns the product round if this exceeds N */
    int row, depth;
};

static const struct variant plain = {dgemm_, false, false, false, M, ROW, DEPTH};
static double a[2 * 2 * M * K], b[2 * K * N], c[2 * 2 * M * N];

static void put(struct variant variant, void *array, int index, double value) {
    for (int part = 0; part <= variant.pairs; part++)
        if (variant.narrow)
            ((float *)array)[(index << variant.pairs) + part] = part ? 0 : (float)value;
        else
            ((double *)array)[(index << variant.pairs) + part] = part ? 0 : value;
}

static int flags_from(struct variant variant, struct trial trial, int traps) {
    int m = variant.m, n = N, k = K;
    double alpha[2], beta[2];
    put(variant, alpha, 0, trial.alpha);
    put(variant, beta, 0, trial.beta);
    for (int i = 0; i < m * k; i++)
        put(variant, a, i, trial.fill);
    for (int i = 0; i < k * n; i++)
        put(variant, b, i, trial.fill);
    for (int i = 0; i < m * n; i++)
        put(variant, c, i, trial.fill);
    put(variant, a, variant.a_by_rows ? variant.row * k + variant.depth : variant.depth * m + variant.row,
        trial.a);
    put(variant, b, COLUMN * k + variant.depth, trial.b);
    put(variant, c, COLUMN * m + variant.row, trial.c);
    submitted = 0;
    feclearexcept(FE_ALL_EXCEPT);
    feenableexcept(traps);
    variant.function(variant.a_by_rows ? "T" : "N", "N", &m, &n, &k, alpha, a, variant.a_by_rows ? &k : &m, b,
                     &k, beta, c, &m);
    int flags = fetestexcept(FE_ALL_EXCEPT);
    fedisableexcept(traps);
    return flags;
}

static void expect_flags(struct variant variant, const struct trial *trials, size_t count) {
    for (size_t i = 0; i < count; i++) {
        int flags = flags_from(variant, trials[i], 0);
        if (flags != trials[i].flags || !submitted)
            fail_msg("trial %zu, narrow %d, pairs %d, by rows %d, m %d: flags %#x after %d jobs", i,
                     variant.narrow, variant.pairs, variant.a_by_rows, variant.m, flags, submitted);
    }
}

static void flags_are_those_of_the_arithmetic(void **state) {
    (void)state;
    static gemm *const functions[] = {dgemm_, sgemm_, zgemm_, cgemm_};
    for (int i = 0; i < 12; i++) {
        int layout = i / 4;
        struct variant variant = {
            functions[i % 4],  i & 1, i & 2, layout == 1, layout == 2 ? 2 * M : M, layout ? 5 + i : ROW,
            layout ? i : DEPTH};
        double huge = variant.narrow ? 0x1p100 : 0x1p800, tiny = 1 / huge,
               denormal = variant.narrow ? 0x1p-140 : 0x1p-1060;
        const struct trial trials[] = {
            {1, 1, 1, 1, 1, 1, 0},
            {0.1, 0.1, 1, 1, 0, 0.1, FE_INEXACT},
            {huge, huge, 1, 1, 0, 1, OVERFLOWED},
            {huge, 1, 1, huge, 0, 1, OVERFLOWED},
            {1, 1, huge, 1, huge, 0, OVERFLOWED},
            {huge, tiny, 0, 1, 0, 0, 0},
            {NAN, huge, 1, 1, 1, 0, 0},
            {1, NAN, 1, 1, 0, 1, 0},
            {1, 1, NAN, 1, 2, 1, 0},
            {1, 1, 1, NAN, 0, 1, 0},
            {INFINITY, 0, 1, 1, 0, 1, FE_INVALID},
            {0, INFINITY, 1, 1, 0, 1, FE_INVALID},
            {tiny, tiny, 0, 1, 0, 0, UNDERFLOWED},
            {tiny, 1, 0, tiny, 0, 0, UNDERFLOWED},
            {denormal, 1, 0, 1, 0, 0, 0},
        };
        expect_flags(variant, trials, sizeof trials / sizeof *trials);
    }
    /* In a complex product, an infinity also meets an imaginary 0. */
    const struct trial real[] = {{INFINITY, 1, 1, 1, 1, 1, 0},
                                 {INFINITY, 1, -INFINITY, 1, 1, 1, FE_INVALID},
                                 {__builtin_nans(""), 1, 1, 1, 0, 1, FE_INVALID}};
    expect_flags(plain, real, sizeof real / sizeof *real);
}

static void every_place_in_a_short_line_counts(void **state) {
    (void)state;
    float x[20], one = 1, zero = 0, y[20], result;
    for (int k = 1, single = 1; k <= 20; k++)
        for (int place = 0; place < k; place++) {
            for (int i = 0; i < k; i++) {
                x[i] = i == place ? FLT_MAX : 0;
                y[i] = 2;
            }
            feclearexcept(FE_ALL_EXCEPT);
            sgemm_("T", "N", &single, &single, &k, &one, x, &k, y, &k, &zero, &result, &single);
            assert_int_equal(fetestexcept(FE_ALL_EXCEPT), OVERFLOWED);
        }
}

static void nan_elsewhere_hides_no_overflow(void **state) {
    (void)state;
    flags_from(plain, (struct trial){1e200, 1e200, 1, 1, 0, 1, 0}, 0);
    int m = M, n = N, k = K;
    double one = 1, zero = 0;
    a[0] = b[0] = NAN;
    feclearexcept(FE_ALL_EXCEPT);
    dgemm_("N", "N", &m, &n, &k, &one, a, &m, b, &k, &zero, c, &m);
    assert_int_equal(fetestexcept(FE_ALL_EXCEPT), OVERFLOWED);
}

static void a_triangle_raises_flags_but_not_for_its_unread_parts(void **state) {
    (void)state;
    int n = M, k = K;
    double one = 1, two = 2;
    for (int overflows = 0; overflows < 2; overflows++) {
        for (int i = 0; i < 2 * M * K; i++)
            a[i] = i == 2 * ROW && overflows ? 1e200 : i % 2 == 0;
        for (int i = 0; i < 2 * M * M; i++)
            c[i] = i / 2 % M + (i % 2 == 0) > i / 2 / M ? 1 : DBL_MAX;
        feclearexcept(FE_ALL_EXCEPT);
        zherk_("L", "N", &n, &k, &one, a, &n, &two, c, &n);
        assert_int_equal(fetestexcept(FE_ALL_EXCEPT), overflows ? OVERFLOWED : 0);
    }
}

static int signal_from(struct trial trial, bool fails) {
    pid_t child = fork();
    if (child == 0) {
        signal(SIGFPE, SIG_DFL);
        daemon_fails = fails;
        flags_from(plain, trial, FE_OVERFLOW | FE_INVALID | FE_DIVBYZERO | FE_UNDERFLOW);
        _exit(!submitted || c[0] != trial.alpha * K);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status) || WEXITSTATUS(status) == 0);
    return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

static void only_a_real_exception_traps(void **state) {
    (void)state;
    for (int fails = 0; fails < 2; fails++) {
        assert_int_equal(signal_from((struct trial){1, 1, 1, 0x1p200, 0, 1, 0}, fails), 0);
        assert_int_equal(signal_from((struct trial){NAN, 1, 1, 0x1p-200, 0, 1, 0}, fails), 0);
        assert_int_equal(signal_from((struct trial){1e200, 1e200, 1, 1, 0, 1, 0}, fails), SIGFPE);
    }
}

static void directed_rounding_is_kept(void **state) {
    (void)state;
    fesetround(FE_UPWARD);
    flags_from(plain, (struct trial){0x1p-80, 1, 0, 1, 0, 1, 0}, 0);
    int rounding = fegetround();
    fesetround(FE_TONEAREST);
    assert_int_equal(rounding, FE_UPWARD);
    assert_true(c[ROW] > K - 1);
}

int main(void) {
    setenv("JM_BLAS_MIN", "0", true);
    setenv("JM_BLAS_STAGING", "1", true);
    setenv("OPENBLAS_NUM_THREADS", "1", true);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(flags_are_those_of_the_arithmetic),
        cmocka_unit_test(every_place_in_a_short_line_counts),
        cmocka_unit_test(nan_elsewhere_hides_no_overflow),
        cmocka_unit_test(a_triangle_raises_flags_but_not_for_its_unread_parts),
        cmocka_unit_test(only_a_real_exception_traps),
        cmocka_unit_test(directed_rounding_is_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
