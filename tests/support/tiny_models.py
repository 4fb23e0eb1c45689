"""Any model class of transformers, tiny and with random weights, and inputs that it takes."""

import inspect

import torch
import transformers

WIDTH, HEADS, VOCABULARY, PICTURE = 64, 2, 160, 32
# Each value, and the settings that take it where a config has them.
SIZES = {
    WIDTH: "hidden_size d_model n_embd dim embed_dim embedding_size embedding_dim hidden_dim"
    " emb_dim projection_dim word_embed_proj_dim out_hidden_size pooler_hidden_size d_embed"
    " output_hidden_size encoder_hidden_size decoder_hidden_size attention_hidden_size lru_width"
    " moe_intermediate_size shared_expert_intermediate_size q_lora_rank mm_hidden_size",
    2 * WIDTH: "intermediate_size d_ff ffn_dim encoder_ffn_dim decoder_ffn_dim n_inner d_inner"
    " ffn_hidden_size mlp_dim intermediate_size_mlp shared_intermediate_size dim_feedforward"
    " decoder_intermediate_size expert_ffn_hidden_size dense_intermediate_size dff",
    2: "num_attention_heads num_key_value_heads num_heads n_head n_heads num_kv_heads"
    " encoder_attention_heads decoder_attention_heads attention_heads decoder_num_attention_heads"
    " linear_num_key_heads linear_num_value_heads"
    " num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers depth"
    " num_decoder_layers num_encoder_layers decoder_num_hidden_layers num_experts_per_tok moe_topk",
    WIDTH // HEADS: "head_dim d_kv d_head kv_channels v_head_dim kv_lora_rank global_head_dim"
    " linear_key_head_dim linear_value_head_dim",
    WIDTH // HEADS // 2: "qk_rope_head_dim qk_nope_head_dim rotary_dim",
    VOCABULARY: "vocab_size decoder_vocab_size vocab_size_per_layer_input entity_vocab_size"
    " src_vocab_size tgt_vocab_size",
    4: "num_experts num_local_experts n_routed_experts moe_num_experts",
    1: "first_k_dense_replace n_group topk_group",
    0: "num_kv_shared_layers",
}
SIZE_OF = {name: size for size, names in SIZES.items() for name in names.split()}


def shrunk(config):
    """The settings of a config, and of those inside it, with tiny sizes."""
    settings = config.to_dict()
    layers = settings.get(config.attribute_map.get("num_hidden_layers", "num_hidden_layers"))
    for derived in ("out_features", "out_indices", "stage_names", "per_layer_config"):
        settings.pop(derived, None)
    for name, value in settings.items():
        if isinstance(inner := vars(config).get(name), transformers.PreTrainedConfig):
            settings[name] = shrunk(inner)
        elif type(value) is int and name in SIZE_OF:
            settings[name] = min(value, SIZE_OF[name]) if value > 0 else value
        elif type(value) is int and name.endswith(("token_id", "token_index")):
            settings[name] = value if value < VOCABULARY else VOCABULARY - 1 - value % 50
        elif value is None and name in ("head_dim", "num_key_value_heads", "vocab_size"):
            settings[name] = SIZE_OF[name]
        elif "depths" in settings:  # it has stages, whose lists stay whole
            continue
        elif isinstance(value, list) and value and len(value) == layers:
            settings[name] = [value[0], next((v for v in value if v != value[0]), value[0])]
    if type(settings.get("patch_size")) is int and type(settings.get("image_size")) is int:
        settings["image_size"] = 2 * settings["patch_size"]
    return settings


def merged(settings, changes):
    return settings | {
        name: merged(settings.get(name) or {}, value) if isinstance(value, dict) else value
        for name, value in changes.items()
    }


def tiny_config(model_class, **changes):
    default = model_class.config_class()
    return type(default).from_dict(merged(shrunk(default), changes))


def tiny_model(model_class, config):
    """Its matrices are large enough that each of them shows in the outputs."""
    torch.manual_seed(0)
    model = model_class(config).eval()
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.ndim >= 2 and weight.requires_grad and name.endswith(("weight", "proj")):
                fan_in = weight[0].numel() if name.endswith("weight") else weight.shape[-1]
                weight.normal_(std=0.7 / max(fan_in, 1) ** 0.5)
    return model


def inputs_for(model):
    torch.manual_seed(1)
    config, takes = model.config, inspect.signature(model.forward).parameters
    tokens, inputs = torch.arange(5, 29).reshape(2, 12), {}
    if "input_ids" in takes:
        inputs["input_ids"] = tokens
    if "decoder_input_ids" in takes:
        inputs["decoder_input_ids"] = tokens
    if model.main_input_name == "input_values":
        inputs["input_values"] = torch.randn(2, 2000)
    if model.main_input_name == "input_features":
        frames = 2 * getattr(config, "max_source_positions", 20)
        inputs["input_features"] = torch.randn(2, getattr(config, "num_mel_bins", 80), frames)
    if model.main_input_name == "pixel_values" or "return_loss" in takes:
        size = getattr(getattr(config, "vision_config", config), "image_size", PICTURE)
        inputs["pixel_values"] = torch.randn(2, 3, size, size)
    return inputs


def outputs_of(model, inputs):
    """All the floats that a forward pass returns directly, in one vector."""
    torch.manual_seed(2)
    with torch.no_grad():
        values = model(**inputs).values()
    return torch.cat([v.flatten() for v in values if torch.is_tensor(v) and v.is_floating_point()])
