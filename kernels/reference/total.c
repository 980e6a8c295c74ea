#include "kernels/reference/total.h"

enum {
    BLOCK_ADDITIONS = 256,
    EXP_LOG_ULPS = 64, /* of the exponentials, their arguments and the logarithm, in a log-sum-exp */
    SHIFT_ULPS = 8     /* of taking the greatest term out, and putting it back */
};

struct total total_start(enum ir_reduction reduction, jm_type type) {
    return (struct total){reduction,
                          type,
                          .integers = range_of(0),
                          .low.greatest = -INFINITY,
                          .high.greatest = -INFINITY,
                          .is_whole_numbers = true};
}

static void accumulate(struct running_sum *running, long double term) {
    long double sum = running->sum + term, from_term = sum - running->sum;
    running->lost += (running->sum - (sum - from_term)) + (term - from_term);
    running->sum = sum;
}

static void add_term(struct total_end *end, long double term) {
    if (isinf(term))
        end->infinite += term;
    else
        accumulate(&end->finite, term);
}

static void add_exponential(struct total_end *end, long double term) {
    if (term > end->greatest) {
        long double scale = expl(end->greatest - term);
        end->finite = (struct running_sum){end->finite.sum * scale, end->finite.lost * scale};
        end->greatest = term;
    }
    if (isfinite(term))
        accumulate(&end->finite, expl(term - end->greatest));
}

void total_add(struct total *total, struct range term) {
    total->count++;
    total->may_be_nan |= term.has_nan;
    if (type_is_integer(total->type)) {
        total->integers = integer_operation(IR_ADD, total->type, total->integers, term);
    } else if (!range_has_numbers(term)) {
        total->is_nan = true;
    } else if (total->reduction == REDUCE_LOGSUMEXP) {
        add_exponential(&total->low, term.low);
        add_exponential(&total->high, term.high);
    } else {
        add_term(&total->low, term.low);
        add_term(&total->high, term.high);
        total->magnitude += isinf(term.low) && term.low == term.high ? 0 : range_magnitude(term);
        total->is_whole_numbers =
            total->is_whole_numbers && term.low == term.high && term.low == rintl(term.low);
    }
}

/* The most additions that one term may pass through. A pairwise sum has fewer, and so has a blocked one. */
static long double allowed_depth(const struct total *total) {
    long double count = total->count;
    return fminl(fmaxl(count - 1, 0), BLOCK_ADDITIONS + sqrtl(count));
}

static long double finite_sum(const struct total_end *end) {
    return end->finite.sum + end->finite.lost;
}

static struct range sum_result(const struct total *total) {
    struct precision precision = precision_of(total->type);
    bool is_exact = total->is_whole_numbers && total->magnitude <= 2 / precision.ulp;
    long double error = is_exact ? 0 : allowed_depth(total) * precision.ulp / 2 * total->magnitude;
    if (!(total->magnitude + error <= precision.largest))
        return ANY_RANGE;
    if (total->low.infinite != 0)
        return range_of(total->low.infinite);
    struct range sum = {finite_sum(&total->low) - error, finite_sum(&total->high) + error, false};
    return range_rounded(sum.low == 0 || sum.high == 0 ? range_union(sum, ZERO_RANGE) : sum, total->type);
}

/* `direction` is -1 for the lowest that the result may be, and 1 for the highest. */
static long double log_sum_end(const struct total *total, const struct total_end *end, int direction) {
    if (isinf(end->greatest))
        return end->greatest;
    long double exact = end->greatest + logl(finite_sum(end));
    long double ulps =
        EXP_LOG_ULPS + allowed_depth(total) + SHIFT_ULPS * fmaxl(fabsl(end->greatest), fabsl(exact));
    return exact + direction * ulps * precision_of(total->type).ulp;
}

static struct range real_result(const struct total *total) {
    if (total->reduction == REDUCE_LOGSUMEXP)
        return range_rounded(
            (struct range){log_sum_end(total, &total->low, -1), log_sum_end(total, &total->high, 1), false},
            total->type);
    if (total->reduction == REDUCE_SUM)
        return sum_result(total);
    return real_operation(IR_DIVIDE, total->type, (struct range[]){sum_result(total), range_of(total->count)},
                          2);
}

struct range total_result(const struct total *total) {
    if (type_is_integer(total->type))
        return total->integers;
    struct range result = total->is_nan ? EMPTY_RANGE : real_result(total);
    result.has_nan |= total->may_be_nan;
    return result;
}
