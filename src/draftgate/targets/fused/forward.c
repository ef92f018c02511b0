// A whole Llama forward in one call: float32 arithmetic, shared by a team, with no allocation.
// The structures mirror those of abi.py.
#include <math.h>

#include "team.h"
#include "tile.h"

#define LEAD_BYTES 4096  // How far ahead of a stream memory is requested.
// Real models have a few huge activations, after which one long sum would lose its small terms.
// Attention does without: a tree's row has its terms at other slots than ordinary decoding has.
#define RUN 128
#define STRETCH_LAYERS 8
#define STRETCH_ROWS 24  // With more rows, one layer is long enough to be a stretch.

typedef struct {
    const char *panels;  // [count][depth][PANEL]
    const float *bias;   // [count][PANEL], or null.
    int64_t count, depth, bf16;
} Matrix;

typedef struct {
    Matrix qkv, out, gate_up, down;  // A gate_up panel is LANES gate columns, then their ups.
    const float *attention_norm, *mlp_norm, *q_norm, *k_norm;  // The last two may be null.
} Layer;

typedef struct {
    const Layer *layers;
    Matrix embedding, head;
    const float *final_norm;
    int64_t layer_count, width, heads, kv_heads, head_dim;
    double norm_eps;
} Model;

// One request's rows. Row i is written to cache slot `length + i`. For each layer and KV head the
// cache holds K as [capacity / PANEL][head_dim][PANEL], then V as [panels][capacity][PANEL]: both
// are panels, so attention is the same product as everything else.
typedef struct {
    float *cache;
    int64_t capacity, length, first_row, rows;
} Request;

typedef struct {
    const Request *requests;
    const int64_t *tokens, *parents, *depths;  // [rows]; parents count within their request.
    const float *rotary;                       // [positions][cos, sin][head_dim / 2]
    float *workspace, *logits, *hidden;        // `hidden` is [rows][width], or null.
    int64_t request_count, rows, first_logit_row, longest, threads;
} Pass;

// Some layers of a pass. The team's size may change from one stretch to the next.
typedef struct {
    const Model *model;
    const Pass *pass;
    int64_t first_layer, end_layer;
} Stretch;

typedef struct {
    const Model *model;
    const Pass *pass;
    Team *team;
    int id, size;
    int64_t stride, score_stride;
    float *residual, *normed, *projected, *inner, *queries, *scores;
} Worker;

static int64_t round_up(int64_t n, int64_t to) { return (n + to - 1) / to * to; }

static void barrier(const Worker *w) { meet(w->team, w->size); }

static int64_t panel_bytes(const Matrix *m) { return m->depth * PANEL * (m->bf16 ? 2 : 4); }

// Start on this thread's share of the next matrix while the team is between two products.
static void warm(const Worker *w, const Matrix *m) {
    const char *start = m->panels + m->count * w->id / w->size * panel_bytes(m);
    for (int at = 0; at < LEAD_BYTES; at += 64) __builtin_prefetch(start + at, 0, 2);
}

typedef enum { STORE, ADD, SWIGLU } Finish;

static void multiply(const Worker *w, const Matrix *m, const float *x, int64_t rows, float *y,
                     int64_t y_stride, Finish finish) {
    const int64_t bytes = panel_bytes(m), tiles = (rows + TILE_ROWS - 1) / TILE_ROWS;
    vec sums[TILE_ROWS][2];
    Tile t = {.x_stride = w->stride, .depth = m->depth, .ahead_step = bytes / m->depth / tiles,
              .out = (float *)sums, .out_stride = PANEL, .run = RUN};
    for (int64_t p = m->count * w->id / w->size; p < m->count * (w->id + 1) / w->size; p++) {
        t.panel = m->panels + p * bytes;
        for (int64_t i = 0; i < tiles; i++) {
            int64_t first = rows * i / tiles, count = rows * (i + 1) / tiles - first;
            t.x = x + first * w->stride;
            // With several tiles, each fetches its part of the next panel, so memory never idles.
            t.ahead = t.panel + (tiles == 1 ? LEAD_BYTES : bytes + bytes * i / tiles);
            tile(count, m->bf16, &t);
            for (int64_t r = 0; r < count; r++) {
                vec a = sums[r][0], b = sums[r][1], *out = (vec *)(y + (first + r) * y_stride);
                if (m->bias) a += ((const vec *)m->bias)[2 * p], b += ((const vec *)m->bias)[2 * p + 1];
                if (finish == SWIGLU) out[p] = a / (1.0f + exponential(-a)) * b;
                else if (finish == ADD) out[2 * p] += a, out[2 * p + 1] += b;
                else out[2 * p] = a, out[2 * p + 1] = b;
            }
        }
    }
}

