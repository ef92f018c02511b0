// Greedy logits: estimate all of them in 8 bits, and score exactly those that might be highest.
//
// An estimate is within |x| * slack of the exact logit, where |x| is the row's Euclidean length;
// packing.py derives the slack. A token whose estimate and margin stay below some token's exact
// logit is strictly below the highest, both as estimated and exactly. So the row's first highest
// value is the same token, with the same bits, as in an exact row.
#include <math.h>

#include "product.h"

typedef struct {
    Matrix estimates;    // The output matrix in 8 bits.
    const float *slack;  // [count][PANEL]
    int64_t vocab_size;  // Later columns are padding.
} Screen;

static void score_exactly(const Matrix *exact, const float *x, int64_t p, float *logits) {
    multiply_panel(exact, p, x, RUN, 1, (vec *)(logits + p * PANEL));
}

static int64_t first_highest(const float *x, int64_t count) {
    vec tops = splat(-INFINITY);
    ivec starts = {0};
    for (int32_t i = 0; i + LANES <= count; i += LANES) {
        const ivec higher = *(const vec *)(x + i) > tops;
        starts = (higher & i) | (~higher & starts);
        tops = larger(*(const vec *)(x + i), tops);
    }
    int64_t best = 0;
    for (int i = 0; i < least(LANES, count); i++) best = x[starts[i] + i] > x[best] ? starts[i] + i : best;
    for (int64_t i = count / LANES * LANES; i < count; i++) best = x[i] > x[best] ? i : best;
    return best;
}

// `logits` are the estimates for `x`. A NaN fails every comparison, so its row is scored exactly.
static void settle(const Screen *s, const Matrix *exact, const float *x, float *logits) {
    float length = sqrtf(sum_of_squares(x, exact->depth));
    if (!(length > 0x1p-30f && length < 0x1p30f)) length = NAN;  // The bound ignores underflow.
    const int64_t leader = first_highest(logits, s->vocab_size);
    score_exactly(exact, x, leader / PANEL, logits);
    const vec bar = splat(logits[leader]);
    for (int64_t p = 0; p < exact->count; p++) {
        const vec *estimates = (const vec *)logits + 2 * p, *slack = (const vec *)s->slack + 2 * p;
        const ivec beaten = (estimates[0] + length * slack[0] < bar) & (estimates[1] + length * slack[1] < bar);
        if (!all_lanes(beaten) && p != leader / PANEL) score_exactly(exact, x, p, logits);
    }
}
