// The one matrix product: a few rows against a panel of two vectors' columns, summed in float32.
//
// Each output is summed in one order of k, whatever rows share the tile. That is why a row's
// logits are the same bits alone, in a chain, in a tree and in a batch.
#include <stdint.h>
#include <string.h>
#ifdef __SSE2__
#include <immintrin.h>
#endif

#if defined(__AVX512F__)
#define LANES 16
#define TILE_ROWS 12  // Two accumulators a row, in 32 registers.
#elif defined(__AVX__)
#define LANES 8
#define TILE_ROWS 6
#elif defined(__aarch64__)
#define LANES 4
#define TILE_ROWS 12
#else
#define LANES 4
#define TILE_ROWS 5
#endif
#ifdef __SSE4A__
#define NEARNESS 3  // On AMD, a prefetch goes into L1, which is 5% faster on Zen 5. Elsewhere, into L2.
#else
#define NEARNESS 2
#endif
#define PANEL (2 * LANES)
#define RUN 192  // The depth of a tile over weights.
#define PITCH (RUN + 16)  // An odd number of cache lines, so that rows fall into different sets.
#define ROUNDER 12582912.0f  // Adding 1.5 * 2^23 rounds to an integer, which is in the low bits.
#define INLINE static inline __attribute__((always_inline))

typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t ivec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef uint32_t uvec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t word __attribute__((may_alias));
typedef uint16_t half __attribute__((may_alias));
typedef int16_t svec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

// Each lane gains the sum of two products of 16-bit integers. FAST_PAIRS: faster than in float32.
#if defined(__AVX512BW__)
#define FAST_PAIRS 1
#define PAIRS(a, b) _mm512_madd_epi16((__m512i)a, (__m512i)b)
#elif defined(__AVX2__) && LANES == 8
#define FAST_PAIRS 1
#define PAIRS(a, b) _mm256_madd_epi16((__m256i)a, (__m256i)b)
#elif defined(__SSE2__) && LANES == 4
#define FAST_PAIRS 1
#define PAIRS(a, b) _mm_madd_epi16((__m128i)a, (__m128i)b)
#else
#define FAST_PAIRS 0
#define LOW_HALF(a) ((ivec)((uvec)a << 16) >> 16)
#define PAIRS(a, b) (LOW_HALF(a) * LOW_HALF(b) + (a >> 16) * (b >> 16))
#endif

INLINE ivec add_pairs(ivec sum, ivec a, ivec b) {
#if defined(__AVX512BW__) && defined(__AVX512VNNI__)
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));  // GCC copies the intrinsic's sums.
    return sum;
#else
    return sum + (ivec)PAIRS(a, b);
#endif
}

// The same for bfloat16. Without the instruction, nothing is stored as DOTTED.
#ifdef __AVX512BF16__
#define FAST_DOTS 1
#define ADD_DOTS(sum, a, b) __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#else
#define FAST_DOTS 0
#define ADD_DOTS(sum, a, b) __builtin_trap()
#endif

// How a panel holds its columns for one k. abi.py mirrors it.
typedef enum {
    FLOAT32,   // Two vectors.
    BFLOAT16,  // One vector, with a column of each half of the panel in each lane.
    INT8,      // The same, for two k at once. Each word of x is then two 16-bit integers.
    DOTTED,    // Two vectors of bfloat16, for two k at once. Each word of x is then two bfloat16.
} Storage;

INLINE int64_t item_bytes(Storage storage) { return storage == FLOAT32 ? 4 : storage == INT8 ? 1 : 2; }

// Where a panel of floats has one of them, counted in items.
INLINE int64_t item_at(Storage storage, uint64_t k, uint64_t column) {
    if (storage == DOTTED) return (k / 2 * PANEL + column) * 2 + k % 2;
    return k * PANEL + (storage == BFLOAT16 ? column % LANES * 2 + column / LANES : column);
}

typedef union { float value; uint32_t bits; } Bits;

