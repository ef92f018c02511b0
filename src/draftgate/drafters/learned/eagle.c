// An EAGLE-3 head's rows, through the target's own layer code. The structures mirror those of
// eagle_native.py. In the head's `Model`, `embedding` is the matrix that fuses the target's states.
#include "forward.c"

typedef struct {
    Model model;
    const float *state_norm;
    int64_t normed_residual, normed_output, vocab_size, candidates;
} Head;

// The rows before `first_new` are drafts of an earlier call, whose keys and values are in place.
// The other arrays start at that row, and `chances` and `slots` at the pass's first logit row.
typedef struct {
    const Head *head;
    const Pass *pass;
    const float *features;  // The target's, for committed rows. Null for drafts.
    const float *embedded;
    float *fed;  // [1 + rows][width]: the last committed row's output, then each draft's.
    float *chances;
    int64_t *slots, first_new;
} Call;

static void load_states(const Worker *w, const Call *c, int64_t rows) {
    const Matrix *fuse = &w->model->embedding;
    const int64_t width = w->model->width;
    float *residual = w->residual + c->first_new * w->stride;
    if (c->features) {
        for (int64_t r = w->me.first_row; r < rows; r += w->me.row_step)
            stage(&w->me, fuse, c->features + r * fuse->depth, r, rows);
        multiply_staged(&w->me, fuse, rows, residual, w->stride, STORE);
        return;
    }
    for (int64_t r = w->me.id; r < rows; r += w->me.size) {
        const int64_t parent = w->pass->parents[c->first_new + r];
        memset(residual + r * w->stride, 0, w->stride * sizeof(float));
        memcpy(residual + r * w->stride, c->fed + (1 + parent) * width, width * sizeof(float));
    }
}

static void project_inputs(const Worker *w, const Call *c, int64_t rows) {
    const Model *m = w->model;
    const Matrix *qkv = &m->layers->qkv;
    float x[2 * m->width], *residual = w->residual + c->first_new * w->stride;
    for (int64_t r = w->me.first_row; r < rows; r += w->me.row_step) {
        rms_norm(m, c->embedded + r * m->width, m->layers->attention_norm, x, m->width);
        rms_norm(m, residual + r * w->stride, c->head->state_norm, x + m->width, m->width);
        stage(&w->me, qkv, x, r, rows);
    }
    multiply_staged(&w->me, qkv, rows, w->projected + c->first_new * w->stride, w->stride, STORE);
    barrier(&w->me);
    for (int64_t r = w->me.id; c->head->normed_residual && r < rows; r += w->me.size)
        rms_norm(m, residual + r * w->stride, c->head->state_norm, residual + r * w->stride, m->width);
}

// Overwrites the logits.
static void pick(const Head *head, float *logits, float *chances, int64_t *slots) {
    const int64_t padded = round_up(head->vocab_size, LANES);
    highest(logits, head->vocab_size, head->candidates, chances, slots);
    const float top = chances[0];
    vec sums = {0};
    for (int64_t i = head->vocab_size; i < padded; i++) logits[i] = -INFINITY;
    for (int64_t i = 0; i < padded; i += LANES) sums += exponential(*(vec *)(logits + i) - top);
    for (int64_t i = 0; i < head->candidates; i++) chances[i] = expf(chances[i] - top) / lane_sum(sums);
}

static void run_call(const void *job, Team *team, int id) {
    const Call *c = job;
    const Head *head = c->head;
    const Model *m = &head->model;
    const Pass *pass = c->pass;
    const Worker w = worker_of(m, pass, team, id);
    const int64_t first = pass->first_logit_row;
    load_states(&w, c, pass->rows - c->first_new);
    barrier(&w.me);
    project_inputs(&w, c, pass->rows - c->first_new);
    finish_layer(&w, 0, c->first_new, first, &m->head);
    if (first == pass->rows) return;
    score(&w);
    barrier(&w.me);
    for (int64_t r = first + id; r < pass->rows; r += w.me.size) {
        const int64_t at = (r - first) * head->candidates;
        float *output = w.residual + r * w.stride, *fed = c->fed + (c->features ? 0 : 1 + r) * m->width;
        if (head->normed_output) rms_norm(m, output, m->final_norm, fed, m->width);
        else memcpy(fed, output, m->width * sizeof(float));
        pick(head, pass->logits + (r - first) * m->head.count * PANEL, c->chances + at, c->slots + at);
    }
}

void eagle_call(const Call *call) { together(run_call, call, call->pass->threads); }
