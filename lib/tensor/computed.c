#include "tensor/computed.h"

#include <pthread.h>

#include "codecs/strip.h"

enum { BATCH_VALUES = 64 << 10, MAX_IDLE = 2, LEAST_ROOM = 16 << 20 };

typedef struct computed {
    qd_tensor_cache *cache;
    const qd_formula *formula;
    const void *context;
    uint64_t cols, loaded_bytes;
    qd_dtype dtype;

    /* Under the cache's lock. */
    const void *loaded;
    qd_arena arena;
    size_t readers;
    struct computed *older;
} computed;

struct qd_tensor_cache {
    qd_arena *home;
    qd_isa isa; /* the best, as no set changes a value */
    uint64_t largest_load, all_loads, widest, fixed_bytes;
    pthread_mutex_t lock;
    pthread_cond_t has_idle;
    computed *latest; /* of those that are loaded */
    uint64_t loaded_bytes;
};

/* ---- The cache ---- */

static void unload(computed *c) {
    qd_arena_free(&c->arena);
    c->arena = (qd_arena){0};
    c->loaded = NULL;
}

static void unload_idle(qd_tensor_cache *cache, size_t kept) {
    size_t idle = 0;
    for (computed **at = &cache->latest, *c; (c = *at);) {
        if (c->readers || idle++ < kept) {
            at = &c->older;
        } else {
            *at = c->older;
            cache->loaded_bytes -= c->loaded_bytes;
            unload(c);
        }
    }
}

static void free_cache(void *cache) {
    pthread_mutex_destroy(&((qd_tensor_cache *)cache)->lock);
    pthread_cond_destroy(&((qd_tensor_cache *)cache)->has_idle);
    free(cache);
}

qd_tensor_cache *qd_tensor_cache_new(qd_arena *arena, qd_error *error) {
    qd_tensor_cache *cache = qd_allocate(1, sizeof *cache, error);
    if (cache)
        *cache = (qd_tensor_cache){
            .home = arena, .lock = PTHREAD_MUTEX_INITIALIZER, .has_idle = PTHREAD_COND_INITIALIZER};
    return qd_arena_own(arena, cache, free_cache, error) && qd_isa_select(NULL, &cache->isa, error)
               ? cache
               : NULL;
}

/* Two loads always fit, as the experts of two stacks are often read in turn. */
static uint64_t room_of(const qd_tensor_cache *cache) {
    return QD_MIN(cache->all_loads, QD_MAX(2 * cache->largest_load, LEAST_ROOM));
}

void qd_tensor_cache_count(const qd_tensor_cache *cache, uint64_t *held_bytes,
                           uint64_t *reading_bytes) {
    *held_bytes += room_of(cache) + cache->fixed_bytes;
    /* A batch of rows, and the stored values that it is made from. */
    *reading_bytes += cache->widest ? (BATCH_VALUES + cache->widest) * 2 * sizeof(float) : 0;
}

/* Waits until the tensor fits on the cache, or another thread has loaded it. */
static void make_room(qd_tensor_cache *cache, const computed *c) {
    for (size_t kept = MAX_IDLE - 1; !c->loaded; kept = 0) {
        unload_idle(cache, kept);
        if (cache->loaded_bytes + c->loaded_bytes <= room_of(cache))
            return;
        if (!kept)
            pthread_cond_wait(&cache->has_idle, &cache->lock);
    }
}

static const void *borrow(computed *c, qd_error *error) {
    if (!c->formula->load)
        return c->context;
    qd_tensor_cache *cache = c->cache;
    pthread_mutex_lock(&cache->lock);
    make_room(cache, c);
    if (!c->loaded) {
        if ((c->loaded = c->formula->load(c->context, cache->isa, &c->arena, error))) {
            c->older = cache->latest;
            cache->latest = c;
            cache->loaded_bytes += c->loaded_bytes;
        } else {
            unload(c);
        }
    }
    const void *loaded = c->loaded;
    c->readers += loaded != NULL;
    pthread_mutex_unlock(&cache->lock);
    return loaded;
}

static void give_back(computed *c) {
    if (!c->formula->load)
        return;
    pthread_mutex_lock(&c->cache->lock);
    if (!--c->readers)
        pthread_cond_broadcast(&c->cache->has_idle);
    pthread_mutex_unlock(&c->cache->lock);
}

/* ---- Reading ---- */

static bool read_span(const computed *c, const void *loaded, uint64_t first, size_t count,
                      void *buffer, qd_error *error) {
    qd_matrix span;
    bool ok =
        qd_matrix_init(&span, 1, count, error) &&
        c->formula->fill_span(loaded, c->cache->isa, first / c->cols, first % c->cols, span, error);
    if (ok)
        qd_values[c->cache->isa]->narrow(c->dtype, span.data, count, buffer);
    free(span.data);
    return ok;
}