INLINE float get_item(Storage storage, const char *panel, int64_t k, int64_t column) {
    const int64_t at = item_at(storage, k, column);
    return storage == FLOAT32 ? ((const float *)panel)[at] : (Bits){.bits = (uint32_t)((const half *)panel)[at] << 16}.value;
}

// The storage must hold the value exactly.
INLINE void set_item(Storage storage, char *panel, int64_t k, int64_t column, float value) {
    const int64_t at = item_at(storage, k, column);
    if (storage == FLOAT32) ((float *)panel)[at] = value;
    else ((half *)panel)[at] = (Bits){value}.bits >> 16;
}

// To the nearest bfloat16 if `narrow`, ties to even. A NaN that arithmetic made stays one.
#define NEAREST(bits) (((bits) + 0x7FFF + ((bits) >> 16 & 1)) & 0xFFFF0000u)
INLINE float rounded(int narrow, float x) { return narrow ? (Bits){.bits = NEAREST((Bits){x}.bits)}.value : x; }
INLINE vec all_rounded(int narrow, vec x) { return narrow ? (vec)NEAREST((uvec)x) : x; }

// A row of bfloat16 values as the x of a DOTTED panel.
INLINE void to_halves(const float *restrict x, int64_t count, half *restrict halves) {
    for (int64_t i = 0; i < count; i++) halves[i] = (Bits){x[i]}.bits >> 16;
    if (count % 2) halves[count] = 0;
}

typedef struct {
    const float *x;  // [rows][x_stride] words, or if that is 0, [rows][PITCH].
    int64_t x_stride;
    const char *panel;
    int64_t depth;  // In words of x.
    const char *ahead;  // Memory to request meanwhile, `ahead_step` bytes further for each word.
    int64_t ahead_step;
    float *out;  // [rows][out_stride], PANEL wide.
    int64_t out_stride;
    int adds;  // To what `out` holds.
} Tile;

INLINE void put(const Tile *t, int row, vec low, vec high) {
    vec *out = (vec *)(t->out + row * t->out_stride);
    if (t->adds) low += out[0], high += out[1];
    out[0] = low, out[1] = high;
}

INLINE void float_tile(const int rows, const Storage storage, const int64_t pitch, const Tile t) {
    const char *w = t.panel, *ahead = t.ahead;
    vec low[TILE_ROWS] = {0}, high[TILE_ROWS] = {0};
    const float *x = t.x;
    do {
        vec a, b;
        __builtin_prefetch(ahead, 0, NEARNESS);
        if (storage == BFLOAT16) {  // It is the top half of a float32, so widening is exact.
            a = (vec)(*(const uvec *)w << 16);
            b = (vec)(*(const uvec *)w & 0xFFFF0000u);
            w += sizeof(vec);
        } else {
            __builtin_prefetch(ahead + sizeof(vec), 0, NEARNESS);
            a = ((const vec *)w)[0];
            b = ((const vec *)w)[1];
            w += 2 * sizeof(vec);
        }
#pragma GCC unroll 12
        for (int r = 0; r < rows; r++) {
            if (storage == DOTTED) {
                const ivec pair = *(const word *)(x + r * pitch) + (ivec){0};
                ADD_DOTS(low[r], pair, a);
                ADD_DOTS(high[r], pair, b);
            } else {
                low[r] += x[r * pitch] * a;
                high[r] += x[r * pitch] * b;
            }
        }
        ahead += t.ahead_step;
    } while (++x < t.x + t.depth);
#pragma GCC unroll 12
    for (int r = 0; r < rows; r++) put(&t, r, low[r], high[r]);
}

// One row has only two sums. With short vectors, waiting for each multiply-add then takes as long
// as memory does. So this takes two whole BFLOAT16 runs side by side, which are summed apart anyway.
static void two_runs(const Tile *t, const float *next_x) {
    const uvec *w = (const uvec *)t->panel;
    vec low[2] = {0}, high[2] = {0};
    for (int k = 0; k < RUN; k++) {
        __builtin_prefetch(t->ahead + 2 * k * sizeof(vec), 0, NEARNESS);
        for (int i = 0; i < 2; i++) {
            const float x = (i ? next_x : t->x)[k];
            low[i] += x * (vec)(w[i * RUN + k] << 16);
            high[i] += x * (vec)(w[i * RUN + k] & 0xFFFF0000u);
        }
    }
    put(t, 0, low[0], high[0]);
    ((vec *)t->out)[0] += low[1], ((vec *)t->out)[1] += high[1];
}

