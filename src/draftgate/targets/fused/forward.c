// A whole Llama forward in one call, shared by a team, with no allocation. Every sum is in float32.
// A `narrow` model rounds to bfloat16 wherever the framework does, but for its logits and its
// attention weights.
// The structures mirror those of abi.py.
#include "screen.h"

#define OWN_ROWS 16  // With fewer for each member, reading every weight costs it more than it saves.
#define STRETCH_LAYERS 8
#define STRETCH_ROWS 24  // With more rows, one layer is long enough to be a stretch.

typedef struct {
    Matrix qkv, out, gate_up, down;  // A gate_up panel is LANES gate columns, then their ups.
    const float *attention_norm, *mlp_norm, *q_norm, *k_norm;  // The last two may be null.
} Layer;

typedef struct {
    const Layer *layers;
    Matrix embedding, head;
    Screen screen;
    const float *final_norm;
    int64_t layer_count, width, heads, kv_heads, head_dim;
    double norm_eps;
    int64_t narrow;
} Model;

// One request's rows. Row i is written to cache slot `length + i`. For each layer and KV head the
// cache holds K as [capacity / PANEL][head_dim][PANEL], then V as [panels][capacity][PANEL]: both
// are panels, so attention is the same product as everything else.
typedef struct {
    char *cache;
    int64_t capacity, length, first_row, rows;
} Request;

typedef struct {
    const Request *requests;
    const int64_t *tokens, *parents, *depths;  // [rows]; parents count within their request.
    const float *rotary;                       // [positions][cos, sin][head_dim / 2]
    float *workspace, *logits, *hidden;        // `hidden` is [rows][tap_count][width].
    const int64_t *taps;                       // The layers whose inputs it gets.
    int64_t request_count, rows, first_logit_row, longest, threads, screened, tap_count;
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
    Member me;
    int64_t stride, score_stride;
    float *residual, *projected, *inner, *queries, *scores;
} Worker;

static void rms_norm(const Model *m, const float *x, const float *weight, float *y, int64_t n) {
    const int narrow = m->narrow;
    const float scale = 1.0f / sqrtf(sum_of_squares(x, n) / n + (float)m->norm_eps);
    for (int64_t i = 0; i < n; i++) y[i] = rounded(narrow, weight[i] * rounded(narrow, x[i] * scale));
}

// Multiply the normalised residuals of the rows from `first` on.
static void project(const Worker *w, const Matrix *m, const float *norm, int64_t first, float *y,
                    int64_t y_stride, Finish finish) {
    const int64_t rows = w->pass->rows - first;
    float x[m->depth];
    for (int64_t r = w->me.first_row; r < rows; r += w->me.row_step) {
        rms_norm(w->model, w->residual + (first + r) * w->stride, norm, x, m->depth);
        stage(&w->me, m, x, r, rows);
    }
    multiply_staged(&w->me, m, rows, y, y_stride, finish);
}

static void embed_token(const Matrix *m, int64_t token, float *x) {
    const char *panel = m->panels + token / PANEL * panel_bytes(m);
    for (int64_t k = 0; k < m->depth; k++) x[k] = get_item(m->storage, panel, k, token % PANEL);
}

static void embed(const Worker *w) {
    for (int64_t r = w->me.id; r < w->pass->rows; r += w->me.size) {
        float *x = w->residual + r * w->stride;
        memset(x, 0, w->stride * sizeof(float));
        embed_token(&w->model->embedding, w->pass->tokens[r], x);
    }
}

// For drafters that share the target's embedding.
void embed_tokens(const Model *m, const int64_t *tokens, int64_t count, float *x) {
    for (int64_t r = 0; r < count; r++) embed_token(&m->embedding, tokens[r], x + r * m->width);
}

// One KV head's part of a cache. Values are never DOTTED: a tree would pair other slots than a step.
typedef struct {
    Storage keys, values;
    char *first_key, *first_value;
    int64_t key_panel_bytes, value_panel_bytes;
} Cached;

INLINE Cached cached_of(const Model *m, const int narrow, const Request *q, int64_t layer, int64_t head) {
    const Storage values = narrow ? BFLOAT16 : FLOAT32;
    const int64_t dim = m->head_dim, bytes = item_bytes(values);
    char *first = q->cache + (layer * m->kv_heads + head) * q->capacity * (dim + round_up(dim, PANEL)) * bytes;
    return (Cached){narrow && FAST_DOTS ? DOTTED : values, values, first, first + q->capacity * dim * bytes,
                    dim * PANEL * bytes, q->capacity * PANEL * bytes};
}

INLINE char *key_panel(const Cached *c, int64_t slot) { return c->first_key + slot / PANEL * c->key_panel_bytes; }