static void rms_norm(const float *x, const float *weight, float *y, int64_t n, float eps) {
    vec squares = {0};
    int64_t i = 0;
    for (; i + LANES <= n; i += LANES) squares += *(const vec *)(x + i) * *(const vec *)(x + i);
    float sum = lane_sum(squares);
    for (; i < n; i++) sum += x[i] * x[i];
    float scale = 1.0f / sqrtf(sum / n + eps);
    for (i = 0; i < n; i++) y[i] = weight[i] * (x[i] * scale);
}

static void normalise(const Worker *w, const float *weight, int64_t first_row) {
    for (int64_t r = first_row + w->id; r < w->pass->rows; r += w->size)
        rms_norm(w->residual + r * w->stride, weight, w->normed + r * w->stride, w->model->width,
                 w->model->norm_eps);
}

static void embed(const Worker *w) {
    const Matrix *m = &w->model->embedding;
    for (int64_t r = w->id; r < w->pass->rows; r += w->size) {
        int64_t token = w->pass->tokens[r], column = token % PANEL;
        const char *panel = m->panels + token / PANEL * panel_bytes(m);
        float *x = w->residual + r * w->stride;
        memset(x, 0, w->stride * sizeof(float));
        for (int64_t k = 0; k < m->depth; k++) {
            uint32_t bits = ((const uint32_t *)panel)[m->bf16 ? k * LANES + column % LANES : k * PANEL + column];
            if (m->bf16) bits = column < LANES ? bits << 16 : bits & 0xFFFF0000u;
            memcpy(x + k, &bits, sizeof bits);
        }
    }
}

static float *keys_of(const Model *m, const Request *q, int64_t layer, int64_t head) {
    int64_t floats = q->capacity * (m->head_dim + round_up(m->head_dim, PANEL));
    return q->cache + (layer * m->kv_heads + head) * floats;
}

static float *key_at(float *keys, int64_t dim, int64_t slot) {  // Elements are PANEL apart.
    return keys + slot / PANEL * dim * PANEL + slot % PANEL;
}

static float *value_at(float *keys, const Request *q, int64_t dim, int64_t panel, int64_t slot) {
    return keys + q->capacity * dim + (panel * q->capacity + slot) * PANEL;
}

static void rotate(const Model *m, float *x, const float *norm, const float *turn, float *y) {
    const int64_t half = m->head_dim / 2;
    if (norm) rms_norm(x, norm, x, m->head_dim, m->norm_eps);
    for (int64_t i = 0; i < half; i++) {
        float a = x[i], b = x[half + i];
        y[i] = a * turn[i] - b * turn[half + i], y[half + i] = b * turn[i] + a * turn[half + i];
    }
}

// Rotate Q and K, write K and V to their slots, and lay Q out as [kv_head][row][group][head_dim].
static void place(const Worker *w, int64_t layer) {
    const Model *m = w->model;
    const Pass *pass = w->pass;
    const int64_t dim = m->head_dim, group = m->heads / m->kv_heads;
    float key[dim];
    for (const Request *q = pass->requests; q < pass->requests + pass->request_count; q++) {
        int64_t items = m->kv_heads * q->rows;
        for (int64_t item = items * w->id / w->size; item < items * (w->id + 1) / w->size; item++) {
            int64_t head = item / q->rows, row = q->first_row + item % q->rows;
            int64_t slot = q->length + item % q->rows;
            const float *turn = pass->rotary + (q->length + pass->depths[row]) * dim;
            float *x = w->projected + row * w->stride, *keys = keys_of(m, q, layer, head);
            for (int64_t g = 0; g < group; g++)
                rotate(m, x + (head * group + g) * dim, m->layers[layer].q_norm, turn,
                       w->queries + ((head * pass->rows + row) * group + g) * dim);
            rotate(m, x + (m->heads + head) * dim, m->layers[layer].k_norm, turn, key);
            float *to = key_at(keys, dim, slot), *value = x + (m->heads + m->kv_heads + head) * dim;
            for (int64_t i = 0; i < dim; i++) to[i * PANEL] = key[i];
            for (int64_t i = 0; i < dim; i += PANEL)
                memcpy(value_at(keys, q, dim, i / PANEL, slot), value + i, least(PANEL, dim - i) * sizeof(float));
        }
    }
}

