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
    QD_UP, /* where there is no gate, the first half of its rows are that */
    QD_DOWN,
    QD_ROUTER,
    /* The gains of norms. */
    QD_ATTENTION_NORM,
    QD_QUERY_NORM,
    QD_KEY_NORM,
    QD_FFN_NORM,
    QD_ATTENTION_POST_NORM, /* these two take a block's output, before it joins the hidden state */
    QD_FFN_POST_NORM,
    QD_OUTPUT_NORM,

    /* Only descriptions have the roles from here on. A guess never gives them, nor does a usage. */
    QD_EXPERT_GATE,
    QD_EXPERT_UP,
    QD_EXPERT_DOWN,
    QD_SHARED_GATE, /* of the expert that every token goes to */
    QD_SHARED_UP,
    QD_SHARED_DOWN,
    QD_SHARED_ROUTER,
    QD_CHOICE_BIAS, /* counts when experts are chosen, but not for their weights */
    QD_SINKS,       /* for each head, the score of a key that has no value */
    /* Where experts run beside a dense block, each of the two has norms of its own. */
    QD_ROUTER_NORM,
    QD_EXPERT_SCALES,
    QD_EXPERTS_NORM,
    QD_EXPERTS_POST_NORM,
    QD_DENSE_POST_NORM,
    /* Latent attention makes its queries, keys and values in two steps, with a norm between. */
    QD_QUERY_DOWN,
    QD_QUERY_RANK_NORM,
    QD_QUERY_UP,
    QD_LATENT,
    QD_LATENT_NORM,
    QD_KEY_UP,
    QD_VALUE_UP,
    QD_KEY_VALUE_UP, /* a folder has those two as one matrix, head by head */
    /* Recurrent layers; ops/scan.c has the formulas. */
    QD_STATE_INPUT,
    QD_STATE_GATE,
    QD_STEP,
    QD_STEP_BIAS,
    QD_STRENGTH,
    QD_CONVOLUTION,
    QD_DECAY,
    QD_SKIP,
    QD_STATE_NORM,
    QD_STATE_OUTPUT,
    /* Each layer may get an input of its own from the token, and take it in by a last block. */
    QD_LAYER_EMBEDDING,
    QD_LAYER_PROJECTION,
    QD_LAYER_PROJECTION_NORM,
    QD_INPUT_GATE,
    QD_INPUT_OUTPUT,
    QD_INPUT_POST_NORM,
    QD_LAYER_SCALE, /* multiplies the hidden state after the layer */
    /* Around the layers. */
    QD_POSITIONS,
    QD_TOKEN_TYPES,
    QD_EMBEDDING_NORM,
    QD_POOLER,
    QD_CLASSIFIER,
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

    /* A model has these only if its description names them. Otherwise they are 0, or derived. */
    QD_EXPERTS, /* in a layer */
    QD_ROUTED,  /* how many of them each token goes to */
    QD_EXPERT_WIDTH,
    QD_SHARED_WIDTH,
    QD_SHARED_EXPERTS, /* that width, in experts' widths */
    QD_DENSE_LAYERS,   /* so many come before the first with experts */
    QD_GROUPS,         /* of experts */
    QD_ROUTED_GROUPS,
    QD_EXTRA_LAYERS, /* follow the last and predict further tokens; llama.cpp does not run them */
    QD_CONV_LENGTH,
    QD_STATE_WIDTH,  /* of a key, in a recurrent layer */
    QD_STATE_GROUPS, /* how many keys a token has there */
    QD_STATE_HEADS,  /* and how many values */
    QD_Q_RANK,
    QD_KV_RANK,
    QD_ROPE_WIDTH, /* the part of a head that RoPE turns */
    QD_VALUE_WIDTH,
    QD_LAYER_INPUT_WIDTH,
    QD_REUSING_LAYERS, /* the last so many take the keys and values of earlier ones */
    QD_TYPES,          /* of tokens */

    /* An architecture's own code sets these. */
    QD_STATE_INNER,       /* the width of all values of a recurrent layer */
    QD_GLOBAL_HEAD_WIDTH, /* these two count in layers without a window */
    QD_GLOBAL_KV_HEADS,
    QD_REUSING_FFN_WIDTH,
    QD_SKIPPED_POSITIONS,
    QD_LABELS,

    /* qd_derive_sizes() works out the rest. */
    QD_ONE,
    QD_Q_WIDTH,
    QD_KV_WIDTH,
    QD_QKV_WIDTH,
    QD_GATED_Q_WIDTH,
    QD_ATTENDED_WIDTH,
    QD_UNTURNED_WIDTH,
    QD_LATENT_WIDTH,
    QD_GATE_UP_WIDTH,
    QD_KEY_VALUE_UP_WIDTH,
    QD_CONV_WIDTH,
    QD_MAMBA_WIDTH,
    QD_DELTA_WIDTH,
    QD_STATE_HEAD_PAIRS,
    QD_STATE_GROUP_WIDTH,
    QD_LAYER_INPUTS_WIDTH,

    /* Only qd_layer_sizes() has these: the rows of up matrices, which may hold their gates too. */
    QD_EXPERT_UP_WIDTH,
    QD_JOINED_FFN_WIDTH,
    QD_JOINED_SHARED_WIDTH,
    QD_SIZE_COUNT
} qd_size;

