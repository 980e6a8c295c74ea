#include "kernels/reference/ranking.h"

#include <stdlib.h>

#include "proto/arithmetic.h"

enum { SPARE_ENTRIES = 16 }; /* beyond k, for the runners-up */

/* Past any f64, so that NaN can lie above infinity. */
#define INFINITE_SCORE 0x1p2000L
#define NAN_SCORE 0x1p2001L

bool ranking_open(struct ranking *ranking, int k, bool wants_least) {
    *ranking = (struct ranking){.k = k, .kept = k + SPARE_ENTRIES, .wants_least = wants_least};
    ranking->at_worst.entries = calloc(ranking->kept, 2 * sizeof(struct entry));
    ranking->at_best.entries = calloc(ranking->kept, 2 * sizeof(struct entry));
    return ranking->at_worst.entries && ranking->at_best.entries;
}

void ranking_close(struct ranking *ranking) {
    free(ranking->at_worst.entries);
    free(ranking->at_best.entries);
}

void ranking_start(struct ranking *ranking) {
    ranking->length = 0;
    ranking->is_exact = true;
    ranking->at_worst = (struct leaders){.entries = ranking->at_worst.entries};
    ranking->at_best = (struct leaders){.entries = ranking->at_best.entries};
}

static long double score_of(const struct ranking *ranking, long double number) {
    long double score = isinf(number) ? copysignl(INFINITE_SCORE, number) : number;
    return ranking->wants_least ? -score : score;
}

static long double number_of(const struct ranking *ranking, long double score) {
    long double number = fabsl(score) >= INFINITE_SCORE ? copysignl(INFINITY, score) : score;
    return ranking->wants_least ? -number : number;
}

static struct entry at_worst(const struct ranking *ranking, struct range element, int64_t position) {
    long double end = ranking->wants_least ? element.high : element.low;
    return (struct entry){range_has_numbers(element) ? score_of(ranking, end) : NAN_SCORE, position};
}

static struct entry at_best(const struct ranking *ranking, struct range element, int64_t position) {
    long double end = ranking->wants_least ? element.low : element.high;
    return (struct entry){element.has_nan ? NAN_SCORE : score_of(ranking, end), position};
}

static bool is_ahead(struct entry one, struct entry other) {
    return one.score > other.score || (one.score == other.score && one.position < other.position);
}

static int compare_entries(const void *left, const void *right) {
    const struct entry *one = left, *other = right;
    return is_ahead(*other, *one) - is_ahead(*one, *other);
}

static void keep_leaders(struct leaders *leaders, int kept) {
    qsort(leaders->entries, leaders->count, sizeof *leaders->entries, compare_entries);
    leaders->is_full = leaders->count >= kept;
    leaders->count = MIN(leaders->count, kept);
}

static void offer(struct leaders *leaders, int kept, struct entry entry) {
    if (leaders->is_full && !is_ahead(entry, leaders->entries[kept - 1]))
        return;
    leaders->entries[leaders->count++] = entry;
    if (leaders->count == 2 * kept)
        keep_leaders(leaders, kept);
}

void ranking_add(struct ranking *ranking, struct range element) {
    struct entry worst = at_worst(ranking, element, ranking->length),
                 best = at_best(ranking, element, ranking->length);
    offer(&ranking->at_worst, ranking->kept, worst);
    offer(&ranking->at_best, ranking->kept, best);
    ranking->is_exact &= worst.score == best.score;
    ranking->length++;
}

void ranking_finish(struct ranking *ranking) {
    keep_leaders(&ranking->at_worst, ranking->kept);
    keep_leaders(&ranking->at_best, ranking->kept);
}

struct range ranking_value(const struct ranking *ranking, int place) {
    long double worst = ranking->at_worst.entries[place].score, best = ranking->at_best.entries[place].score;
    if (worst == NAN_SCORE)
        return range_of(NAN);
    struct range value = range_union(range_of(number_of(ranking, worst)), range_of(number_of(ranking, best)));
    value.has_nan = best == NAN_SCORE;
    return value;
}

struct range ranking_position(const struct ranking *ranking, int place) {
    const struct leaders *hopefuls = &ranking->at_best;
    struct entry bar = ranking->at_worst.entries[place];
    if (ranking->is_exact)
        return range_of(bar.position);
    struct range positions = EMPTY_RANGE;
    for (int i = 0; i < hopefuls->count; i++) {
        if (is_ahead(bar, hopefuls->entries[i]))
            return positions;
        range_include(&positions, hopefuls->entries[i].position);
    }
    return hopefuls->count == ranking->length ? positions : (struct range){0, ranking->length - 1, false};
}

static int compare_positions(const void *left, const void *right) {
    const struct choice *one = left, *other = right;
    return (one->position > other->position) - (one->position < other->position);
}

/* Of the elements that were passed over, the one that is best at its worst; or NULL. */
static const struct entry *runner_up(const struct ranking *ranking, const struct choice *by_position) {
    for (int i = 0; i < ranking->at_worst.count; i++) {
        struct choice wanted = {.position = ranking->at_worst.entries[i].position};
        if (!bsearch(&wanted, by_position, ranking->k, sizeof wanted, compare_positions))
            return &ranking->at_worst.entries[i];
    }
    return NULL;
}

/* Each choice, at its best, must be ahead of all that follow it at their worst. */
int ranking_judge(const struct ranking *ranking, struct choice *choices, int64_t *rival) {
    struct entry weakest = {INFINITY, 0};
    int weakest_place = 0;
    for (const struct choice *choice = choices; choice < choices + ranking->k; choice++) {
        *rival = choice->position;
        if (is_ahead(at_worst(ranking, choice->value, choice->position), weakest))
            return weakest_place;
        struct entry best = at_best(ranking, choice->value, choice->position);
        if (is_ahead(weakest, best)) {
            weakest = best;
            weakest_place = choice->place;
        }
    }
    qsort(choices, ranking->k, sizeof *choices, compare_positions);
    for (int i = 1; i < ranking->k; i++) {
        *rival = choices[i].position;
        if (choices[i - 1].position == *rival)
            return MAX(choices[i - 1].place, choices[i].place);
    }
    const struct entry *next = runner_up(ranking, choices);
    *rival = next ? next->position : 0;
    return next && is_ahead(*next, weakest) ? weakest_place : -1;
}