// Turn one row's scores into unnormalised weights over `slots` slots, and return their sum.
// A tree row's ancestors are first gathered to their positions, so that the sum adds up in the
// order that ordinary decoding would use.
static float weigh(const Worker *w, const Request *q, int64_t row, float *s, int64_t slots) {
    const int64_t depth = w->pass->depths[q->first_row + row], seen = q->length + depth + 1;
    const int64_t *parents = w->pass->parents + q->first_row, padded = round_up(seen, LANES);
    const float scale = 1.0f / sqrtf(w->model->head_dim);
    float *block = s + q->length, path[depth + 1];
    if (depth != row) {
        for (int64_t at = row, d = depth; d >= 0; at = parents[at], d--) path[d] = block[at];
        memcpy(block, path, sizeof path);
    }
    for (int64_t i = seen; i < padded; i++) s[i] = -INFINITY;
    vec tops = splat(-INFINITY), sums = {0};
    for (int64_t i = 0; i < padded; i += LANES) tops = larger(*(vec *)(s + i), tops);
    float top = tops[0];
    for (int i = 1; i < LANES; i++) top = tops[i] > top ? tops[i] : top;
    for (int64_t i = 0; i < padded; i += LANES)
        sums += *(vec *)(s + i) = exponential((*(vec *)(s + i) - top) * scale);
    if (depth != row) {
        memcpy(path, block, sizeof path);
        memset(block, 0, (slots - q->length) * sizeof(float));
        for (int64_t at = row, d = depth; d >= 0; at = parents[at], d--) block[at] = path[d];
    } else {
        memset(s + seen, 0, (slots - seen) * sizeof(float));
    }
    return lane_sum(sums);
}

// Attention for queries [first, first + count) of one KV head, counted as row * group + member.
static void attend_tile(const Worker *w, const Request *q, int64_t layer, int64_t head,
                        int64_t first, int64_t count) {
    const Model *m = w->model;
    const int64_t dim = m->head_dim, group = m->heads / m->kv_heads;
    const int64_t slots = q->length + (first + count - 1) / group + 1;
    float *keys = keys_of(m, q, layer, head), totals[TILE_ROWS], mixed[TILE_ROWS][PANEL];
    Tile t = {.x = w->queries + ((head * w->pass->rows + q->first_row) * group + first) * dim,
              .x_stride = dim, .depth = dim, .ahead_step = PANEL * sizeof(float),
              .out_stride = w->score_stride};
    for (int64_t slot = 0; slot < slots; slot += PANEL) {
        t.panel = (const char *)key_at(keys, dim, slot), t.ahead = t.panel + LEAD_BYTES;
        t.out = w->scores + slot;
        tile(count, 0, &t);
    }
    for (int64_t i = 0; i < count; i++)
        totals[i] = weigh(w, q, (first + i) / group, w->scores + i * w->score_stride, slots);
    t.x = w->scores, t.x_stride = w->score_stride, t.depth = slots;
    t.out = mixed[0], t.out_stride = PANEL;
    for (int64_t d = 0; d < dim; d += PANEL) {
        t.panel = (const char *)value_at(keys, q, dim, d / PANEL, 0), t.ahead = t.panel + LEAD_BYTES;
        tile(count, 0, &t);
        for (int64_t i = 0; i < count; i++) {
            int64_t row = q->first_row + (first + i) / group, member = (first + i) % group;
            float *y = w->inner + row * w->stride + (head * group + member) * dim + d;
            for (int64_t j = 0; j < least(PANEL, dim - d); j++) y[j] = mixed[i][j] / totals[i];
        }
    }
}

// Tiles differ in length, so threads take them from a queue.
static void attend(const Worker *w, int64_t layer) {
    const Model *m = w->model;
    int64_t item = 0, mine = atomic_fetch_add(&w->team->next_item, 1);
    for (const Request *q = w->pass->requests; q < w->pass->requests + w->pass->request_count; q++) {
        int64_t queries = q->rows * m->heads / m->kv_heads, tiles = (queries + TILE_ROWS - 1) / TILE_ROWS;
        for (int64_t head = 0; head < m->kv_heads; head++)
            for (int64_t i = 0; i < tiles; i++) {
                if (item++ != mine) continue;
                int64_t first = queries * i / tiles;
                attend_tile(w, q, layer, head, first, queries * (i + 1) / tiles - first);
                mine = atomic_fetch_add(&w->team->next_item, 1);
            }
    }
}

