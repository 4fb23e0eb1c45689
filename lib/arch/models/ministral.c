/* Ministral, a Mistral whose window may be in only some layers; and Ministral 3, with YaRN. */
#include "arch/models/parts.h"
#include "arch/quirks.h"

#define KEY_GROWTH ".attention.temperature_scale"

const qd_arch qd_ministral = {
    .model_type = "ministral",
    .class_stem = "Ministral",
    .tensors = &qd_llama_tensors,
    .window = QD_WINDOW_ALWAYS,
    .default_context = 131072,
    .gguf = {.name = "llama",
             .rope_order = QD_ROPE_NEIGHBOURS,
             .has_llama_keys = true,
             .has_head_width_keys = true},
};

static bool read_behaviour(const qd_model *model, qd_hparams *hp, qd_error *error) {
    qd_optional growth;
    bool ok = qd_optional_setting(qd_rope_settings(model->checkpoint->config),
                                  "llama_4_scaling_beta", QD_REAL, &growth, error);
    hp->query_growth = growth.value;
    return ok && (growth.value == 0 || (growth.value > 0 && hp->rope.type == QD_ROPE_YARN) ||
                  qd_fail(error, QD_UNSUPPORTED_MODEL,
                          "`llama_4_scaling_beta` must be positive, and go with YaRN"));
}

static void read_gguf(qd_gguf_reader *r, const qd_arch *arch, qd_hparams *hp) {
    (void)arch;
    hp->query_growth = qd_take_number(r, KEY_GROWTH, 0);
}

static void write_gguf(const char *prefix, const qd_hparams *hp, qd_metadata *m) {
    qd_put_number(m, prefix, KEY_GROWTH, GGUF_F32, hp->query_growth);
    qd_put_number(m, prefix, GGUF_KEY_YARN_LEVEL, GGUF_F32, hp->rope.is_level);
}

const qd_arch qd_ministral3 = {
    .model_type = "ministral3",
    .class_stem = "Ministral3",
    .tensors = &qd_llama_tensors,
    .window = QD_WINDOW_ALWAYS,
    .default_context = 262144,
    .default_head_width = 128,
    .known_settings = "mscale_all_dim",
    .defaults = JSON("rms_norm_eps" : 1e-05, "sliding_window"
                     : null, "num_key_value_heads" : 8, "rope_parameters"
                     : {
                         "rope_type" : "yarn",
                         "rope_theta" : 1000000.0,
                         "factor" : 16.0,
                         "original_max_position_embeddings" : 16384,
                         "mscale" : 1.0,
                         "mscale_all_dim" : 1.0,
                         "llama_4_scaling_beta" : 0.1
                     }),
    .quirks = &(const qd_quirks){.read_behaviour = read_behaviour,
                                 .read_gguf = read_gguf,
                                 .write_gguf = write_gguf},
    .gguf = {.name = "mistral3",
             .rope_order = QD_ROPE_NEIGHBOURS,
             .has_llama_keys = true,
             .has_head_width_keys = true},
};