/* What only some models have. */
enum {
    QD_QKV_BIASES = 1 << 0,
    QD_ATTENTION_OUTPUT_BIAS = 1 << 1,
    QD_FFN_BIASES = 1 << 2,
    QD_HEAD_NORMS = 1 << 3,
    QD_UNTIED_OUTPUT = 1 << 4, /* the output layer is not the embeddings */
    QD_ALL_BIASES = QD_QKV_BIASES | QD_ATTENTION_OUTPUT_BIAS | QD_FFN_BIASES,
    QD_CLASSIFIES = 1 << 5,
    QD_RANKED_QUERIES = 1 << 6,
    QD_LAYER_INPUTS = 1 << 7,
    QD_GATED_ATTENTION = 1 << 8,  /* each head's query is followed by a gate for its output */
    QD_VALUE_NORMS = 1 << 9,      /* which have no gains */
    QD_PARALLEL_BLOCKS = 1 << 10, /* the feed-forward block takes the input of attention */

    /* And what only some layers have. */
    QD_GLOBAL = 1 << 11, /* no window */
    QD_UNROTATED = 1 << 12,
    QD_ROUTES = 1 << 13,
    QD_RECURRENT = 1 << 14,
    QD_REUSES_KEYS = 1 << 15,
    QD_KEYS_ARE_VALUES = 1 << 16,

    /* And how the format holds them. */
    QD_IN_FOLDER = 1 << 17,
    QD_JOINED_EXPERTS = 1 << 18, /* an expert's up matrix has the rows of its gate too */
    QD_EXPERTS_APART = 1 << 19,  /* each has tensors of its own, and no stack */
};

/* How a folder holds a tensor, where that is not how GGUF does. */
typedef enum qd_form {
    QD_AS_IT_IS,
    QD_FLAT,
    QD_TRANSPOSED,
    QD_INTERLEAVED,  /* the rows of the gate take turns with the others */
    QD_ALTERNATING,  /* that, and transposed */
    QD_HEAD_BY_HEAD, /* each head's query, key and value are together */
    QD_GROUPED_ROWS, /* the heads that share a key are together, where GGUF takes turns */
    QD_GROUPED_COLS,
    QD_KEY_BY_KEY,      /* each key is with its query, values and gates; [1] means the gates */
    QD_LATENT_HEADS,    /* [0] means each head's keys, transposed, and [1] its values */
    QD_AFTER_POSITIONS, /* some rows come before it */
} qd_form;

typedef struct qd_tensor_spec {
    qd_role role;
    bool is_bias;
    /* In a layer, both follow the layer's number. Outside, a Hub name is that of the whole model.
     * With [0] or [1] at its end, a folder has it only as a part of the tensor of that name. */
    const char *hub_name, *gguf_name;
    /* That of one expert's own tensor, with a * for its number. A gate without one stays joined. */
    const char *apart_name;
    qd_size rows, cols; /* a vector has no `cols` */
    qd_size stacked;    /* how many such matrices or vectors lie in it, if several do */
    qd_form form;
    unsigned feature, unless; /* a layer has it with all of the first, and none of the second */
    /* The norm whose output a matrix takes, if any. Matrices with the same norm share their input,
     * and runtimes fuse them. */
    qd_role norm;
    bool meets_rope; /* its rows are rotated, so their order depends on the runtime */
    bool is_float;   /* it is a matrix that llama.cpp does not take quantized */
} qd_tensor_spec;

