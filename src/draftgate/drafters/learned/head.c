// The feature head's step, as head_model.py defines it, on the fused engine's products and team.
// The structures mirror those of head_native.py.
#include <math.h>

#include "product.h"

#define MATCHED 4
#define CLAMP 8.0f
#define BATCH 12          // Rows that share one reading of the weights.
#define NEGLIGIBLE 1e-7f  // The pointer does not read a state that it weighs less than this.

typedef struct {
    Matrix key_value, enter, attended, expand, contract, logits;
    const uint16_t *embedding, *output;  // bfloat16 [target vocabulary][width]
    const float *read_moments, *state_moments, *embedding_moments, *copy_gain, *recency, *match;
    int64_t width, heads, head_size, vocab_size, candidates;
} Head;

typedef struct {
    float *states;       // [capacity][width]
    float *keys_values;  // [capacity / LANES][keys, then values][LANES]
    const float *logs;   // [capacity]: the logarithm of each distance.
    const int64_t *tokens, *slots;  // [capacity]: each row's next token, and the slot of its logit.
    const int64_t *added;           // The tokens of the slots from `vocab_size` on.
    float *fed;                     // [nodes of this round][width]
    float *workspace;
    int64_t capacity, length, added_count, threads;
} Cache;

typedef struct {
    int64_t parent, own;    // Rows of `fed`. The root's parent is -1.
    int64_t tail[MATCHED];  // The last tokens, with -1 before the first of the history.
} Node;

typedef struct {
    const Head *head;
    const Cache *cache;
    int64_t start;  // For `ingest`. The rest is for `expand`.
    const Node *nodes;
    int64_t count, *slots;
    float *chances;
} Job;

typedef struct {
    Member me;
    int64_t stride;
    float *residual, *normed, *inner, *scores, *projected;
} Planes;

static int64_t head_stride(const Head *h) {
    int64_t panels = most(most(h->key_value.count, h->enter.count), h->contract.count);
    return odd_lines(most(most(2 * h->width, panels * PANEL), h->expand.count * LANES));
}

static int64_t logit_stride(const Head *h, const Cache *c) {
    return odd_lines(h->vocab_size + c->capacity);
}

static int64_t own_floats(const Head *h, const Cache *c) {
    return BATCH * (3 * head_stride(h) + logit_stride(h, c) + h->heads * c->capacity);
}

int64_t head_workspace_floats(const Head *h, const Cache *c) {
    return own_floats(h, c) + member_floats(BATCH, head_stride(h), c->threads);
}

static Planes join(const Head *h, const Cache *c, Team *team, int id) {
    Planes w = {.stride = head_stride(h), .residual = c->workspace};
    w.me = member_of(team, id, c->workspace + own_floats(h, c), BATCH, w.stride);
    w.normed = w.residual + BATCH * w.stride, w.inner = w.normed + BATCH * w.stride;
    w.scores = w.inner + BATCH * w.stride;
    w.projected = w.scores + BATCH * h->heads * c->capacity;  // The logits.
    return w;
}

INLINE float widen(half top) { return (Bits){.bits = (uint32_t)top << 16}.value; }

static void standardise(float *restrict x, const float *restrict moments, int64_t width) {
    for (int64_t i = 0; i < width; i++) {
        float value = (x[i] - moments[i]) / moments[width + i];
        value = value > CLAMP ? CLAMP : value;
        x[i] = value < -CLAMP ? -CLAMP : value;
    }
}

static void pair(const Head *h, const float *state, int64_t token, float *restrict x) {
    const int64_t width = h->width;
    memcpy(x, state, width * sizeof(float));
    for (int64_t i = 0; i < width; i++) x[width + i] = widen(h->embedding[token * width + i]);
    standardise(x + width, h->embedding_moments, width);
}

static void ingest(const void *shared, Team *team, int id) {
    const Job *job = shared;
    const Head *h = job->head;
    const Cache *c = job->cache;
    const int64_t columns = 2 * h->heads * h->head_size;
    const Planes w = join(h, c, team, id);
    for (int64_t first = job->start; first < c->length; first += BATCH) {
        const int64_t rows = least(BATCH, c->length - first);
        warm(&w.me, &h->key_value);
        for (int64_t r = w.me.id; r < rows; r += w.me.size) {
            float *state = c->states + (first + r) * h->width;
            standardise(state, h->read_moments, h->width);
            pair(h, state, c->tokens[first + r], w.normed + r * w.stride);
        }
        barrier(&w.me);
        multiply(&w.me, &h->key_value, w.normed, rows, w.inner, w.stride, STORE), barrier(&w.me);
        for (int64_t i = columns * w.me.id / w.me.size; i < columns * (w.me.id + 1) / w.me.size; i++)
            for (int64_t row = first; row < first + rows; row++)
                c->keys_values[(row / LANES * columns + i) * LANES + row % LANES] =
                    w.inner[(row - first) * w.stride + i];
    }
}