static void run(const Worker *w, int64_t first_layer, int64_t end_layer) {
    const Model *m = w->model;
    const int64_t rows = w->pass->rows, first = w->pass->first_logit_row;
    float *hidden = w->pass->hidden;
    if (first_layer == 0) embed(w);  // No barrier: a thread normalises the rows that it embedded.
    for (int64_t i = first_layer; i < end_layer; i++) {
        const Layer *layer = m->layers + i;
        normalise(w, layer->attention_norm, 0), barrier(w);
        multiply(w, &layer->qkv, w->normed, rows, w->projected, w->stride, STORE), barrier(w);
        place(w, i), barrier(w);
        if (i == m->layer_count - 1 && first == rows && !hidden) return;  // The cache is done.
        attend(w, i), warm(w, &layer->out), barrier(w);
        multiply(w, &layer->out, w->inner, rows, w->residual, w->stride, ADD);
        warm(w, &layer->gate_up), barrier(w);
        normalise(w, layer->mlp_norm, 0), barrier(w);
        multiply(w, &layer->gate_up, w->normed, rows, w->inner, w->stride, SWIGLU);
        warm(w, &layer->down), barrier(w);
        multiply(w, &layer->down, w->inner, rows, w->residual, w->stride, ADD);
        warm(w, i + 1 < m->layer_count ? &layer[1].qkv : &m->head), barrier(w);
    }
    if (end_layer < m->layer_count) return;
    for (int64_t r = w->id; hidden && r < rows; r += w->size)
        memcpy(hidden + r * m->width, w->residual + r * w->stride, m->width * sizeof(float));
    if (first == rows) return;
    normalise(w, m->final_norm, first), barrier(w);
    multiply(w, &m->head, w->normed + first * w->stride, rows - first, w->pass->logits,
             m->head.count * PANEL, STORE);
}

// An odd number of cache lines, so that the rows of a tile fall into different cache sets.
static int64_t odd_lines(int64_t floats) { return round_up(floats, 32) + 16; }

static int64_t row_stride(const Model *m) {
    const Layer *l = m->layers;
    return odd_lines(most(most(l->qkv.count, l->out.count) * PANEL, l->gate_up.count * LANES));
}

int64_t panel_columns(void) { return PANEL; }

int64_t workspace_floats(const Model *m, const Pass *pass) {
    return 5 * pass->rows * row_stride(m) + pass->threads * TILE_ROWS * odd_lines(pass->longest);
}

static void run_stretch(const void *job, Team *team, int id) {
    const Stretch *stretch = job;
    const Pass *pass = stretch->pass;
    Worker w = {.model = stretch->model, .pass = pass, .team = team, .id = id, .size = team->size,
                .stride = row_stride(stretch->model), .score_stride = odd_lines(pass->longest),
                .residual = pass->workspace};
    const int64_t plane = pass->rows * w.stride;
    w.normed = w.residual + plane, w.projected = w.normed + plane;
    w.inner = w.projected + plane, w.queries = w.inner + plane;
    w.scores = w.queries + plane + w.id * TILE_ROWS * w.score_stride;
    run(&w, stretch->first_layer, stretch->end_layer);
}

void forward(const Model *m, const Pass *pass) {
    for (int64_t first = 0, end; first < m->layer_count; first = end) {
        const int64_t layers = pass->rows > STRETCH_ROWS || team_in_doubt() ? 1 : STRETCH_LAYERS;
        end = least(first + layers, m->layer_count);
        together(run_stretch, &(Stretch){m, pass, first, end}, pass->threads);
    }
}

// Move the accepted path of the last block down to consecutive slots.
void compact(const Model *m, const Request *q, const int64_t *path) {
    const int64_t dim = m->head_dim;
    for (int64_t layer = 0; layer < m->layer_count; layer++)
        for (int64_t head = 0; head < m->kv_heads; head++)
            for (int64_t d = 0; d < q->rows; d++) {
                if (path[d] == d) continue;
                float *keys = keys_of(m, q, layer, head);
                float *to = key_at(keys, dim, q->length + d), *from = key_at(keys, dim, q->length + path[d]);
                for (int64_t i = 0; i < dim; i++) to[i * PANEL] = from[i * PANEL];
                for (int64_t p = 0; p * PANEL < dim; p++)
                    memcpy(value_at(keys, q, dim, p, q->length + d),
                           value_at(keys, q, dim, p, q->length + path[d]), PANEL * sizeof(float));
            }
}