static inline bool qd_spec_stays_float(const qd_tensor_spec *spec) {
    return !spec->cols || spec->is_float;
}

/* The tensors of an architecture, in the order of a GGUF file. Both lists end with a NULL name.
 * Every layer has the first tensor of the second. */
typedef struct qd_tensor_table {
    const char *hub_body; /* begins every Hub name but the output layer's; a base class omits it */
    const char *hub_layers; /* comes between that and a layer's number */
    const qd_tensor_spec *outer, *layer;
} qd_tensor_table;

/* ---- Behaviour ---- */

/* Which two values of a head RoPE turns together. transformers mostly takes halves. */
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
    QD_ROUTED_SCALE, /* multiplies what the routed experts add */
    QD_SCALING_COUNT
} qd_scaling;

/* Whether llama.cpp takes the embeddings for an output layer. */
typedef enum qd_tie_rule { QD_TIES_IF_ABSENT, QD_ALWAYS_TIES, QD_NEVER_TIES } qd_tie_rule;

/* How llama.cpp holds and runs the architecture. */
typedef struct qd_gguf_traits {
    const char *name;
    qd_rope_order rope_order;
    qd_tie_rule ties;
    bool keeps_rope_order;    /* a folder has that order too */
    bool lacks_output_bias;   /* of attention */
    bool takes_rope_divisors; /* in rope_freqs.weight */
    bool derives_head_width;  /* so it can only be the width / heads */
    bool has_llama_keys;      /* vocab_size, rope.dimension_count and add_space_prefix */
    bool has_head_width_keys; /* also where the config gives no head_dim */
    bool has_window_key;
    bool joins_experts;
    bool has_lists; /* some sizes differ from layer to layer */
    /* With so many layers, it divides the scores by the root of the width / heads. */
    uint64_t layers_with_other_scale;
} qd_gguf_traits;

typedef enum qd_activation {
    QD_SILU,
    QD_GELU,
    QD_UNGATED_GELU,
    QD_CLAMPED_SILU, /* gpt-oss's */
} qd_activation;

typedef struct qd_quirks qd_quirks;

/* Its tensors tell which blocks its layers have; forward/layers.c makes ops of them. */
typedef struct qd_arch {
    const char *model_type; /* in config.json */
    const char *class_stem; /* what the names of transformers' classes begin with */
    qd_activation activation;
    const qd_tensor_table *tensors;
    unsigned features;          /* that every such model has */
    unsigned optional_features; /* that config.json may turn on */
    qd_window_rule window;
    const char *scalings[QD_SCALING_COUNT]; /* their names in config.json, where 1 is the default */
    /* transformers' defaults. A head width of 0 means the width / heads. */
    uint64_t default_context, default_head_width;
    qd_gguf_traits gguf;

    bool ties_by_default; /* its output layer to the embeddings */
    bool is_encoder;      /* it gives vectors or scores, and quantd does not run it */
    /* JSON objects: more of transformers' defaults, and the only value that llama.cpp runs of some
     * settings. */
    const char *defaults, *fixed;
    /* A pattern of the settings and types of RoPE that it takes, of those that others refuse. */
    const char *known_settings;
    /* Names in config.json, of further sizes or where they are not the usual ones. */
    const char *size_names[QD_SIZE_COUNT], *activation_name, *epsilon_name;
    /* Every so many layers, one has no window; and one has no RoPE. 0 for never. */
    uint64_t global_period, unrotated_period;
    bool has_local_rope;     /* the layers with a window have a plain RoPE of their own */
    bool has_layer_norms;    /* which take away the mean, in place of RMS norms */
    bool has_gains_less_one; /* in a folder */
    bool routes_by_sigmoid;  /* in place of the softmax of the best experts' scores */
    const qd_quirks *quirks; /* NULL if the fields above say it all */
} qd_arch;

/* Ends with NULL. Of several with one `model_type`, the first that fits a config describes it. Of
 * several with one GGUF name, the first that has experts, or none, as a file has describes that. */
extern const qd_arch *const qd_architectures[];

#endif
