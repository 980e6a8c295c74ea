/* Both questions come down to one: can a sum of terms, each a multiple of its step, land in a given range? */
#include "server/worker/plan/overlap.h"

#include <stdlib.h>

struct term {
    int64_t step, most; /* its values are step * (0 to most) */
    int64_t reach, gcd; /* of this term and the smaller ones together */
};

struct sum {
    int count;
    struct term terms[2 * (JM_MAX_RANK + 1) + 1]; /* largest step first, then one of zeros */
};

static void add_term(struct sum *sum, int64_t step, int64_t most) {
    if (step == 0 || most == 0)
        return;
    int place = 0;
    while (sum->terms[place].step > step)
        place++;
    if (sum->terms[place].step < step) {
        for (int i = sum->count++; i > place; i--)
            sum->terms[i] = sum->terms[i - 1];
        sum->terms[place] = (struct term){.step = step};
    }
    sum->terms[place].most += most;
}

static int64_t gcd(int64_t a, int64_t b) {
    while (b) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

static enum overlap search(const struct term *term, int64_t low, int64_t high, int *budget) {
    if (high < 0 || low > term->reach)
        return DISJOINT;
    if (low <= 0)
        return OVERLAPPING;
    if (high - high % term->gcd < low)
        return DISJOINT;
    int64_t needed = low - term[1].reach;
    int64_t first = needed <= 0 ? 0 : (needed + term->step - 1) / term->step;
    for (int64_t count = first; count <= term->most && count * term->step <= high; count++) {
        if (--*budget < 0)
            return UNDECIDED;
        enum overlap rest = search(term + 1, low - count * term->step, high - count * term->step, budget);
        if (rest != DISJOINT)
            return rest;
    }
    return DISJOINT;
}

static enum overlap lands_in(struct sum *sum, int64_t low, int64_t high, int *budget) {
    for (int i = sum->count - 1; i >= 0; i--) {
        struct term *term = &sum->terms[i];
        term->reach = term[1].reach + term->step * term->most;
        term->gcd = gcd(term->step, term[1].gcd);
    }
    return search(sum->terms, low, high, budget);
}

/* Adds the view's terms, and returns its lowest element's byte (direction -1) or its highest's (1). */
static int64_t add_view(struct sum *sum, const struct footprint *view, int direction) {
    int64_t end = view->start;
    for (int i = 0; i < view->rank; i++) {
        if (view->sizes[i] == 1)
            continue;
        int64_t step = view->strides[i] * view->element_size;
        add_term(sum, llabs(step), view->sizes[i] - 1);
        if (step * direction > 0)
            end += step * (view->sizes[i] - 1);
    }
    return end;
}

enum overlap overlap_between(const struct footprint *one, const struct footprint *other, int *budget) {
    struct sum sum = {0};
    int64_t lowest = add_view(&sum, one, -1);
    int64_t gap = add_view(&sum, other, 1) - lowest;
    return lands_in(&sum, gap - one->element_size + 1, gap + other->element_size - 1, budget);
}

enum overlap overlap_within(const struct footprint *view, int *budget) {
    /* Take each dimension as the first in which two indices differ; the later ones may differ either way. */
    for (int first = 0; first < view->rank; first++) {
        if (view->sizes[first] == 1)
            continue;
        struct sum sum = {0};
        int64_t target = -llabs(view->strides[first]);
        add_term(&sum, -target, view->sizes[first] - 2);
        for (int i = first + 1; i < view->rank; i++) {
            if (view->sizes[i] == 1 || view->strides[i] == 0)
                continue;
            add_term(&sum, llabs(view->strides[i]), 2 * (view->sizes[i] - 1));
            target += llabs(view->strides[i]) * (view->sizes[i] - 1);
        }
        enum overlap found = lands_in(&sum, target, target, budget);
        if (found != DISJOINT)
            return found;
    }
    return DISJOINT;
}