// Rows from `start` on hold the target's features. Make them states, keys and values.
void head_ingest(const Head *h, const Cache *c, int64_t start) {
    together(ingest, &(Job){.head = h, .cache = c, .start = start}, c->threads);
}

// In place. `x` has room up to a whole vector.
static void softmax(float *x, int64_t count) {
    const int64_t padded = round_up(count, LANES);
    for (int64_t i = count; i < padded; i++) x[i] = -INFINITY;
    vec tops = splat(-INFINITY), sums = {0};
    for (int64_t i = 0; i < padded; i += LANES) tops = larger(*(vec *)(x + i), tops);
    float top = tops[0];
    for (int i = 1; i < LANES; i++) top = tops[i] > top ? tops[i] : top;
    for (int64_t i = 0; i < padded; i += LANES) sums += *(vec *)(x + i) = exponential(*(vec *)(x + i) - top);
    const float scale = 1.0f / lane_sum(sums);
    for (int64_t i = 0; i < padded; i += LANES) *(vec *)(x + i) *= scale;
}

// `x` is the node's state beside its queries. Leaves the attention weights in `weights`.
static void look_back(const Head *h, const Cache *c, const Node *node, int64_t head, float *x,
                      float *restrict weights, float *mixed) {
    const int64_t size = h->head_size, inner = h->heads * size, width = h->width;
    const int64_t blocks = round_up(c->length, LANES) / LANES;
    const float *query = x + width + head * size, *match = h->match + head * (MATCHED + 1);
    const vec *keys = (const vec *)c->keys_values + head * size, *values = keys + inner;
    for (int64_t b = 0; b < blocks; b++) {
        vec sum = {0};
        for (int64_t i = 0; i < size; i++) sum += query[i] * keys[b * 2 * inner + i];
        ((vec *)weights)[b] = sum / sqrtf(size);
    }
    for (int64_t row = 1; row < c->length; row++) {
        int64_t n = 0;
        while (n < MATCHED && n < row && c->tokens[row - 1 - n] == node->tail[MATCHED - 1 - n]) n++;
        weights[row] += match[n] - h->recency[head] * c->logs[c->length - row];
    }
    softmax(weights, c->length);
    vec sums[size];
    memset(sums, 0, sizeof sums);
    for (int64_t b = 0; b < blocks; b++)
        for (int64_t i = 0; i < size; i++) sums[i] += ((vec *)weights)[b] * values[b * 2 * inner + i];
    for (int64_t i = 0; i < size; i++) mixed[head * size + i] = lane_sum(sums[i]);
    if (head) return;
    float copied[width];
    memset(copied, 0, sizeof copied);
    for (int64_t row = 1; row < c->length; row++)
        if (weights[row] >= NEGLIGIBLE)
            for (int64_t i = 0; i < width; i++) copied[i] += weights[row] * c->states[row * width + i];
    for (int64_t i = 0; i < width; i++) x[i] += copied[i] * h->copy_gain[i];
}

static void layer_norm(const float *x, float *restrict y, int64_t width) {
    const int64_t whole = width / LANES * LANES;
    vec sums = {0}, spreads = {0};
    for (int64_t i = 0; i < whole; i += LANES) sums += *(const vec *)(x + i);
    float sum = lane_sum(sums);
    for (int64_t i = whole; i < width; i++) sum += x[i];
    const float mean = sum / width;
    for (int64_t i = 0; i < whole; i += LANES) {
        const vec centred = *(const vec *)(x + i) - mean;
        spreads += centred * centred;
    }
    float squares = lane_sum(spreads);
    for (int64_t i = whole; i < width; i++) squares += (x[i] - mean) * (x[i] - mean);
    const float scale = 1.0f / sqrtf(squares / width + 1e-5f);
    for (int64_t i = 0; i < width; i++) y[i] = (x[i] - mean) * scale;
}

static float dot(const float *x, const uint16_t *halves, int64_t width) {
    typedef uint16_t hvec __attribute__((vector_size(2 * LANES), aligned(2), may_alias));
    vec sums = {0};
    int64_t i = 0;
    for (; i + LANES <= width; i += LANES)
        sums += *(const vec *)(x + i) * (vec)(__builtin_convertvector(*(const hvec *)(halves + i), uvec) << 16);
    float sum = lane_sum(sums);
    for (; i < width; i++) sum += x[i] * widen(halves[i]);
    return sum;
}

