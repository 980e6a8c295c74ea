/* libjmblas with offload forced and the least staging, so that small matrices are sliced in every way.
 * The entries are small integers, which makes each result exact, whatever the order of its sum. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <dlfcn.h>
#include <jm.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/types.h"

enum { ROW_MAJOR = 101, COLUMN_MAJOR, NO_TRANS = 111, TRANS, CONJ_TRANS, UPPER = 121, LOWER };
enum { PADDING = 3, LONG = 1100 /* past the longest block of any type */ };

struct trial {
    const char *routine;
    int order, trans_a, trans_b_or_uplo, m, n, k;
    double alpha[2], beta[2];
};

static void *system_blas;

/* These two stand between libjmblas and libjm. They count, and the call numbered `fail_at` fails. */
static atomic_int libjm_calls;
static int fail_at;

jm_status jm_submit(jm_queue *queue, const jm_job *job, jm_ticket *ticket) {
    __typeof__(jm_submit) *real = dlsym(RTLD_NEXT, "jm_submit");
    return ++libjm_calls == fail_at ? JM_ERROR_LIMIT : real(queue, job, ticket);
}

jm_status jm_wait(jm_queue *queue, jm_ticket ticket, int timeout_ms, jm_report *report) {
    __typeof__(jm_wait) *real = dlsym(RTLD_NEXT, "jm_wait");
    return ++libjm_calls == fail_at ? JM_ERROR_DEVICE_LOST : real(queue, ticket, timeout_ms, report);
}

static jm_type type_of(const struct trial *trial) {
    char letter = trial->routine[0];
    return letter == 's' ? JM_F32 : letter == 'd' ? JM_F64 : letter == 'c' ? JM_C64 : JM_C128;
}

struct matrix {
    void *data;
    size_t bytes;
    int pitch;
};

/* Filled with NaN if the seed is 0. */
static struct matrix make_matrix(const struct trial *trial, int trans, int rows, int columns, unsigned seed) {
    bool by_rows = (trial->order == ROW_MAJOR) == (trans == NO_TRANS);
    int pitch = (by_rows ? columns : rows) + PADDING;
    jm_type part = type_part(type_of(trial));
    size_t bytes = (size_t)pitch * (by_rows ? rows : columns) * type_size(type_of(trial));
    void *data = malloc(bytes);
    if (!data)
        abort();
    for (size_t i = 0; i < bytes / type_size(part); i++) {
        double value = seed ? (double)((i + seed) * 2654435761u >> 13 & 7) + 1 : NAN;
        if (part == JM_F32)
            ((float *)data)[i] = (float)value;
        else
            ((double *)data)[i] = value;
    }
    return (struct matrix){data, bytes, pitch};
}

#define CALL(SCALAR, alpha, beta)                                                                           \
    (is_gemm ? ((void (*)(int, int, int, int, int, int, SCALAR, void *, int, void *, int, SCALAR, void *,   \
                          int))function)(trial->order, trial->trans_a, trial->trans_b_or_uplo, trial->m,    \
                                         trial->n, trial->k, alpha, a.data, a.pitch, b.data, b.pitch, beta, \
                                         c.data, c.pitch)                                                   \
             : ((void (*)(int, int, int, int, int, SCALAR, void *, int, SCALAR, void *, int))function)(     \
                   trial->order, trial->trans_b_or_uplo, trial->trans_a, trial->n, trial->k, alpha, a.data, \
                   a.pitch, beta, c.data, c.pitch))