// A sum stays below 2 * RUN * 2^7 * 2^15, so it fits.
INLINE void integer_tile(const int rows, const Tile t) {
    const uvec *w = (const uvec *)t.panel;
    const char *ahead = t.ahead;
    ivec low[TILE_ROWS] = {0}, high[TILE_ROWS] = {0};
    const float *x = t.x;
    do {
        __builtin_prefetch(ahead, 0, NEARNESS);
        const ivec a = (ivec)((svec)(*w << 8) >> 8), b = (ivec)((svec)*w >> 8);
#pragma GCC unroll 12
        for (int r = 0; r < rows; r++) {
            const ivec pair = *(const word *)(x + r * PITCH) + (ivec){0};
            low[r] = add_pairs(low[r], pair, a);
            high[r] = add_pairs(high[r], pair, b);
        }
        w++, ahead += t.ahead_step;
    } while (++x < t.x + t.depth);
#pragma GCC unroll 12
    for (int r = 0; r < rows; r++)
        put(&t, r, __builtin_convertvector(low[r], vec), __builtin_convertvector(high[r], vec));
}

// The row count must be a constant for the accumulators to stay in registers.
#define TILE_CASE(n) \
    case n: if (n <= TILE_ROWS) storage == INT8 ? integer_tile(n, *t) : float_tile(n, storage, pitch, *t); break;

INLINE void tile_as(int rows, const Storage storage, const int64_t pitch, const Tile *t) {
    switch (rows) {
        TILE_CASE(1) TILE_CASE(2) TILE_CASE(3) TILE_CASE(4) TILE_CASE(5) TILE_CASE(6)
        TILE_CASE(7) TILE_CASE(8) TILE_CASE(9) TILE_CASE(10) TILE_CASE(11) TILE_CASE(12)
    }
}

INLINE void tile_at(int rows, Storage storage, const int64_t pitch, const Tile *t) {
    if (storage == BFLOAT16) tile_as(rows, BFLOAT16, pitch, t);
    else if (FAST_DOTS && storage == DOTTED) tile_as(rows, DOTTED, pitch, t);
    else tile_as(rows, FLOAT32, pitch, t);
}

static void tile(int rows, Storage storage, const Tile *t) {
    if (storage == INT8) tile_as(rows, INT8, PITCH, t);
    else if (t->x_stride) tile_at(rows, storage, t->x_stride, t);
    else tile_at(rows, storage, PITCH, t);  // A constant spares registers.
}

INLINE vec splat(float value) { return value - (vec){0}; }

INLINE vec larger(vec a, vec b) {
#if LANES == 16
    return _mm512_max_ps(a, b);
#else
    ivec first = a > b;
    return (vec)((first & (ivec)a) | (~first & (ivec)b));
#endif
}

// exp(x) = 2^n exp(r) with |r| <= ln(2) / 2, to about one unit in the last place.
INLINE vec exponential(vec x) {
    ivec normal = ~(x < splat(-87.0f));  // Below this the result is flushed to zero.
    x = -larger(splat(-88.0f), -larger(splat(-87.0f), x));
    vec shifted = x * 1.44269504089f + ROUNDER;
    vec n = shifted - ROUNDER;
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

INLINE int any_lane(ivec holds) {
    int32_t any = 0;
    for (int i = 0; i < LANES; i++) any |= holds[i];
    return any;
}

static float sum_of_squares(const float *x, int64_t n) {
    vec squares = {0};
    int64_t i = 0;
    for (; i + LANES <= n; i += LANES) squares += *(const vec *)(x + i) * *(const vec *)(x + i);
    float sum = lane_sum(squares);
    for (; i < n; i++) sum += x[i] * x[i];
    return sum;
}
