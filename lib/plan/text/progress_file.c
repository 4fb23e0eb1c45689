#include "plan/text/progress_file.h"

#include <unistd.h>

#define XXH_INLINE_ALL /* so that there is no library to link */
#include <xxhash.h>

/* Raise it with any change to what a run writes into the scratch file. */
#define LAYOUT_VERSION "4 " QD_VERSION

enum { HASHED_VALUES = 1 << 20 /* at once */ };

typedef struct header {
    uint64_t fingerprint[2], next;
} header;

typedef struct outcome {
    qd_sums sums;
    uint64_t faults;
    qd_coverage coverage;
} outcome;

uint64_t qd_progress_bytes(size_t tasks) { return sizeof(header) + tasks * sizeof(outcome); }

static void add_bytes(XXH128_hash_t *hash, const void *data, size_t bytes) {
    XXH128_hash_t both[2] = {*hash, XXH3_128bits(data, bytes)};
    *hash = XXH3_128bits(both, sizeof both);
}

static bool add_values(XXH128_hash_t *hash, qd_engine *engine, const qd_tensor *tensor,
                       qd_error *error) {
    const qd_layout *layout = &tensor->layout;
    qd_matrix room;
    bool ok = qd_matrix_init(&room, QD_MIN(qd_ceil_div(HASHED_VALUES, layout->cols), layout->rows),
                             layout->cols, error);
    for (uint64_t first = 0; ok && first < layout->rows; first += room.rows) {
        qd_matrix rows = qd_rows(room, 0, QD_MIN(room.rows, layout->rows - first));
        ok = qd_read_rows(engine, tensor, first, rows, error);
        add_bytes(hash, rows.data, rows.rows * rows.cols * sizeof(float));
    }
    free(room.data);
    return ok;
}

static bool take_fingerprint(qd_progress_file *file, const qd_session *s, qd_engine *engine,
                             qd_error *error) {
    const qd_network *n = &s->network;
    char *options = qd_options_json(s->plan->options, error);
    if (!options)
        return false;
    XXH128_hash_t hash = XXH3_128bits(LAYOUT_VERSION, sizeof LAYOUT_VERSION);
    add_bytes(&hash, options, strlen(options));
    free(options);
    add_bytes(&hash, s->samples.used.ids, s->samples.used.tokens * sizeof *s->samples.ids);
    add_bytes(&hash, n->rotations, 2 * n->context * n->rotated_width * sizeof *n->rotations);
    add_bytes(&hash, n->view.scalings, sizeof n->view.scalings);
    add_bytes(&hash, n->view.hp.sizes, sizeof n->view.hp.sizes);
    add_bytes(&hash, n->view.hp.layer_features, sizeof n->view.hp.layer_features);
    add_bytes(&hash,
              (double[]){n->view.hp.norm_epsilon, (double)n->view.hp.window, n->view.rope_order,
                         n->view.hp.score_cap, n->view.hp.logit_cap, n->view.hp.query_growth,
                         n->view.hp.features},
              7 * sizeof(double));
    bool ok = true;
    for (size_t i = 0; ok && i < file->count; i++) {
        const qd_tensor *tensor = qd_tensor_at(n->view.model.checkpoint, i);
        const qd_placed *target = file->tasks[i].target;
        add_bytes(&hash, tensor->name, strlen(tensor->name));
        add_bytes(&hash, target->layout.recipe.scheme->name,
                  strlen(target->layout.recipe.scheme->name));
        add_bytes(&hash, target->offsets, sizeof target->offsets);
        ok = !qd_usage_of(&n->view.model, tensor).spec || tensor->layout.numel == 0 ||
             add_values(&hash, engine, tensor, error);
    }
    memcpy(file->fingerprint, &hash, sizeof file->fingerprint);
    return ok;
}

bool qd_progress_open(qd_progress_file *file, const qd_session *session, qd_engine *engine,
                      size_t *next, qd_error *error) {
    qd_source source = qd_source_fd(file->fd, UINT64_MAX);
    header saved;
    *next = 0;
    if (!take_fingerprint(file, session, engine, error) ||
        !qd_source_read(&source, file->offset, &saved, sizeof saved, error))
        return false;
    if (memcmp(saved.fingerprint, file->fingerprint, sizeof saved.fingerprint) != 0 ||
        saved.next > session->network.graph.blocks.count)
        return qd_progress_save(file, 0, error); /* what the file held is about to be overwritten */
    *next = saved.next;
    for (size_t i = 0; saved.next && i < file->count; i++) {
        outcome o;
        if (!qd_source_read(&source, file->offset + qd_progress_bytes(i), &o, sizeof o, error))
            return false;
        file->tasks[i].sums = o.sums;
        file->tasks[i].faults = (unsigned)o.faults;
        file->tasks[i].coverage = o.coverage;
    }
    return true;
}

static bool sync_file(const qd_progress_file *file, qd_error *error) {
    return !fdatasync(file->fd) || qd_fail_errno(error, "sync the scratch file");
}

bool qd_progress_save(const qd_progress_file *file, size_t next, qd_error *error) {
    outcome *outcomes = qd_allocate(file->count, sizeof *outcomes, error);
    for (size_t i = 0; outcomes && i < file->count; i++)
        outcomes[i] =
            (outcome){file->tasks[i].sums, file->tasks[i].faults, file->tasks[i].coverage};
    header h = {{file->fingerprint[0], file->fingerprint[1]}, next};
    bool ok = outcomes &&
              qd_sink_write(&file->sink, file->offset + sizeof h, outcomes,
                            file->count * sizeof *outcomes, error) &&
              sync_file(file, error) &&
              qd_sink_write(&file->sink, file->offset, &h, sizeof h, error) &&
              sync_file(file, error);
    free(outcomes);
    return ok;
}
