/* What quantd knows of an architecture, as data. Checking a folder, the exports, mixes and `auto`
 * all read it. An architecture made of known parts is a file in models/ and a row in table.c. */
#ifndef QD_ARCH_DESCRIPTION_H
#define QD_ARCH_DESCRIPTION_H

#include "core/base.h"

/* ---- Tensors ---- */

/* What a tensor is for. A bias has the role of its matrix. */
typedef enum qd_role {
    QD_OTHER_ROLE,
    QD_EMBEDDING,
    QD_OUTPUT,
    /* The matrices of a layer. */
    QD_QUERY,
    QD_KEY,
    QD_VALUE,
    QD_FUSED_VALUE, /* values in one matrix with the queries or keys */
    QD_ATTENTION_OUTPUT,
    QD_GATE,
    QD_UP,
    QD_DOWN,
    /* The gains of norms. */
    QD_ATTENTION_NORM,
    QD_QUERY_NORM,
    QD_KEY_NORM,
    QD_FFN_NORM,
    QD_OUTPUT_NORM,
    QD_ROLE_COUNT
} qd_role;

static inline bool qd_is_layer_matrix(qd_role role) { return role >= QD_QUERY && role <= QD_DOWN; }

/* A model's sizes, in which the shapes of its tensors are given. */
typedef enum qd_size {
    QD_NO_SIZE,
    QD_LAYERS,
    QD_CONTEXT,
    QD_VOCABULARY,
    QD_WIDTH,
    QD_FFN_WIDTH,
    QD_HEADS,
    QD_KV_HEADS,
    QD_HEAD_WIDTH,
    QD_Q_WIDTH,  /* heads * head width */
    QD_KV_WIDTH, /* key-value heads * head width */
    QD_SIZE_COUNT
} qd_size;

/* Tensors that only some models have. */
enum {
    QD_QKV_BIASES = 1 << 0,
    QD_ATTENTION_OUTPUT_BIAS = 1 << 1,
    QD_FFN_BIASES = 1 << 2,
    QD_HEAD_NORMS = 1 << 3,
    QD_UNTIED_OUTPUT = 1 << 4, /* the output layer is not the embeddings */
    QD_ALL_BIASES = QD_QKV_BIASES | QD_ATTENTION_OUTPUT_BIAS | QD_FFN_BIASES,
};

typedef struct qd_tensor_spec {
    qd_role role;
    bool is_bias;
    /* In a layer, both follow the layer's number. Outside, a Hub name is that of the whole model.
     */
    const char *hub_name, *gguf_name;
    qd_size rows, cols; /* a vector has no `cols` */
    unsigned feature;   /* 0 if every model has the tensor */
    /* The norm whose output a matrix takes, if any. Matrices with the same norm share their input,
     * and runtimes fuse them. */
    qd_role norm;
    bool meets_rope; /* its rows are rotated, so their order depends on the runtime */
} qd_tensor_spec;

/* The tensors of an architecture, in the order of a GGUF file. Both lists end with a NULL name. */
typedef struct qd_tensor_table {
    const char *hub_body; /* begins every Hub name but the output layer's; a base class omits it */
    const char *hub_layers; /* comes between that and a layer's number */
    const qd_tensor_spec *outer, *layer;
} qd_tensor_table;

/* ---- Behaviour ---- */

/* Which two values of a head RoPE turns together. transformers always takes halves. */
typedef enum qd_rope_order { QD_ROPE_HALVES, QD_ROPE_NEIGHBOURS } qd_rope_order;

/* When attention looks back only as far as `sliding_window`. */
typedef enum qd_window_rule {
    QD_WINDOW_NEVER,
    QD_WINDOW_ALWAYS,
    QD_WINDOW_IF_ENABLED
} qd_window_rule;

/* Constants that some architectures scale by. */
typedef enum qd_scaling {
    QD_SCORE_SCALE,     /* multiplies attention scores, in place of 1 / sqrt(head width) */
    QD_EMBEDDING_SCALE, /* multiplies the embeddings */
    QD_RESIDUAL_SCALE,  /* multiplies what each block adds to the hidden state */
    QD_LOGIT_DIVISOR,
    QD_SCALING_COUNT
} qd_scaling;

/* How llama.cpp holds and runs the architecture. */
typedef struct qd_gguf_traits {
    const char *name;
    qd_rope_order rope_order;
    bool lacks_output_bias;   /* of attention */
    bool takes_rope_divisors; /* in rope_freqs.weight */
    bool derives_head_width;  /* so it can only be the width / heads */
    bool has_llama_keys;      /* vocab_size, rope.dimension_count and add_space_prefix */
    bool has_head_width_keys; /* also where the config gives no head_dim */
} qd_gguf_traits;

/* A decoder: RMS norms before attention and before the feed-forward block, causal grouped-query
 * attention with RoPE, and a gated feed-forward block. */
typedef struct qd_arch {
    const char *model_type; /* in config.json */
    const char *class_stem; /* what the names of transformers' classes begin with */
    const char *activation; /* of the gate, as `hidden_act` names it */
    const qd_tensor_table *tensors;
    unsigned features;          /* that every such model has */
    unsigned optional_features; /* that config.json may turn on */
    qd_window_rule window;
    const char *scalings[QD_SCALING_COUNT]; /* their names in config.json, where 1 is the default */
    /* transformers' defaults. A head width of 0 means the width / heads. */
    uint64_t default_context, default_head_width;
    qd_gguf_traits gguf;
} qd_arch;

/* Ends with NULL. Of two with one GGUF name, the first describes GGUF files. */
extern const qd_arch *const qd_architectures[];

/* Llama's tensors, which most decoders have too. */
extern const qd_tensor_table qd_llama_tensors;

#endif
