/* What transformers 5.27 was seen to do with a tiny quantized model of each `model_type`. A type
 * that is not listed is written in the way that asks least of the loader, so the table need not
 * grow with transformers. tests/interop/test_model_classes.py has classes of most rows. */
#include "arch/guess/guess.h"
#include "arch/guess/loading.h"

typedef struct family {
    unsigned quirks;
    bool ties_other_head;
    const char *types; /* each is followed by a space */
} family;

static const family families[] = {
    {.quirks = 0,
     .types =
         "afmoe aimv2 aimv2_vision_model apertus apertus1p5_text arcee aria_text "
         "audioflamingo3_encoder axk1 bart beam bigbird_pegasus bitnet blenderbot "
         "blenderbot-small blip_2_qformer bloom bros canine clip clip_text_model "
         "clip_vision_model codegen cohere cohere2 cohere2_moe cohere2_vision "
         "cohere_asr_v2_encoder cohere_compass_vision colqwen2 cosmos3_edge_vision ctrl cwm "
         "data2vec-audio data2vec-vision deepseek_v2 deepseek_v3 deepseek_v32 deepseek_vl dia "
         "diffllama doge dots3_note_text dpr dpt edgetam_video embedding_gemma2 "
         "embedding_gemma2_text ernie4_5 ernie4_5_moe esmc eurobert evolla exaone exaone4 "
         "exaone4_5 exaone4_5_vision exaone_moe falcon_h1 flava flex_olmo flint focalnet "
         "fun_asr_nano_encoder funnel gemma gemma2 gemma3_text gemma3n_audio gemma3n_text "
         "gemma4_audio gemma4_unified gemma4_unified_assistant "
         "gemma4_unified_text glm glm4 glm46v glm4_moe glm4_moe_lite glm4v glm4v_moe "
         "glm4v_moe_text glm4v_moe_vision glm4v_text glm4v_vision glm5_next_vision glm_image "
         "glm_image_text glm_image_vision glm_moe_dsa glm_ocr glm_ocr_text glm_ocr_vision "
         "glmasr_encoder glmga glpn gpt_neo gpt_neox gptj granite granite_docling "
         "granite_docling_text granite_docling_vision granite_speech5_encoder granite_swa "
         "granitemoe_swa granitemoeshared helium hgnet_v2 higgs_audio_v2 hubert "
         "hunyuan_v1_dense hunyuan_v1_moe hunyuan_vl_text hunyuan_vl_vision hy_v4_vl_vision "
         "hyperclovax idefics idefics2 idefics3 idefics3_vision inkling2_vision inkling_text "
         "internlm3 internvl_vision iquestcoder jais2 jamba jetmoe kimi_k25_vision kolibri1 "
         "lasr_ctc lasr_encoder layoutlmv3 led lfm2 lfm2_vl lightglue lighton_ocr lilt "
         "liquid_codec_decoder liquid_codec_encoder llama longcat_flash m2m_100 marian markuplm "
         "mbart mellum metaclip_2 mimi_encoder mimo_v2_flash minicpm3 minicpm_ocr "
         "minicpm_ocr_vision minicpmv4_6 minicpmv4_7 minicpmv4_7_vision minimax minimax_m2 "
         "minimax_m3_vl_text ministral ministral3 mistral mistral4 mixtral mobilevit moshi "
         "moss_transcribe_diarize moss_transcribe_diarize_audio mpt muse_glimmer "
         "muse_glimmer_assistant muse_glimmer_text muse_glimmer_vision muse_spark "
         "muse_spark_audio muse_spark_text muse_spark_vision musicgen musicgen_melody mvp "
         "nemotron nemotron3_5_asr nemotron3_5_transcribe_asr_audio "
         "nemotron3_5_transcribe_word_timestamp nemotron3_diarization_audio "
         "nemotron_asr_streaming nemotron_asr_streaming_encoder neucodec nllb-moe olmo olmo2 "
         "olmo3 olmoe omniasr omniasr_audio omniasr_ctc openai_privacy_filter opt ovis2 "
         "ovis2_5_vision parakeet_ctc parakeet_encoder parakeet_rnnt parakeet_tdt param2moe "
         "patchtsmixer patchtst pe_audio_encoder pegasus pegasus_x persimmon phi phi3 "
         "phi4_multimodal pixtral plbart pocket_tts_audio_tokenizer_encoder pp_formulanet "
         "prophetnet qianfan_ocr_vision qwen2 qwen2_5_vl_text qwen2_5_vl_vision "
         "qwen2_audio_encoder qwen2_moe qwen2_vl_text qwen3 qwen3_5 qwen3_5_moe "
         "qwen3_5_moe_text qwen3_5_moe_vision qwen3_5_text qwen3_5_vision qwen3_asr "
         "qwen3_asr_encoder qwen3_moe qwen3_next qwen3_vl qwen3_vl_moe qwen3_vl_moe_text "
         "qwen3_vl_moe_vision qwen3_vl_text qwen3_vl_vision qwen4 qwen4_exp_vision qwen4_moe "
         "qwen4_moe_text qwen4_moe_vision qwen4_text qwen4_vision rembert sam sam2 "
         "sam2_hiera_det_model sam2_video sam2_vision_model sam3 sam3_lite_text "
         "sam3_vision_model sam3_vit_model sam_hq sam_hq_vision_model sam_vision_model "
         "sarvam_mla sarvam_moe seamless_m4t seamless_m4t_v2 seed_oss sew sew-d smollm3 smolvlm "
         "smolvlm_vision solar_open speech_to_text splinter stablelm starcoder2 superglue "
         "textnet timesfm unispeech unispeech-sat vaultgemma video_llama_3 video_llama_3_vision "
         "videomae vits voxtral_encoder voxtral_realtime_encoder wav2vec2 wavlm weathernext2 "
         "xcodec2 xglm yolos youtu zaya "},
    {.quirks = QD_ONLY_STACKS, .types = "gemma4 gemma4_text gpt_oss granitemoe "},
    {.quirks = QD_ONLY_STACKS | QD_UNTRIED, .types = "granitemoehybrid "},
    {.quirks = QD_HIDDEN_LINEAR,
     .types = "bark hy_v4 hyperclovax_vision_v2 lfm3_vl_vision llava_onevision1_5_vision phimoe "
              "timesfm2_5 "},
    {.quirks = QD_RENAMED_LAYERS,
     .types = "audio-spectrogram-transformer beit deit hy_v3 laguna lfm3 minicpm5_moe nemotron_h "
              "pixio segformer swin vision-text-dual-encoder vit vit_mae vit_msn vivit zoedepth "},
    {.quirks = QD_RENAMED,
     .types =
         "axk2 cohere_asr cosmos3_omni deepseek_v4 ergo grounding-dino gte hunyuan_vl ibert "
         "jina_embeddings_v3 kimi_k25 lara_mini lfm3_vl liquid_codec mask2former mistral_large4 "
         "mistral_large4_text mm-grounding-dino nemotron_h_omni nomic_bert oneformer pi0 pi05 "
         "radio rf_detr sam3_tracker sam3_tracker_video sam3_video t5gemma2 tipsv2_text_model "
         "ultrabert "},
    {.quirks = QD_MOVED,
     .types = "aria audioflamingo3 aya_vision fuyu gemma3 glmasr got_ocr2 granite_speech "
              "granite_speech_plus internvl llava llava_next llava_next_video llava_onevision "
              "llava_onevision1_5 mistral3 mllama musicflamingo paddleocr_vl paligemma "
              "pp_chart2table qwen2_5_omni_thinker qwen2_5_vl qwen2_audio qwen2_vl "
              "qwen3_omni_moe_thinker shieldgemma2 video_llava vipllava voxtral voxtral_realtime "},
    {.quirks = QD_READS_WEIGHTS,
     .types =
         "chinese_clip_vision_model clap clipseg colmodernvbert cvt deepseek_vl_hybrid falcon "
         "falcon_mamba gpt_bigcode groupvit hiera longt5 mamba mgp-str mlcd mlcd_vision_model "
         "modernvbert mt5 nanochat owlv2 owlvit pe_audio pix2struct pop2piano pvt pvt_v2 "
         "recurrent_gemma rf_detr_dinov2 seggpt siglip siglip2 siglip2_vision_model "
         "siglip_vision_model slanet slanext swiftformer switch_transformers t5 timesformer "
         "udop umt5 videoprism videoprism_vision_model vitdet vitmatte vitpose vitpose_backbone "
         "vjepa2 xclip xcodec xlstm "},
    {.quirks = QD_READS_WEIGHTS | QD_RENAMED_LAYERS,
     .types = "altclip chmv2 colpali dinov3_vit ijepa "},
    {.quirks = QD_FP8_ONLY | QD_RENAMED_LAYERS,
     .types = "bailing_hybrid glm5_next glm5_next_text hrm_text kimi_linear olmo_hybrid "},
    {.quirks = QD_REARRANGED,
     .types =
         "dinov2 dinov2_with_registers llama4 llama4_text minimax_m3_vl molmo2_text molmo3_text "
         "ovis2_5 qianfan_ocr sapiens2 step3p7 tipsv2 tipsv2_dpt tipsv2_vision_model "
         "unlimited_ocr "},
    {.quirks = QD_UNTRIED | QD_UNTRIED_REARRANGED,
     .types = "ernie4_5_vl_moe gradium_phonon_tts inkling2 inkling2_loop inkling2_loop_text "
              "inkling2_text inkling_mm_model jev nemo_speechlm qwen4_exp_text "},
    {.quirks = QD_CONV1D, .types = "clvp decision_transformer gpt2 imagegpt openai-gpt "},
    {.quirks = 0,
     .ties_other_head = true,
     .types =
         "albert bert bert-generation big_bird biogpt blip blip-2 camembert canary convbert "
         "data2vec-text deberta deberta-v2 distilbert electra ernie esm flaubert fnet fsmt git "
         "gpt_neox_japanese granite_speech5_ctc instructblip instructblipvideo kosmos-2.5 "
         "layoutlm longformer luke lxmert megatron-bert mobilebert moonshine mpnet mra "
         "nystromformer roberta roberta-prelayernorm roc_bert roformer speecht5 squeezebert "
         "t5gemma tapas trocr vilt visual_bert whisper xlm xlm-roberta xlm-roberta-xl xmod yoso "},
    {.quirks = QD_READS_WEIGHTS,
     .ties_other_head = true,
     .types = "bridgetower kosmos-2 modernbert modernbert-decoder neomme rwkv ultravbert "},
};

static bool lists(const char *types, const char *type) {
    size_t length = strlen(type);
    for (const char *word = types; *word; word = strchr(word, ' ') + 1)
        if (strcspn(word, " ") == length && !strncmp(word, type, length))
            return true;
    return false;
}

static const family *family_of(const char *type) {
    static const family untried = {.quirks = QD_UNTRIED};
    for (size_t i = 0; type && i < QD_COUNT(families); i++)
        if (lists(families[i].types, type))
            return &families[i];
    return &untried;
}

unsigned qd_quirks_of_type(const char *model_type) { return family_of(model_type)->quirks; }

bool qd_ties_other_head(const char *model_type) { return family_of(model_type)->ties_other_head; }
