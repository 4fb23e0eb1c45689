/* The ops that models are made of. Each has a file with its forward kernel for the CPU, its
 * backward kernel and its cost. Weights are inputs that get no gradient. */
#ifndef QD_OPS_OP_H
#define QD_OPS_OP_H

#include "codecs/inputs.h"
#include "linalg/matrix.h"

enum { QD_MAX_OP_INPUTS = 6, QD_MAX_ROUTED_SCORES = 512 };

/* Each comment lists the inputs. Those in brackets may be absent. */
typedef enum qd_op_kind {
    QD_OP_MATMUL,        /* x, weights, [bias] */
    QD_OP_NORM,          /* x, [gains], [bias] */
    QD_OP_ROPE,          /* x, the cosines and sines of each position */
    QD_OP_ATTENTION,     /* queries, keys, values, [sinks] */
    QD_OP_ACTIVATION,    /* x, [up]: f(x) * up */
    QD_OP_ADD,           /* a, b: a + factor * b */
    QD_OP_MULTIPLY,      /* a, [b]: factor * a * b, where b may have a width of 1 */
    QD_OP_DOT,           /* a, b */
    QD_OP_CONVOLUTION,   /* x, taps, [bias] */
    QD_OP_SCAN,          /* queries, keys, values, steps, decays, and strengths or skips */
    QD_OP_ROUTE,         /* scores, [a bias for choosing], [a scale for each expert] */
    QD_OP_FAKE_QUANTIZE, /* x, the scale of a static format */
    QD_OP_KINDS
} qd_op_kind;

typedef enum qd_norm_kind { QD_RMS_NORM, QD_LAYER_NORM, QD_L2_NORM } qd_norm_kind;

typedef enum qd_function {
    QD_SILU_FUNCTION,
    QD_GELU_FUNCTION,
    QD_CLAMPED_SILU_FUNCTION, /* gpt-oss's, which clamps `up` too, and adds 1 to it */
    QD_SIGMOID_FUNCTION,
} qd_function;

typedef enum qd_scan_kind { QD_DELTA_RULE, QD_MAMBA_2 } qd_scan_kind;

/* What an op computes, but not on what. */
typedef struct qd_op {
    qd_op_kind kind;
    union {
        float factor;
        qd_function function;
        qd_inputs format;
        struct {
            bool is_exact;    /* in f32 whatever the call's precision, as a near tie decides much */
            bool is_by_heads; /* the weights are [heads, inputs, outputs], not [outputs, inputs] */
        } matmul;
        struct {
            qd_norm_kind kind;
            float epsilon;
            float square_factor; /* multiplies what the root is taken of */
        } norm;
        struct {
            uint32_t first, width; /* the part of each head that turns */
            bool turns_neighbours;
            /* Past each `growth_period` positions, x grows by `growth` times a logarithm. */
            double growth, growth_period;
        } rope;
        struct {
            float scale, cap; /* of the scores; a cap of 0 is none */
            uint32_t window;  /* how many tokens a query looks back, or 0 for all */
        } attention;
        struct {
            qd_scan_kind kind;
            bool heads_take_turns; /* with the keys, where otherwise those of a key are together */
        } scan;
        struct {
            uint32_t groups, routed_groups;
            bool by_sigmoid;
        } route;
    };
} qd_op;

/* Floats in a device's memory, as [rows, heads, width]. A row is one token's. An input with one row
 * or one head serves for all. Without `data` it is absent. */
typedef struct qd_array {
    float *data;
    size_t rows, heads, width, row_step, head_step;
} qd_array;

static inline qd_array qd_array_of(qd_matrix m) {
    return (qd_array){m.data, m.rows, 1, m.cols, m.row_step, m.cols};
}

static inline float *qd_head_at(qd_array a, size_t row, size_t head) {
    return a.data + (a.rows > 1 ? row * a.row_step : 0) + (a.heads > 1 ? head * a.head_step : 0);
}

static inline float *qd_head_or_null(qd_array a, size_t row, size_t head) {
    return a.data ? qd_head_at(a, row, head) : NULL;
}

static inline qd_matrix qd_head_rows(qd_array a, size_t head, size_t first, size_t count) {
    return (qd_matrix){qd_head_at(a, first, head), count, a.width, a.row_step, 1};
}

/* The rows of a call are sequences, one after another, of `length` tokens from position `start`. */
typedef struct qd_positions {
    size_t start, length;
} qd_positions;

static inline size_t qd_position_of(qd_positions positions, size_t row) {
    return positions.start + row % positions.length;
}

typedef struct qd_call {
    qd_op op;
    qd_precision precision;
    qd_positions positions;
    qd_array in[QD_MAX_OP_INPUTS], out;
    /* What attention, a convolution or a scan keeps of each sequence for its next tokens. It is
     * zeros at position 0, and may be absent there. Only forward kernels take it. */
    qd_array state;
    /* A backward kernel adds to each `d_in` that is present, and may overwrite `d_out`. It reads
     * the inputs, but not the output. */
    qd_array d_in[QD_MAX_OP_INPUTS], d_out;
} qd_call;

typedef bool qd_kernel(qd_cpu cpu, const qd_call *call, qd_error *error);

typedef struct qd_op_type {
    qd_kernel *forward, *backward;
    /* The floating-point operations of the forward kernel for one token, in sequences of the call's
     * length. It reads only the sizes of the arrays. */
    double (*cost)(const qd_call *call);
    size_t overwrites; /* the output may be in the place of any of so many first inputs */
} qd_op_type;

extern const qd_op_type qd_matmul_op, qd_norm_op, qd_rope_op, qd_attention_op, qd_activation_op,
    qd_add_op, qd_multiply_op, qd_dot_op, qd_convolution_op, qd_scan_op, qd_route_op,
    qd_fake_quantize_op, *const qd_op_types[QD_OP_KINDS];

static inline double qd_floats_in_row(qd_array a) { return (double)(a.heads * a.width); }

#endif
