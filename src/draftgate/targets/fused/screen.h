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

#define SKIPPED (4 * LANES)  // Values that one test passes over.

// The `k` highest values, in order, and where they are. Of equal ones the first wins; NaN never does.
static void highest(const float *x, int64_t count, int64_t k, float *values, int64_t *places) {
    for (int64_t i = 0; i < k; i++) values[i] = -INFINITY, places[i] = 0;
    for (int64_t start = 0; start < count; start += SKIPPED) {
        if (start + SKIPPED <= count) {
            const vec *v = (const vec *)(x + start), bar = splat(values[k - 1]);
            if (!any_lane((v[0] > bar) | (v[1] > bar) | (v[2] > bar) | (v[3] > bar))) continue;
        }
        for (int64_t i = start; i < least(start + SKIPPED, count); i++) {
            if (!(x[i] > values[k - 1])) continue;
            int64_t at = k - 1;
            for (; at && x[i] > values[at - 1]; at--) values[at] = values[at - 1], places[at] = places[at - 1];
            values[at] = x[i], places[at] = i;
        }
    }
}

// For drafters: the same for each row.
void top_k(const float *x, int64_t rows, int64_t stride, int64_t count, int64_t k, float *values, int64_t *places) {
    for (int64_t r = 0; r < rows; r++) highest(x + r * stride, count, k, values + r * k, places + r * k);
}

// `logits` are the estimates for `x`. A NaN fails every comparison, so its row is scored exactly.
static void settle(const Screen *s, const Matrix *exact, const float *x, float *logits) {
    float length = sqrtf(sum_of_squares(x, exact->depth));
    if (!(length > 0x1p-30f && length < 0x1p30f)) length = NAN;  // The bound ignores underflow.
    _Alignas(4) half halves[exact->depth + 1];
    if (exact->storage == DOTTED) to_halves(x, exact->depth, halves), x = (const float *)halves;
    float estimate;
    int64_t leader;
    highest(logits, s->vocab_size, 1, &estimate, &leader);
    score_exactly(exact, x, leader / PANEL, logits);
    const vec bar = splat(logits[leader]);
    for (int64_t p = 0; p < exact->count; p++) {
        const vec *estimates = (const vec *)logits + 2 * p, *slack = (const vec *)s->slack + 2 * p;
        const ivec beaten = (estimates[0] + length * slack[0] < bar) & (estimates[1] + length * slack[1] < bar);
        if (any_lane(~beaten) && p != leader / PANEL) score_exactly(exact, x, p, logits);
    }
}