// Add the request's own tokens and the pointer's votes to `logits`, and list the likeliest.
static void choose(const Head *h, const Cache *c, const float *feature, const float *pointer,
                   float vote, float *logits, int64_t *slots, float *chances) {
    const int64_t count = h->vocab_size + c->added_count, width = h->width;
    for (int64_t a = 0; a < c->added_count; a++)
        logits[h->vocab_size + a] = dot(feature, h->output + c->added[a] * width, width);
    for (int64_t row = 1; row < c->length; row++) logits[c->slots[row]] += pointer[row] * vote;
    softmax(logits, count);
    const int64_t last = h->candidates - 1;
    for (int64_t i = 0; i <= last; i++) slots[i] = -1, chances[i] = -1;
    for (int64_t slot = 0; slot < count; slot++) {
        if (!(logits[slot] > chances[last])) continue;
        int64_t at = last;
        for (; at && logits[slot] > chances[at - 1]; at--)
            slots[at] = slots[at - 1], chances[at] = chances[at - 1];
        slots[at] = slot, chances[at] = logits[slot];
    }
}

static void step(const Head *h, const Cache *c, const Planes *w, const Node *nodes, int64_t rows,
                 int64_t *slots, float *chances) {
    const int64_t width = h->width, stride = w->stride, logits = logit_stride(h, c);
    warm(&w->me, &h->enter);
    for (int64_t r = w->me.id; r < rows; r += w->me.size) {
        const int64_t parent = nodes[r].parent;
        const float *state = parent < 0 ? c->states + (c->length - 1) * width : c->fed + parent * width;
        pair(h, state, nodes[r].tail[MATCHED - 1], w->normed + r * stride);
    }
    barrier(&w->me);
    multiply(&w->me, &h->enter, w->normed, rows, w->residual, stride, STORE), barrier(&w->me);
    for (int64_t item; (item = take(&w->me, h->heads * rows)) >= 0;) {
        const int64_t r = item % rows;  // Head 0 comes first, so row r of `scores` is r's pointer.
        look_back(h, c, nodes + r, item / rows, w->residual + r * stride,
                  w->scores + item * c->capacity, w->inner + r * stride);
    }
    warm(&w->me, &h->attended), barrier(&w->me);
    multiply(&w->me, &h->attended, w->inner, rows, w->residual, stride, ADD);
    warm(&w->me, &h->expand), barrier(&w->me);
    for (int64_t r = w->me.id; r < rows; r += w->me.size) {
        layer_norm(w->residual + r * stride, w->normed + r * stride, width);
        w->residual[r * stride + width] = 0;  // The vote is added here.
    }
    barrier(&w->me);
    multiply(&w->me, &h->expand, w->normed, rows, w->inner, stride, SWIGLU);
    warm(&w->me, &h->contract), barrier(&w->me);
    multiply(&w->me, &h->contract, w->inner, rows, w->residual, stride, ADD);
    warm(&w->me, &h->logits), barrier(&w->me);
    for (int64_t r = w->me.id; r < rows; r += w->me.size) {
        const float *state = w->residual + r * stride;
        memcpy(c->fed + nodes[r].own * width, state, width * sizeof(float));
        for (int64_t i = 0; i < width; i++)
            w->normed[r * stride + i] = state[i] * h->state_moments[width + i] + h->state_moments[i];
    }
    barrier(&w->me);
    multiply(&w->me, &h->logits, w->normed, rows, w->projected, logits, STORE), barrier(&w->me);
    for (int64_t r = w->me.id; r < rows; r += w->me.size)
        choose(h, c, w->normed + r * stride, w->scores + r * c->capacity,
               1 + 4 * w->residual[r * stride + width], w->projected + r * logits,
               slots + r * h->candidates, chances + r * h->candidates);
}

static void expand(const void *shared, Team *team, int id) {
    const Job *job = shared;
    const Head *h = job->head;
    const Planes w = join(h, job->cache, team, id);
    for (int64_t first = 0; first < job->count; first += BATCH)
        step(h, job->cache, &w, job->nodes + first, least(BATCH, job->count - first),
             job->slots + first * h->candidates, job->chances + first * h->candidates);
}

// `slots` and `chances` are [count][candidates]. A slot of -1 is no candidate.
void head_expand(const Head *h, const Cache *c, const Node *nodes, int64_t count, int64_t *slots,
                 float *chances) {
    const Job job = {.head = h, .cache = c, .nodes = nodes, .count = count, .slots = slots, .chances = chances};
    together(expand, &job, c->threads);
}
