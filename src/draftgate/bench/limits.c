// What this machine can do at most: read memory, and multiply and add in registers.
#include "forward.c"

// More chains than the multiply-add units' count times their latency, and all in registers.
#if defined(__AVX512F__) || defined(__aarch64__)
#define CHAINS 24
#else
#define CHAINS 12
#endif
#define ROUNDS 20000             // Of one item of arithmetic.
#define ITEM_BYTES (1 << 21)     // Of one item of reading.
#define LINE_FLOATS 16           // A cache line.
#define AHEAD_FLOATS 512

typedef struct {
    const float *memory;
    int64_t items, streams;
    atomic_long *next;  // Members take items in turn, so a team of any size does them all.
} Work;

// The compiler must compute whatever is stored here.
static void keep(vec value) {
    volatile vec kept = value;
    (void)kept;
}

INLINE void run_chains(const Work *work, const int dots) {
    volatile float unknown = 0.5f;
    const vec factor = (vec){0} + unknown;
    vec chains[CHAINS];
#pragma GCC unroll 24
    for (int c = 0; c < CHAINS; c++) chains[c] = factor + (float)c;
    while (atomic_fetch_add(work->next, 1) < work->items)
        for (int round = 0; round < ROUNDS; round++)
#pragma GCC unroll 24
            for (int c = 0; c < CHAINS; c++) {
                if (dots) ADD_DOTS(chains[c], factor, factor);
                else chains[c] = chains[c] * factor + factor;
            }
#pragma GCC unroll 24
    for (int c = 0; c < CHAINS; c++) keep(chains[c]);
}

static void multiply_add_items(const void *job, Team *team, int id) { run_chains(job, 0); }

static void dot_items(const void *job, Team *team, int id) { run_chains(job, 1); }

// As a model does it that is `narrow` or not. Returns the floating-point operations that it did.
double multiply_add(int64_t items, int64_t narrow, int64_t threads) {
    atomic_long next = 0;
    const int dots = narrow && FAST_DOTS;
    together(dots ? dot_items : multiply_add_items, &(Work){.items = items, .next = &next}, threads);
    return (dots ? 4.0 : 2.0) * LANES * CHAINS * ROUNDS * items;
}

// One vector of each cache line brings the whole line.
static void read_items(const void *job, Team *team, int id) {
    const Work *work = job;
    const int64_t floats = ITEM_BYTES / sizeof(float), apart = floats / work->streams;
    vec sum = {0};
    for (int64_t item; (item = atomic_fetch_add(work->next, 1)) < work->items;) {
        const float *first = work->memory + item * floats;
        for (int64_t at = 0; at < apart; at += 2 * LINE_FLOATS) {
            vec lines = {0};
            for (const float *line = first + at; line < first + floats; line += apart) {
                __builtin_prefetch(line + AHEAD_FLOATS, 0, 2);
                __builtin_prefetch(line + AHEAD_FLOATS + LINE_FLOATS, 0, 2);
                lines += *(const vec *)line + *(const vec *)(line + LINE_FLOATS);
            }
            sum += lines;
        }
    }
    keep(sum);
}

// Each thread reads at `streams` places at once, a power of two. Returns the bytes that it read.
double read_memory(const float *memory, int64_t bytes, int64_t streams, int64_t threads) {
    atomic_long next = 0;
    const Work work = {.memory = memory, .items = bytes / ITEM_BYTES, .streams = streams, .next = &next};
    together(read_items, &work, threads);
    return (double)work.items * ITEM_BYTES;
}