static bool read_rows(const computed *c, const void *loaded, uint64_t first, size_t count,
                      void *buffer, qd_error *error) {
    uint64_t end = first + count, last_row = (end - 1) / c->cols;
    size_t batch = QD_MIN(qd_ceil_div(BATCH_VALUES, c->cols), last_row + 1 - first / c->cols),
           size = qd_dtypes[c->dtype].bytes;
    float *room = malloc((batch * c->cols + QD_SLACK) * sizeof *room);
    bool ok = room || qd_fail_memory(error);
    for (uint64_t row = first / c->cols; room && ok && row <= last_row; row += batch) {
        qd_matrix rows = qd_matrix_of(room, QD_MIN(batch, last_row + 1 - row), c->cols);
        uint64_t from = QD_MAX(first, row * c->cols), to = QD_MIN(end, (row + rows.rows) * c->cols);
        memset(room + rows.rows * rows.cols, 0, QD_SLACK * sizeof *room);
        if ((ok = c->formula->fill(loaded, c->cache->isa, row, rows, error)))
            qd_values[c->cache->isa]->narrow(c->dtype, room + (from - row * c->cols), to - from,
                                             (uint8_t *)buffer + (from - first) * size);
    }
    free(room);
    return ok;
}

static bool read_computed(const qd_source *self, uint64_t offset, void *buffer, size_t bytes,
                          qd_error *error) {
    computed *c = self->context;
    size_t size = qd_dtypes[c->dtype].bytes;
    assert(offset % size == 0 && bytes % size == 0);
    const void *loaded = bytes ? borrow(c, error) : NULL;
    if (!loaded)
        return !bytes;
    uint64_t first = offset / size, count = bytes / size;
    bool is_span = c->formula->fill_span && first % c->cols + count <= c->cols;
    bool ok = (is_span ? read_span : read_rows)(c, loaded, first, count, buffer, error);
    give_back(c);
    return ok;
}

static void free_computed(void *c) {
    unload(c);
    free(c);
}

bool qd_computed(qd_tensor_cache *cache, const qd_formula *formula, const void *context,
                 size_t context_bytes, const qd_shape *shape, qd_dtype dtype, qd_tensor *tensor,
                 qd_error *error) {
    assert(shape->rank > 0 && qd_dtypes[dtype].kind == QD_FLOAT);
    computed *c = qd_arena_own(cache->home, calloc(1, sizeof *c), free_computed, error);
    if (!c)
        return false;
    *c = (computed){cache,
                    formula,
                    qd_arena_copy(cache->home, context, context_bytes, error),
                    shape->dims[shape->rank - 1],
                    formula->load ? formula->loaded_bytes(context) : 0,
                    dtype,
                    .loaded = NULL};
    cache->largest_load = QD_MAX(cache->largest_load, c->loaded_bytes);
    cache->all_loads += c->loaded_bytes;
    cache->widest = QD_MAX(cache->widest, c->cols);
    cache->fixed_bytes += sizeof *c + sizeof(qd_source) + context_bytes;
    qd_source source = {.size = qd_shape_numel(shape) * qd_dtypes[dtype].bytes,
                        .read = read_computed,
                        .context = c};
    const qd_source *kept = qd_arena_copy(cache->home, &source, sizeof source, error);
    *tensor = (qd_tensor){.name = tensor->name,
                          .layout = qd_layout_plain(shape, dtype),
                          .parts = {{kept, 0}},
                          .source_name = tensor->source_name};
    return c->context && kept;
}

static bool fill_as_given(const void *tensor, qd_isa isa, uint64_t first, qd_matrix rows,
                          qd_error *error) {
    return qd_read_wide(isa, tensor, first * rows.cols, rows.rows * rows.cols, rows.data, error);
}

bool qd_cast(qd_tensor_cache *cache, qd_dtype dtype, qd_tensor *tensor, qd_error *error) {
    static const qd_formula formula = {.fill = fill_as_given};
    qd_tensor given = *tensor;
    return given.layout.dtype == dtype || given.layout.shape.rank == 0 ||
           qd_dtypes[given.layout.dtype].kind != QD_FLOAT ||
           qd_computed(cache, &formula, &given, sizeof given, &given.layout.shape, dtype, tensor,
                       error);
}

/* ---- For formulas ---- */

bool qd_read_wide(qd_isa isa, const qd_tensor *tensor, uint64_t first, size_t count, float *values,
                  qd_error *error) {
    assert(!qd_is_quantized(&tensor->layout) && first + count <= tensor->layout.numel);
    qd_view view = qd_tensor_view(tensor);
    uint8_t *buffer = malloc(QD_MIN(count, BATCH_VALUES) * view.element_bytes + 1);
    bool ok = buffer || qd_fail_memory(error);
    for (size_t done = 0; ok && done < count; done += BATCH_VALUES) {
        size_t length = QD_MIN(count - done, BATCH_VALUES);
        const uint8_t *stored = qd_view_read(&view, first + done, length, buffer, error);
        if ((ok = stored != NULL))
            qd_values[isa]->widen(tensor->layout.code_dtype, stored, length, values + done);
    }
    free(buffer);
    return ok;
}

float *qd_arena_floats(qd_arena *arena, size_t count, qd_error *error) {
    return qd_arena_own(arena, calloc(count + QD_SLACK, sizeof(float)), free, error);
}

float *qd_load_wide(qd_isa isa, const qd_tensor *tensor, qd_arena *arena, qd_error *error) {
    float *values = qd_arena_floats(arena, tensor->layout.numel, error);
    return values && qd_read_wide(isa, tensor, 0, tensor->layout.numel, values, error) ? values
                                                                                       : NULL;
}