static struct matrix result_from(void *library, const struct trial *trial) {
    char name[16];
    snprintf(name, sizeof name, "cblas_%s", trial->routine);
    void *function = dlsym(library, name);
    bool is_gemm = strstr(name, "gemm"), narrow = type_part(type_of(trial)) == JM_F32;
    bool by_value = !type_is_complex(type_of(trial)) || strstr(name, "herk");
    /* What BLAS must not read is NaN. The system's gets numbers there, in case it does. */
    bool has_a = trial->alpha[0] != 0 || library == system_blas;
    struct matrix a = make_matrix(trial, trial->trans_a, trial->m, trial->k, has_a);
    struct matrix b = make_matrix(trial, trial->trans_b_or_uplo, trial->k, trial->n, 2 * has_a);
    struct matrix c = make_matrix(trial, NO_TRANS, trial->m, trial->n, trial->beta[0] != 0 ? 3 : 0);
    float alpha[2] = {(float)trial->alpha[0], (float)trial->alpha[1]};
    float beta[2] = {(float)trial->beta[0], (float)trial->beta[1]};
    if (!by_value)
        CALL(const void *, narrow ? (void *)alpha : trial->alpha, narrow ? (void *)beta : trial->beta);
    else if (narrow)
        CALL(float, alpha[0], beta[0]);
    else
        CALL(double, trial->alpha[0], trial->beta[0]);
    free(a.data);
    free(b.data);
    return c;
}

/* Zeros of either sign are alike. */
static bool same_values(jm_type part, struct matrix x, struct matrix y) {
    for (size_t i = 0; i < x.bytes / type_size(part); i++) {
        double ours = part == JM_F32 ? ((float *)x.data)[i] : ((double *)x.data)[i];
        double theirs = part == JM_F32 ? ((float *)y.data)[i] : ((double *)y.data)[i];
        if (ours != theirs && !(isnan(ours) && isnan(theirs)))
            return false;
    }
    return true;
}

static bool is_right(const struct trial *trial) {
    struct matrix ours = result_from(RTLD_DEFAULT, trial), theirs = result_from(system_blas, trial);
    bool same = same_values(type_part(type_of(trial)), ours, theirs);
    if (!same)
        fprintf(stderr, "wrong: %s, options %d %d %d, %d x %d x %d, beta %g, failing call %d\n",
                trial->routine, trial->order, trial->trans_a, trial->trans_b_or_uplo, trial->m, trial->n,
                trial->k, trial->beta[0], fail_at);
    free(ours.data);
    free(theirs.data);
    return same;
}

static void expect_right_on_daemon(struct trial trial) {
    int before = libjm_calls;
    assert_true(is_right(&trial));
    assert_true(libjm_calls >= before + 2);
}

static void gemm_is_right_however_it_is_cut(void **state) {
    (void)state;
    static const char *const names[] = {"sgemm", "dgemm", "cgemm", "zgemm"};
    static const int shapes[][3] = {{LONG, 70, 9}, {31, 90, LONG}, {130, 600, 40}, {1, 1, 1}};
    for (int i = 0; i < 4 * 4 * 9; i++) {
        const int *shape = shapes[i / 9 % 4];
        expect_right_on_daemon((struct trial){names[i / 36],
                                              ROW_MAJOR + i % 2,
                                              NO_TRANS + i % 3,
                                              NO_TRANS + i / 3 % 3,
                                              shape[0],
                                              shape[1],
                                              shape[2],
                                              {2, -1},
                                              {3, 2}});
    }
    expect_right_on_daemon((struct trial){"sgemm", ROW_MAJOR, TRANS, NO_TRANS, LONG, LONG, 3, {1}, {1}});
}

static void triangles_are_right_however_they_are_cut(void **state) {
    (void)state;
    static const char *const names[] = {"ssyrk", "dsyrk", "csyrk", "zsyrk", "cherk", "zherk"};
    for (int i = 0; i < 6 * 8; i++) {
        const char *name = names[i / 8];
        int trans = i & 1 ? NO_TRANS : name[1] == 'h' ? CONJ_TRANS : TRANS;
        int n = i & 4 ? 70 : name[0] == 's' ? LONG : 650, k = i & 4 ? LONG : 5;
        int order = ROW_MAJOR + (i / 8 + i / 4) % 2;
        expect_right_on_daemon(
            (struct trial){name, order, trans, UPPER + i / 2 % 2, n, n, k, {2, -1}, {3, 2}});
    }
}

