// The one matrix product: a few rows of float32 against a panel of two vectors' columns.
//
// Each output is summed in one order of k, whatever rows share the tile. That is why a row's
// logits are the same bits alone, in a chain, in a tree and in a batch.
#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__)
#define LANES 16
#define TILE_ROWS 12  // Two accumulators a row, in 32 registers.
#elif defined(__AVX__)
#define LANES 8
#define TILE_ROWS 5
#elif defined(__aarch64__)
#define LANES 4
#define TILE_ROWS 12
#else
#define LANES 4
#define TILE_ROWS 5
#endif
#define PANEL (2 * LANES)
#define INLINE static inline __attribute__((always_inline))

typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t ivec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef uint32_t uvec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

typedef struct {
    const float *x;  // [rows][x_stride]
    int64_t x_stride;
    const char *panel;  // [depth][PANEL] float32, or bfloat16 with two columns in each lane.
    int64_t depth;
    const char *ahead;  // Memory to request meanwhile, `ahead_step` bytes further for each k.
    int64_t ahead_step;
    float *out;  // [rows][out_stride], PANEL wide.
    int64_t out_stride;
    int64_t run;  // So many terms are summed apart, and then added to the rest. 0: all of them.
} Tile;

INLINE void tile_of(const int rows, const int bf16, const Tile *t) {
    const char *w = t->panel, *ahead = t->ahead;
    const int64_t stride = t->x_stride, step = t->ahead_step, run = t->run ? t->run : t->depth;
    for (const float *x = t->x, *last = x + t->depth; x < last;) {
        vec low[TILE_ROWS] = {0}, high[TILE_ROWS] = {0};
        const int first = x == t->x;
        for (const float *end = last - x > run ? x + run : last; x < end; x++, ahead += step) {
            vec a, b;
            __builtin_prefetch(ahead, 0, 2);
            if (bf16) {  // A bfloat16 is the top half of a float32, so widening is exact.
                uvec pair = *(const uvec *)w;
                a = (vec)(pair << 16), b = (vec)(pair & 0xFFFF0000u);
                w += sizeof(vec);
            } else {
                __builtin_prefetch(ahead + sizeof(vec), 0, 2);
                a = ((const vec *)w)[0], b = ((const vec *)w)[1];
                w += 2 * sizeof(vec);
            }
#pragma GCC unroll 12
            for (int r = 0; r < rows; r++) {
                float value = x[r * stride];
                low[r] += value * a, high[r] += value * b;
            }
        }
#pragma GCC unroll 12
        for (int r = 0; r < rows; r++) {
            vec *out = (vec *)(t->out + r * t->out_stride);
            if (first) out[0] = low[r], out[1] = high[r];
            else out[0] += low[r], out[1] += high[r];
        }
    }
}

// The row count must be a constant for the accumulators to stay in registers.
#define TILE_CASE(n) \
    case n: bf16 ? tile_of(n, 1, t) : tile_of(n, 0, t); break;

static void tile(int rows, int bf16, const Tile *t) {
    switch (rows) {
        TILE_CASE(1) TILE_CASE(2) TILE_CASE(3) TILE_CASE(4) TILE_CASE(5)
#if TILE_ROWS == 12
        TILE_CASE(6) TILE_CASE(7) TILE_CASE(8) TILE_CASE(9) TILE_CASE(10) TILE_CASE(11) TILE_CASE(12)
#endif
    }
}

INLINE vec splat(float value) { return value - (vec){0}; }

INLINE vec larger(vec a, vec b) {
    ivec first = a > b;
    return (vec)((first & (ivec)a) | (~first & (ivec)b));
}

// exp(x) = 2^n exp(r) with |r| <= ln(2) / 2, to about one unit in the last place.
INLINE vec exponential(vec x) {
    ivec normal = ~(x < splat(-87.0f));  // Below this the result is flushed to zero.
    x = -larger(splat(-88.0f), -larger(splat(-87.0f), x));
    vec shifted = x * 1.44269504089f + 12582912.0f;  // 1.5 * 2^23 rounds to an integer.
    vec n = shifted - 12582912.0f;
    vec r = x - n * 0.693359375f + n * 2.12194440e-4f;
    vec sum = r * (1.0f / 5040) + 1.0f / 720;
    sum = ((((sum * r + 1.0f / 120) * r + 1.0f / 24) * r + 1.0f / 6) * r + 0.5f) * r + 1.0f;
    sum = sum * r + 1.0f;
    return (vec)((ivec)(sum * (vec)(((uvec)shifted + 127) << 23)) & normal);
}

INLINE float lane_sum(vec v) {
    float sum = 0;
    for (int i = 0; i < LANES; i++) sum += v[i];
    return sum;
}
