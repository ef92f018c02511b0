// A team multiplies rows by a whole matrix.
#include "team.h"
#include "tile.h"

#define LEAD_BYTES (LANES == 16 ? 8192 : 12288)  // How far ahead of a stream memory is requested.
#define TAKEN_BYTES 131072  // Taking an item stalls the stream, so one of a narrow pass is up to this long.
#define SMALL_TEAM 4  // Each of so few members stages every row, so that rows cross cores only once.

typedef struct {
    const char *panels;   // [count][depth][PANEL]
    const float *bias;    // [count][PANEL], or null.
    const float *scales;  // For INT8: [count][PANEL].
    int64_t count, depth, storage;
    int64_t narrow;  // Its outputs are rounded to bfloat16.
} Matrix;

typedef struct {
    Team *team;
    int id, size;
    int first_row, row_step;  // The rows that it stages.
    int64_t stride;           // Between the rows that it multiplies.
    float *staged;            // [runs][rows][PITCH]. For INT8, a row's step follows its first run.
    vec *sums;                // [rows][2]
} Member;

typedef enum { STORE, ADD, SWIGLU } Finish;

static int64_t round_up(int64_t n, int64_t to) { return (n + to - 1) / to * to; }

// An odd number of cache lines, so that the rows of a tile fall into different cache sets.
static int64_t odd_lines(int64_t floats) { return round_up(floats, 32) + 16; }

int64_t panel_columns(void) { return PANEL; }

static int64_t staged_floats(int64_t rows, int64_t stride) { return round_up(stride, RUN) / RUN * rows * PITCH; }

static int64_t member_floats(int64_t rows, int64_t stride, int64_t threads) {
    return threads * rows * PANEL + least(threads, SMALL_TEAM + 1) * staged_floats(rows, stride);
}

static Member member_of(Team *team, int id, float *workspace, int64_t rows, int64_t stride) {
    Member me = {.team = team, .id = id, .size = team->size, .row_step = 1, .stride = stride,
                 .sums = (vec *)workspace + id * rows * 2, .staged = workspace + team->size * rows * PANEL};
    if (me.size <= SMALL_TEAM) me.staged += id * staged_floats(rows, stride);
    else me.first_row = id, me.row_step = me.size;
    return me;
}

static void barrier(const Member *me) { meet(me->team, me->id, me->size); }

static int64_t take(const Member *me, int64_t count) { return next_item(me->team, me->id, me->size, count); }

// A word of x is a float32, or two values of 16 bits.
static int64_t per_word(Storage storage) { return storage == INT8 || storage == DOTTED ? 2 : 1; }

static int64_t words_of(const Matrix *m) { return per_word(m->storage) == 2 ? (m->depth + 1) / 2 : m->depth; }

// Of a panel, for each word of a row.
static int64_t word_bytes(Storage storage) { return PANEL * per_word(storage) * item_bytes(storage); }

static int64_t panel_bytes(const Matrix *m) { return words_of(m) * word_bytes(m->storage); }

// Start on this member's share of the next matrix while the team is between two products.
static void warm(const Member *me, const Matrix *m) {
    const char *start = m->panels + m->count * me->id / me->size * panel_bytes(m);
    for (int at = 0; at < LEAD_BYTES; at += 64) __builtin_prefetch(start + at, 0, NEARNESS);
}

// Round to whole steps, of which the largest value has 32,767. A NaN makes the step NaN.
static float to_steps(const float *x, int64_t count, int16_t *whole) {
    Bits top = {0}, one;
    for (int64_t i = 0; i < count; i++) {
        one.value = x[i];
        top.bits = (one.bits & 0x7FFFFFFF) > top.bits ? one.bits & 0x7FFFFFFF : top.bits;
    }
    const float per_unit = 32767 / top.value;
    for (int64_t i = 0; i < count; i++) {
        one.value = x[i] * per_unit + ROUNDER;
        whole[i] = (int16_t)one.bits;
    }
    whole[count] = 0;
    return top.value / 32767;
}

// Lay out row `row` of `rows` for a product with `m`.
static void stage(const Member *me, const Matrix *m, const float *x, int64_t row, int64_t rows) {
    const int64_t words = words_of(m);
    const char *from = (const char *)x;
    int16_t whole[m->depth + 1];
    if (m->storage == INT8) {
        me->staged[row * PITCH + RUN] = to_steps(x, m->depth, whole);
        from = (const char *)whole;
    } else if (m->storage == DOTTED) {
        to_halves(x, m->depth, (half *)whole);
        from = (const char *)whole;
    }
    for (int64_t k = 0; k < words; k += RUN)
        memcpy(me->staged + (k / RUN * rows + row) * PITCH, from + 4 * k, 4 * least(RUN, words - k));
}