static void a_large_new_result_is_right(void **state) {
    (void)state;
    enum { SIDE = 777 };
    void (*gemm)(int, int, int, int, int, int, double, double *, int, double *, int, double, double *, int) =
        dlsym(RTLD_DEFAULT, "cblas_dgemm");
    double factor[SIDE], *c = calloc((size_t)SIDE * SIDE, sizeof *c);
    assert_non_null(c);
    for (int i = 0; i < SIDE; i++)
        factor[i] = i;
    gemm(ROW_MAJOR, NO_TRANS, NO_TRANS, SIDE, SIDE, 1, 1, factor, 1, factor, SIDE, 0, c, SIDE);
    for (int i = 0; i < SIDE * SIDE; i++)
        assert_true(c[i] == factor[i / SIDE] * factor[i % SIDE]);
    free(c);
}

static void zero_scalars_keep_nan_out(void **state) {
    (void)state;
    expect_right_on_daemon((struct trial){"dgemm", ROW_MAJOR, NO_TRANS, NO_TRANS, 40, 300, LONG, {2}, {0}});
    expect_right_on_daemon((struct trial){"cherk", COLUMN_MAJOR, NO_TRANS, LOWER, 300, 300, 7, {2}, {0}});
    expect_right_on_daemon((struct trial){"zgemm", COLUMN_MAJOR, TRANS, NO_TRANS, 40, 30, 20, {0}, {3, 2}});
    expect_right_on_daemon((struct trial){"sgemm", COLUMN_MAJOR, NO_TRANS, TRANS, 40, 30, 20, {0}, {0}});
}

enum { CHILD_WRONG = 1, CHILD_NEVER_FAILED };

/* Each try runs in a child, which must make a connection of its own. */
static int outcome_with_failure(const struct trial *trial, int failing_call) {
    pid_t child = fork();
    if (child == 0) {
        libjm_calls = 0;
        fail_at = failing_call;
        _exit(!is_right(trial) ? CHILD_WRONG : libjm_calls < fail_at ? CHILD_NEVER_FAILED : 0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status);
}

static void beta_is_applied_once_wherever_the_daemon_fails(void **state) {
    (void)state;
    static const struct trial trials[] = {
        {"dgemm", ROW_MAJOR, NO_TRANS, TRANS, 150, 120, 700, {2}, {3}},
        {"zgemm", COLUMN_MAJOR, CONJ_TRANS, NO_TRANS, 400, 100, 9, {2, 1}, {3, -1}},
        {"zherk", ROW_MAJOR, CONJ_TRANS, UPPER, 210, 210, 9, {2}, {3}},
        {"ssyrk", COLUMN_MAJOR, NO_TRANS, UPPER, 400, 400, 9, {2}, {3}},
    };
    for (size_t i = 0; i < sizeof trials / sizeof *trials; i++) {
        int failing_call = 1, outcome;
        while ((outcome = outcome_with_failure(&trials[i], failing_call)) == 0)
            failing_call++;
        assert_int_equal(outcome, CHILD_NEVER_FAILED);
        assert_true(failing_call > 8);
    }
}

static const struct trial several_panels = {"dgemm", ROW_MAJOR, TRANS, NO_TRANS, 300, 200, 50, {2}, {3}};

static void *repeat_trial(void *wrong) {
    for (int i = 0; i < 10; i++)
        *(atomic_int *)wrong += !is_right(&several_panels);
    return NULL;
}

static void threads_may_call_at_once(void **state) {
    (void)state;
    atomic_int wrong = 0;
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, repeat_trial, &wrong), 0);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(wrong, 0);
}

/* Referring to one of its names keeps libjmblas among the libraries that this program loads. */
void dgemm_(void);

int main(void) {
    setenv("JM_BLAS_MIN", "0", true);
    setenv("JM_BLAS_STAGING", "1", true);
    setenv("OPENBLAS_NUM_THREADS", "1", true);
    system_blas = dlopen("libblas.so.3", RTLD_NOW);
    if (!system_blas || dlsym(RTLD_DEFAULT, "dgemm_") != (void *)dgemm_)
        return EXIT_FAILURE;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gemm_is_right_however_it_is_cut),
        cmocka_unit_test(triangles_are_right_however_they_are_cut),
        cmocka_unit_test(a_large_new_result_is_right),
        cmocka_unit_test(zero_scalars_keep_nan_out),
        cmocka_unit_test(beta_is_applied_once_wherever_the_daemon_fails),
        cmocka_unit_test(threads_may_call_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