INLINE char *value_panel(const Cached *c, int64_t d) { return c->first_value + d / PANEL * c->value_panel_bytes; }

INLINE void remember(const Cached c, int64_t dim, int64_t slot, const float *key, const float *value) {
    for (int64_t d = 0; d < dim; d++) set_item(c.keys, key_panel(&c, slot), d, slot % PANEL, key[d]);
    for (int64_t d = 0; d < dim; d += PANEL)
        for (int64_t i = 0; i < least(PANEL, dim - d); i++) set_item(c.values, value_panel(&c, d), slot, i, value[d + i]);
}

static void rotate(const Model *m, float *x, const float *norm, const float *turn, float *restrict y) {
    const int narrow = m->narrow;
    const int64_t middle = m->head_dim / 2;
    if (norm) rms_norm(m, x, norm, x, m->head_dim);
    for (int64_t i = 0; i < middle; i++) {
        const float a = x[i], b = x[middle + i], cos = turn[i], sin = turn[middle + i];
        y[i] = rounded(narrow, rounded(narrow, a * cos) - rounded(narrow, b * sin));
        y[middle + i] = rounded(narrow, rounded(narrow, b * cos) + rounded(narrow, a * sin));
    }
}

// Rotate Q and K, write K and V to their slots, and lay Q out as [kv_head][row][group][head_dim].
static void place(const Worker *w, int64_t layer, int64_t first_row) {
    const Model *m = w->model;
    const Pass *pass = w->pass;
    const int64_t dim = m->head_dim, group = m->heads / m->kv_heads;
    const int dotted = FAST_DOTS && m->narrow;
    float turned[dim];
    for (const Request *q = pass->requests; q < pass->requests + pass->request_count; q++) {
        int64_t items = m->kv_heads * q->rows;
        for (int64_t item = items * w->me.id / w->me.size; item < items * (w->me.id + 1) / w->me.size; item++) {
            const int64_t head = item % m->kv_heads, own = item / m->kv_heads;
            const int64_t row = q->first_row + own, slot = q->length + own;
            if (row < first_row) continue;
            const float *turn = pass->rotary + (q->length + pass->depths[row]) * dim;
            float *x = w->projected + row * w->stride, *value = x + (m->heads + m->kv_heads + head) * dim;
            for (int64_t g = 0; g < group; g++) {
                float *query = w->queries + ((head * pass->rows + row) * group + g) * dim;
                rotate(m, x + (head * group + g) * dim, m->layers[layer].q_norm, turn, dotted ? turned : query);
                if (dotted) to_halves(turned, dim, (half *)query);
            }
            rotate(m, x + (m->heads + head) * dim, m->layers[layer].k_norm, turn, turned);
            // A constant storage lets the compiler resolve it outside the loops.
            if (m->narrow) remember(cached_of(m, 1, q, layer, head), dim, slot, turned, value);
            else remember(cached_of(m, 0, q, layer, head), dim, slot, turned, value);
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
// Its sums are not cut into runs: a tree's row has its terms at other slots than a step has.
static void attend_tile(const Worker *w, const Request *q, int64_t layer, int64_t head,
                        int64_t first, int64_t count) {
    const Model *m = w->model;
    const int64_t dim = m->head_dim, group = m->heads / m->kv_heads;
    const int64_t slots = q->length + (first + count - 1) / group + 1;
    const Cached c = cached_of(m, m->narrow, q, layer, head);
    float totals[TILE_ROWS], mixed[TILE_ROWS][PANEL];
    Tile t = {.x = w->queries + ((head * w->pass->rows + q->first_row) * group + first) * dim,
              .x_stride = dim, .depth = dim / per_word(c.keys), .ahead_step = word_bytes(c.keys),
              .out_stride = w->score_stride};
    for (int64_t slot = 0; slot < slots; slot += PANEL) {
        t.panel = key_panel(&c, slot), t.ahead = t.panel + LEAD_BYTES;
        t.out = w->scores + slot;
        tile(count, c.keys, &t);
    }
    for (int64_t i = 0; i < count; i++)
        totals[i] = weigh(w, q, (first + i) / group, w->scores + i * w->score_stride, slots);
    t.x = w->scores, t.x_stride = w->score_stride, t.depth = slots, t.ahead_step = word_bytes(c.values);
    t.out = mixed[0], t.out_stride = PANEL;
    for (int64_t d = 0; d < dim; d += PANEL) {
        t.panel = value_panel(&c, d), t.ahead = t.panel + LEAD_BYTES;
        tile(count, c.values, &t);
        for (int64_t i = 0; i < count; i++) {
            int64_t row = q->first_row + (first + i) / group, member = (first + i) % group;
            float *y = w->inner + row * w->stride + (head * group + member) * dim + d;
            for (int64_t j = 0; j < least(PANEL, dim - d); j++) y[j] = rounded(m->narrow, mixed[i][j] / totals[i]);
        }
    }
}

static int64_t tiles_of(const Model *m, const Request *q) {  // For one KV head.
    return (q->rows * m->heads / m->kv_heads + TILE_ROWS - 1) / TILE_ROWS;
}

// For the rows from `first_row` on, and any that share a tile with them.
static void attend(const Worker *w, int64_t layer, int64_t first_row) {
    const Model *m = w->model;
    const Request *requests = w->pass->requests;
    const int64_t group = m->heads / m->kv_heads;
    int64_t items = 0;
    for (int64_t i = 0; i < w->pass->request_count; i++) items += m->kv_heads * tiles_of(m, requests + i);
    for (int64_t item; (item = take(&w->me, items)) >= 0;) {
        const Request *q = requests;
        for (; item >= m->kv_heads * tiles_of(m, q); q++) item -= m->kv_heads * tiles_of(m, q);
        const int64_t tiles = tiles_of(m, q), i = item % tiles;
        const int64_t first = q->rows * group * i / tiles, end = q->rows * group * (i + 1) / tiles;
        if (q->first_row + (end - 1) / group >= first_row) attend_tile(w, q, layer, item / tiles, first, end - first);
    }
}

typedef void Part(const Worker *w, const Layer *layer, int64_t first, const Matrix *next);

// Run a part in which no row from `first` on reads another. With enough rows, each member takes
// some through all of it alone. Then each reads every weight, but no activation crosses cores.
static void share(const Worker *w, Part *part, const Layer *layer, int64_t first, const Matrix *next) {
    const int64_t rows = w->pass->rows - first, id = w->me.id, size = w->me.size;
    if (size > SMALL_TEAM || rows < size * OWN_ROWS) {
        part(w, layer, first, next);
        return;
    }
    Team team = {.size = 1};
    Pass pass = *w->pass;
    Worker alone = *w;
    pass.rows = first + rows * (id + 1) / size;
    alone.pass = &pass, alone.me.team = &team, alone.me.id = 0, alone.me.size = 1;
    part(&alone, layer, first + rows * id / size, next);
    barrier(&w->me);
}

static void before_attention(const Worker *w, const Layer *layer, int64_t first, const Matrix *next) {
    project(w, &layer->qkv, layer->attention_norm, first, w->projected + first * w->stride, w->stride, STORE);
    barrier(&w->me);
}

static void after_attention(const Worker *w, const Layer *layer, int64_t first, const Matrix *next) {
    const Member *me = &w->me;
    const int64_t stride = w->stride, rows = w->pass->rows - first;
    float *residual = w->residual + first * stride, *inner = w->inner + first * stride;
    multiply(me, &layer->out, inner, rows, residual, stride, ADD);
    warm(me, &layer->gate_up), barrier(me);
    project(w, &layer->gate_up, layer->mlp_norm, first, inner, stride, SWIGLU);
    warm(me, &layer->down), barrier(me);
    multiply(me, &layer->down, inner, rows, residual, stride, ADD);
    warm(me, next), barrier(me);
}

// The rest of a layer, once the rows from `first_new` on have their Q, K and V in `projected`.
// Only those from `first` on get an output.
static void finish_layer(const Worker *w, int64_t index, int64_t first_new, int64_t first, const Matrix *next) {
    const Layer *layer = w->model->layers + index;
    place(w, index, first_new);
    if (first == w->pass->rows) return;
    barrier(&w->me);
    attend(w, index, first);
    warm(&w->me, &layer->out), barrier(&w->me);
    share(w, after_attention, layer, first, next);
}

static void run_layer(const Worker *w, int64_t index, int64_t first, const Matrix *next) {
    share(w, before_attention, w->model->layers + index, 0, 0);
    finish_layer(w, index, 0, first, next);
}

static int is_tapped(const Pass *pass, int64_t layer) {
    for (int64_t t = 0; t < pass->tap_count; t++)
        if (pass->taps[t] == layer) return 1;
    return 0;
}

// The residuals are this layer's input. Nothing writes to them before the next barrier.
static void tap(const Worker *w, int64_t layer) {
    const Pass *pass = w->pass;
    const int64_t width = w->model->width;
    for (int64_t t = 0; t < pass->tap_count; t++)
        for (int64_t r = w->me.id; pass->taps[t] == layer && r < pass->rows; r += w->me.size)
            memcpy(pass->hidden + (r * pass->tap_count + t) * width, w->residual + r * w->stride, width * sizeof(float));
}

static void score(const Worker *w) {
    const Model *m = w->model;
    const Pass *pass = w->pass;
    const int64_t first = pass->first_logit_row, columns = m->head.count * PANEL;
    project(w, pass->screened ? &m->screen.estimates : &m->head, m->final_norm, first, pass->logits, columns, STORE);
    if (!pass->screened) return;
    barrier(&w->me);
    float x[m->width];
    for (int64_t r; (r = take(&w->me, pass->rows - first)) >= 0;) {
        rms_norm(m, w->residual + (first + r) * w->stride, m->final_norm, x, m->width);
        settle(&m->screen, &m->head, x, pass->logits + r * columns);
    }
}

static void run(const Worker *w, int64_t first_layer, int64_t end_layer) {
    const Model *m = w->model;
    const Pass *pass = w->pass;
    const int64_t rows = pass->rows, first = pass->first_logit_row;
    if (first_layer == 0) embed(w), barrier(&w->me);
    for (int64_t i = first_layer; i < end_layer; i++) {
        tap(w, i);
        if (i + 1 < m->layer_count) run_layer(w, i, 0, &m->layers[i + 1].qkv);
        else run_layer(w, i, is_tapped(pass, i + 1) ? 0 : first, pass->screened ? &m->screen.estimates : &m->head);
    }
    if (end_layer < m->layer_count) return;
    tap(w, end_layer);
    if (first < rows) score(w);
}

static int64_t row_stride(const Model *m) {
    const Layer *l = m->layers;
    const int64_t inputs = most(l->qkv.depth, m->embedding.depth);  // A draft head has wide ones.
    return odd_lines(most(most(l->qkv.count, l->out.count) * PANEL, most(l->gate_up.count * LANES, inputs)));
}

int64_t fast_integers(void) { return FAST_PAIRS; }

int64_t fast_dots(void) { return FAST_DOTS; }

int64_t workspace_floats(const Model *m, const Pass *pass) {
    const int64_t scores = pass->threads * TILE_ROWS * odd_lines(pass->longest);
    return 4 * pass->rows * row_stride(m) + scores + member_floats(pass->rows, row_stride(m), pass->threads);
}

static Worker worker_of(const Model *m, const Pass *pass, Team *team, int id) {
    Worker w = {.model = m, .pass = pass, .stride = row_stride(m),
                .score_stride = odd_lines(pass->longest), .residual = pass->workspace};
    const int64_t plane = pass->rows * w.stride;
    w.projected = w.residual + plane;
    w.inner = w.projected + plane, w.queries = w.inner + plane;
    w.scores = w.queries + plane + id * TILE_ROWS * w.score_stride;
    w.me = member_of(team, id, w.queries + plane + pass->threads * TILE_ROWS * w.score_stride, pass->rows, w.stride);
    return w;
}

static void run_stretch(const void *job, Team *team, int id) {
    const Stretch *stretch = job;
    const Worker w = worker_of(stretch->model, stretch->pass, team, id);
    run(&w, stretch->first_layer, stretch->end_layer);
}

void forward(const Model *m, const Pass *pass) {
    for (int64_t first = 0, end; first < m->layer_count; first = end) {
        const int64_t layers = pass->rows > STRETCH_ROWS || team_in_doubt() ? 1 : STRETCH_LAYERS;
        end = least(first + layers, m->layer_count);
        together(run_stretch, &(Stretch){m, pass, first, end}, pass->threads);
    }
}

INLINE void move_slot(const Cached c, int64_t dim, int64_t from, int64_t to) {
    float key[dim], value[dim];
    for (int64_t d = 0; d < dim; d++) key[d] = get_item(c.keys, key_panel(&c, from), d, from % PANEL);
    for (int64_t d = 0; d < dim; d += PANEL)
        for (int64_t i = 0; i < least(PANEL, dim - d); i++) value[d + i] = get_item(c.values, value_panel(&c, d), from, i);
    remember(c, dim, to, key, value);
}

// Move the accepted path of the last block down to consecutive slots.
void compact(const Model *m, const Request *q, const int64_t *path) {
    for (int64_t layer = 0; layer < m->layer_count; layer++)
        for (int64_t head = 0; head < m->kv_heads; head++)
            for (int64_t d = 0; d < q->rows; d++) {
                const int64_t from = q->length + path[d], to = q->length + d;
                if (from == to) continue;
                if (m->narrow) move_slot(cached_of(m, 1, q, layer, head), m->head_dim, from, to);
                else move_slot(cached_of(m, 0, q, layer, head), m->head_dim, from, to);
            }
}