static void finish_row(const Member *me, const Matrix *m, int64_t p, int64_t row, vec *out, Finish finish) {
    vec a = me->sums[2 * row], b = me->sums[2 * row + 1];
    if (m->storage == INT8) {
        const vec *scales = (const vec *)m->scales + 2 * p;
        a *= scales[0] * me->staged[row * PITCH + RUN];
        b *= scales[1] * me->staged[row * PITCH + RUN];
    }
    if (m->bias) a += ((const vec *)m->bias)[2 * p], b += ((const vec *)m->bias)[2 * p + 1];
    const int narrow = m->narrow;
    a = all_rounded(narrow, a), b = all_rounded(narrow, b);
    if (finish == ADD) a = all_rounded(narrow, out[2 * p] + a), b = all_rounded(narrow, out[2 * p + 1] + b);
    if (finish == SWIGLU) out[p] = all_rounded(narrow, all_rounded(narrow, a / (1.0f + exponential(-a))) * b);
    else out[2 * p] = a, out[2 * p + 1] = b;
}

// Real models have a few huge activations, after which one long sum would lose its small terms.
// So each run is summed apart, and then added to the rest. The runs of `x` are `run_stride` apart.
static void multiply_panel(const Matrix *m, int64_t p, const float *x, int64_t run_stride, int64_t rows,
                           vec *sums) {
    const int64_t words = words_of(m), bytes = word_bytes(m->storage), runs = (words + RUN - 1) / RUN;
    const int tiles = (rows + TILE_ROWS - 1) / TILE_ROWS;
    Tile t = {.ahead_step = (bytes + tiles - 1) / tiles, .out_stride = PANEL};
    for (int64_t run = 0; run < runs; run++) {
        t.panel = m->panels + (p * words + run * RUN) * bytes;
        t.depth = least(RUN, words - run * RUN);
        t.adds = run > 0;
        // The first tile reads a run in a burst, so with several, each requests part of the next.
        t.ahead = t.panel + LEAD_BYTES + (tiles > 1 ? RUN * bytes : 0);
        if (LANES < 16 && rows == 1 && m->storage == BFLOAT16 && words >= (run + 2) * RUN) {
            t.x = x + run * run_stride, t.out = (float *)sums;
            two_runs(&t, t.x + run_stride), run++;
            continue;
        }
        for (int i = 0, first = 0, end; i < tiles; i++, first = end, t.ahead += t.depth * t.ahead_step) {
            end = (int)rows * (i + 1) / tiles;
            t.x = x + run * run_stride + first * PITCH;
            t.out = (float *)(sums + 2 * first);
            tile(end - first, m->storage, &t);
        }
    }
}

// Each member has staged its rows. A barrier must follow.
static void multiply_staged(const Member *me, const Matrix *m, int64_t rows, float *y, int64_t y_stride,
                            Finish finish) {
    const int64_t width = finish == SWIGLU ? LANES : PANEL;
    if (me->row_step > 1) barrier(me);
    const int64_t most_panels = rows < TILE_ROWS ? TAKEN_BYTES / panel_bytes(m) : 1;
    const int64_t panels = most(1, least(most_panels, m->count / (3 * me->size)));
    for (int64_t item; (item = take(me, (m->count + panels - 1) / panels)) >= 0;)
        for (int64_t p = item * panels; p < least((item + 1) * panels, m->count); p++) {
            for (int64_t r = 0; r < rows; r++) {  // Another core may hold these lines.
                __builtin_prefetch(y + r * y_stride + p * width, 1);
                __builtin_prefetch(y + r * y_stride + (p + 1) * width - 1, 1);
            }
            multiply_panel(m, p, me->staged, rows * PITCH, rows, me->sums);
            for (int64_t r = 0; r < rows; r++) finish_row(me, m, p, r, (vec *)(y + r * y_stride), finish);
        }
}

static void multiply(const Member *me, const Matrix *m, const float *x, int64_t rows, float *y,
                     int64_t y_stride, Finish finish) {
    for (int64_t r = me->first_row; r < rows; r += me->row_step) stage(me, m, x + r * me->stride, r, rows);
    multiply_staged(me, m, rows, y, y_stride, finish);
}
