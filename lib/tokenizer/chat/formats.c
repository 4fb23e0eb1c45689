/* The chat templates that quantd knows. tests/interop/test_chat_templates.py holds each row to the
 * template that its comment names. A template that writes the day's date gets 26 July 2024, which
 * Llama 3.1's has built in, so that a result does not depend on the day. */
#include "tokenizer/chat/format.h"

/* clang-format off */
#define TURNS(turn) .turns = {turn("system", TEXT), turn("user", TEXT), turn("assistant", TEXT)}
#define ANY_ORDER .takes_any_order = true

/* ---- ChatML ---- */

#define CHATML(role, text) "<|im_start|>" role "\n" text "<|im_end|>\n"
#define QWEN_THINKS(thought, text) CHATML("assistant", "<think>\n" thought "\n</think>\n\n" text)
#define QWEN3_ANSWER QWEN_THINKS(STRIP_NEWLINES(THOUGHT), LSTRIP_NEWLINES(TEXT))
#define SPLITS_THOUGHTS .think_tags = QD_SPLITS_TAGS
#define QWEN3 TURNS(CHATML), SPLITS_THOUGHTS, .refused = {"<tool_response>"}

static const qd_chat_format
    chatml = {TURNS(CHATML), ANY_ORDER},
    chatml_with_prompt = {TURNS(CHATML), ANY_ORDER, .no_system = CHATML("system", PROMPT)},
    qwen3 = {QWEN3, ANY_ORDER, .thinking_answer = QWEN3_ANSWER, .last_answer = QWEN3_ANSWER},
    qwen3_if_it_thinks = {QWEN3, ANY_ORDER, .thinking_answer = QWEN3_ANSWER},
    qwen3_5 = {QWEN3, .stripped = QD_STRIPS_CONTENT,
        .thinking_answer = QWEN_THINKS(STRIP(THOUGHT), TEXT), .last_answer = QWEN_THINKS("", TEXT)},
    qwen3_8 = {
        .turns = {CHATML("system", PROMPT "\n\n" TEXT), CHATML("user", TEXT), QWEN_THINKS(STRIP(THOUGHT), TEXT)},
        .no_system = CHATML("system", PROMPT), .skips_empty_system = true, .stripped = QD_STRIPS_CONTENT,
        .refused = {"<tool_response>"}};

/* Its template does not close the system's turn. */
#define SMOLLM3_SYSTEM(mode, text) \
    "<|im_start|>system\n## Metadata\n\nKnowledge Cutoff Date: June 2025\nToday Date: 26 July 2024\n" \
    "Reasoning Mode: " mode "\n\n## Custom Instructions\n\n" text
#define SMOLLM3(mode, prompt, opening) \
    .turns = {SMOLLM3_SYSTEM(mode, TEXT "\n\n"), CHATML("user", TEXT), CHATML("assistant", opening LSTRIP_NEWLINES(TEXT))}, \
    .no_system = SMOLLM3_SYSTEM(mode, prompt), .skips_empty_system = true, .refused = {"/system_override"}

static const qd_chat_format
    smollm3_no_think = {SMOLLM3("/no_think", "You are a helpful AI assistant named SmolLM, trained by Hugging Face.\n\n",
                                "<think>\n\n</think>\n")},
    smollm3 = {SMOLLM3("/think", PROMPT, ""), .no_think = &smollm3_no_think};

/* ---- Llama ---- */

#define LLAMA3(role, text) "<|start_header_id|>" role "<|end_header_id|>\n\n" text "<|eot_id|>"
#define LLAMA3_SYSTEM(today, text) \
    LLAMA3("system", "Cutting Knowledge Date: December 2023\nToday Date: " today "\n\n" text)
#define LLAMA3_1(today, prompt) \
    .start = BOS, .no_system = LLAMA3_SYSTEM(today, prompt), \
    .turns = {LLAMA3_SYSTEM(today, TEXT), LLAMA3("user", TEXT), LLAMA3("assistant", TEXT)}

static const qd_chat_format
    llama2 = {.system_place = QD_IN_FIRST_USER_TURN, .turns = {
        "<<SYS>>\n" TEXT "\n<</SYS>>\n\n", BOS "[INST] " STRIP(SYSTEM TEXT) " [/INST]", " " STRIP(TEXT) " " EOS}},
    llama3 = {.start = BOS, TURNS(LLAMA3), ANY_ORDER, .stripped = QD_STRIPS_CONTENT},
    llama3_left_open = {.start = BOS, TURNS(LLAMA3), ANY_ORDER, .stripped = QD_STRIPS_CONTENT,
        .end = "<|start_header_id|>assistant<|end_header_id|>\n\n"},
    llama3_1 = {LLAMA3_1("26 Jul 2024", ""), .stripped = QD_STRIPS_CONTENT},
    llama3_1_unsloth = {LLAMA3_1("26 July 2024", PROMPT)};

/* ---- Mistral ---- */

#define MISTRAL(place, user, answer) .start = BOS, .system_place = (place), .turns = {TEXT "\n\n", user, answer EOS}
#define MISTRAL_V1 MISTRAL(QD_IN_FIRST_USER_TURN, " [INST] " SYSTEM TEXT " [/INST]", " " TEXT)

static const qd_chat_format
    mistral_v0 = {.start = BOS, .turns = {NULL, "[INST] " TEXT " [/INST]", TEXT EOS}},
    mistral_v1 = {MISTRAL_V1},
    mistral_v1_parts = {MISTRAL_V1, .between_parts = "\n\n", .skips_empty_system = true},
    mistral_v3 = {MISTRAL(QD_IN_CLOSING_USER_TURN, "[INST] " SYSTEM TEXT "[/INST]", " " STRIP(TEXT))},
    mistral_nemo = {MISTRAL(QD_IN_CLOSING_USER_TURN, "[INST]" SYSTEM TEXT "[/INST]", TEXT)},
    tekken_v3 = {MISTRAL(QD_IN_LAST_USER_TURN, "[INST]" SYSTEM TEXT "[/INST]", RSTRIP_BLANKS(TEXT)),
        .between_parts = "\n\n"},
    tekken_v7 = {.start = BOS, .between_parts = "\n\n",
        .turns = {"[SYSTEM_PROMPT]" TEXT "[/SYSTEM_PROMPT]", "[INST]" TEXT "[/INST]", RSTRIP_BLANKS(TEXT) EOS}};

/* ---- Gemma ---- */

#define GEMMA(role, text) "<start_of_turn>" role "\n" text "<end_of_turn>\n"
#define GEMMA4(role, text) "<|turn>" role "\n" text "<turn|>\n"
#define GEMMA4_TURNS \
    .turns = {GEMMA4("system", STRIP(TEXT)), GEMMA4("user", TEXT), GEMMA4("model", TEXT)}, \
    .listed_system = GEMMA4("system", STRIP(TEXT) " "), .stripped = QD_STRIPS_PARTS, \
    .refused = {"<|channel>", "<channel|>"}

static const qd_chat_format
    gemma = {.start = BOS, .turns = {NULL, GEMMA("user", TEXT), GEMMA("model", TEXT)}, .stripped = QD_STRIPS_CONTENT},
    gemma3 = {.start = BOS, .turns = {TEXT "\n\n", GEMMA("user", SYSTEM TEXT), GEMMA("model", TEXT)},
        .system_place = QD_IN_FIRST_USER_TURN, .stripped = QD_STRIPS_PARTS},
    gemma4 = {.start = BOS, GEMMA4_TURNS},
    gemma4_thinking = {.start = BOS, GEMMA4_TURNS,
        .thinking_answer = GEMMA4("model", "<|channel>thought\n" THOUGHT "\n<channel|>" TEXT)};

/* ---- Phi, Zephyr and OLMo ---- */

#define PHI3(role, text) "<|" role "|>\n" text "<|end|>\n"
#define PHI4(role, text) "<|im_start|>" role "<|im_sep|>" text "<|im_end|>"
#define PHI4_MINI(role, text) "<|" role "|>" text "<|end|>"
#define ZEPHYR(role, text) "<|" role "|>\n" text EOS "\n"

static const qd_chat_format
    phi3 = {TURNS(PHI3), ANY_ORDER, .end = EOS},
    phi3_unsloth = {TURNS(PHI3), ANY_ORDER},
    phi3_small = {.start = BOS, TURNS(PHI3), ANY_ORDER, .end = EOS},
    phi3_5 = {TURNS(PHI3), .skips_empty_system = true, .end = EOS},
    phi4 = {TURNS(PHI4), ANY_ORDER},
    phi4_mini = {TURNS(PHI4_MINI), ANY_ORDER, .end = EOS},
    phi4_mini_reasoning = {.no_system = PHI4_MINI("system", PROMPT), .end = EOS,
        .turns = {PHI4_MINI("system", PROMPT " " TEXT), PHI4_MINI("user", TEXT), PHI4_MINI("assistant", TEXT)}},
    zephyr = {TURNS(ZEPHYR), ANY_ORDER},
    olmo2 = {.start = BOS, ANY_ORDER, .last_answer = "<|assistant|>\n" TEXT EOS,
        .turns = {"<|system|>\n" TEXT "\n", "<|user|>\n" TEXT "\n", ZEPHYR("assistant", TEXT)}};

/* ---- Granite ---- */

#define GRANITE(role, text) "<|start_of_role|>" role "<|end_of_role|>" text "<|end_of_text|>\n"

static const qd_chat_format
    granite3 = {TURNS(GRANITE), ANY_ORDER, .no_system = GRANITE("system",
        "Knowledge Cutoff Date: April 2024.\nToday's Date: July 26, 2024.\n"
        "You are Granite, developed by IBM. You are a helpful AI assistant.")},
    granite4 = {TURNS(GRANITE), ANY_ORDER, .no_system = GRANITE("system", PROMPT), .skips_empty_system = true,
        .between_parts = "\n"};

/* ---- GLM ---- */

#define GLM(gap, no_thought, text) \
    .start = "[gMASK]<sop>", ANY_ORDER, SPLITS_THOUGHTS, \
    .turns = {"<|system|>" gap TEXT, "<|user|>" gap TEXT, "<|assistant|>" gap no_thought text}, \
    .thinking_answer = "<|assistant|>" gap "<think>" STRIP(THOUGHT) "</think>" text

static const qd_chat_format
    glm4_5 = {GLM("\n", "<think></think>", RSTRIP("\n" STRIP(TEXT)))},
    glm4_7 = {GLM("", "</think>", STRIP(TEXT))};

/* ---- DeepSeek ---- */

#define ASSISTANT "<\uff5cAssistant\uff5c>"
#define DEEPSEEK(after_user, before_answer) \
    .start = BOS, .turns = {TEXT, "<\uff5cUser\uff5c>" TEXT after_user, \
                            before_answer TEXT "<\uff5cend\u2581of\u2581sentence\uff5c>"}

static const qd_chat_format
    deepseek_v3 = {DEEPSEEK("", ASSISTANT)},
    deepseek_v3_0324 = {DEEPSEEK(ASSISTANT, "")},
    deepseek_r1 = {DEEPSEEK("", ASSISTANT), .think_tags = QD_DROPS_TO_LAST_TAG},
    deepseek_r1_0528 = {DEEPSEEK(ASSISTANT, ""), .think_tags = QD_DROPS_TO_LAST_TAG},
    deepseek_v3_1 = {DEEPSEEK("", ASSISTANT "</think>"), .think_tags = QD_DROPS_TO_FIRST_TAG};

/* ---- gpt-oss ---- */

#define HARMONY(header, text) "<|start|>" header "<|message|>" text
#define FINAL HARMONY("assistant<|channel|>final", TEXT)
#define GPT_OSS(after_instructions) \
    .start = HARMONY("system", PROMPT "\nKnowledge cutoff: 2024-06\nCurrent date: 2024-07-26\n\nReasoning: medium\n\n" \
        "# Valid channels: analysis, commentary, final. Channel must be included for every message.<|end|>"), \
    .turns = {HARMONY("developer", "# Instructions\n\n" TEXT after_instructions "<|end|>"), \
              HARMONY("user", TEXT "<|end|>"), FINAL "<|end|>"}, \
    .last_answer = FINAL "<|return|>", \
    .thinking_answer = HARMONY("assistant<|channel|>analysis", THOUGHT "<|end|>") FINAL "<|return|>", \
    .skips_empty_system = true, .counts_empty_thought = true, \
    .refused = {"<|channel|>"}

static const qd_chat_format gpt_oss = {GPT_OSS("\n\n")}, gpt_oss_unsloth = {GPT_OSS("")};

/* ---- Where default system prompts stand ---- */

#define NO_PROMPT NULL, 0
#define AS_IN_QWEN2 "{{ '<|im_start|>system\n", '\''
#define AS_IN_QWEN2_5 "{%- else %}\n        {{- '", '\''
#define AS_IN_UNSLOTHS_QWEN2_5 "{%- else %}\n        {{- '<|im_start|>system\\n", '\''
#define AS_IN_QWEN3_8 "'xhigh' %}\n        {%- set reasoning_instructions = '", '\''
#define AS_IN_SMOLLM3 "{%- elif reasoning_mode == \"/think\" -%}\n    {{- \"", '"'
#define AS_IN_UNSLOTHS_LLAMA "{%- set system_message = \"", '"'
#define AS_IN_PHI4 "{{ '<|system|>", '\''
#define AS_IN_GRANITE4 "g4_default_system_message = '", '\''
#define AS_IN_GPT_OSS "{%- set model_identity = \"", '"'

const qd_known_template qd_known_templates[] = {
    {0xda206a9e46a4ac01, &chatml, NO_PROMPT}, /* axolotl:chatml */
    {0x588e6e4c9418a799, &chatml, NO_PROMPT}, /* unsloth:chatml */
    {0x816f6e678caa3917, &chatml, NO_PROMPT}, /* guidance:chatml */
    {0x8fb5d937b1e8f5d0, &chatml, NO_PROMPT}, /* trl:qwen3_instruct_2507 */
    {0x5aad579c0c2b999f, &chatml, NO_PROMPT}, /* trl:qwen3_coder */
    {0x40f48cea39f88d70, &chatml, NO_PROMPT}, /* trl:qwen3_coder_v2 */
    {0x33e71205b7181c6e, &chatml, NO_PROMPT}, /* trl:qwen3_coder_next */
    {0x4d73847387a49569, &chatml_with_prompt, AS_IN_QWEN2}, /* HuggingFaceTB/SmolLM2-135M-Instruct */
    {0x593938a01af46ccf, &chatml_with_prompt, AS_IN_QWEN2_5}, /* trl:qwen2_5 */
    {0xfe0a1d68f5916a87, &chatml_with_prompt, AS_IN_QWEN2_5}, /* trl:qwen2_5_v2 */
    {0xfa746c8c59ae68fa, &chatml_with_prompt, AS_IN_UNSLOTHS_QWEN2_5}, /* unsloth:qwen25+Hello */
    {0xc9e0155c80737cf2, &qwen3, NO_PROMPT}, /* trl:qwen3 */
    {0x0283f874ff58d644, &qwen3, NO_PROMPT}, /* trl:qwen3_v2 */
    {0x0851ab9cd45ab48a, &qwen3, NO_PROMPT}, /* trl:qwen3_instruct_2507_v2 */
    {0xbdee364f122d2352, &qwen3, NO_PROMPT}, /* trl:qwen3_thinking_2507 */
    {0x8710eb1f138f6c8d, &qwen3, NO_PROMPT}, /* guidance:qwen3_gguf */
    {0xd6f914dc85bd5633, &qwen3, NO_PROMPT}, /* unsloth:qwen3 */
    {0xafecb793aa812540, &qwen3, NO_PROMPT}, /* unsloth:qwen3_thinking */
    {0x6e4e39fcc24ff62e, &qwen3, NO_PROMPT}, /* axolotl:qwen3 */
    {0xfa64bd8e686c0f33, &qwen3_if_it_thinks, NO_PROMPT}, /* unsloth:qwen3_instruct */
    {0x0ed0a1d8b9d7e0be, &qwen3_5, NO_PROMPT}, /* trl:qwen3_5_think */
    {0xea7113e61d9a8bcf, &qwen3_5, NO_PROMPT}, /* trl:qwen3_5_nothink */
    {0x579b2c2e5ecdae85, &qwen3_5, NO_PROMPT}, /* trl:qwen3_6 */
    {0x662433d68c296f1d, &qwen3_5, NO_PROMPT}, /* trl:qwen3_6_v2 */
    {0xace02d984142f0f1, &qwen3_8, AS_IN_QWEN3_8}, /* trl:qwen3_8 */
    {0x0383282f421f3c36, &qwen3_8, AS_IN_QWEN3_8}, /* trl:qwen3_8_v2 */
    {0xf00598e17d59214d, &smollm3, AS_IN_SMOLLM3}, /* trl:smollm3 */
    {0x8ffc30d8459adbb3, &smollm3, AS_IN_SMOLLM3}, /* trl:smollm3_v2 */
    {0x24f6d97f87d647f5, &llama2, NO_PROMPT}, /* guidance:llama2 */
    {0x9799ad6e2dea0594, &llama3, NO_PROMPT}, /* trl:llama3 */
    {0xb242b4e4424831aa, &llama3, NO_PROMPT}, /* unsloth:llama3 */
    {0xc620ae2775866bfb, &llama3, NO_PROMPT}, /* axolotl:llama3 */
    {0xb97891b7adc1beb8, &llama3_left_open, NO_PROMPT}, /* trl:llama3_1_v2 */
    {0x6ca7779b7730196a, &llama3_1, NO_PROMPT}, /* trl:llama3_1 */
    {0xc3d57e38f5ff0756, &llama3_1, NO_PROMPT}, /* trl:llama3_2 */
    {0x8306d47e839ae56d, &llama3_1_unsloth, NO_PROMPT}, /* unsloth:llama31 */
    {0xe06757685a5cebcd, &llama3_1_unsloth, AS_IN_UNSLOTHS_LLAMA}, /* unsloth:llama31+Hello */
    {0xa5d004210ebce758, &mistral_v0, NO_PROMPT}, /* trl:mistral_v3 */
    {0xf89cfc57f651ff3d, &mistral_v1, NO_PROMPT}, /* trl:mistral */
    {0x98326487e3b467bd, &mistral_v1, NO_PROMPT}, /* axolotl:mistral_v1 */
    {0x554f5a0cf8416be9, &mistral_v1_parts, NO_PROMPT}, /* trl:mistral_v2 */
    {0xc6614466504d495b, &mistral_v3, NO_PROMPT}, /* trl:mistral_7b_v0_3 */
    {0xb091cda72d40416a, &mistral_v3, NO_PROMPT}, /* axolotl:mistral_v2v3 */
    {0xcae647ce0048756b, &mistral_nemo, NO_PROMPT}, /* trl:mistral_nemo */
    {0x9d869133a4d56603, &mistral_nemo, NO_PROMPT}, /* axolotl:mistral_v3_tekken */
    {0x8044028e208619c6, &tekken_v3, NO_PROMPT}, /* tekken:v3 */
    {0xb39bc187a67dd2ba, &tekken_v7, NO_PROMPT}, /* tekken:v7 */
    {0x556f00c9f84e01da, &tekken_v7, NO_PROMPT}, /* tekken:v11 */
    {0x271df613b89a3a04, &tekken_v7, NO_PROMPT}, /* tekken:v13 */
    {0x2c2e86beabccd2a4, &gemma, NO_PROMPT}, /* trl:gemma */
    {0x92fad981bd11bd05, &gemma, NO_PROMPT}, /* axolotl:gemma */
    {0xd9c620dcaf86f38d, &gemma3, NO_PROMPT}, /* trl:gemma3 */
    {0xc8e457151b225c66, &gemma3, NO_PROMPT}, /* unsloth:gemma3 */
    {0xa31f39eb53a7a523, &gemma3, NO_PROMPT}, /* axolotl:gemma3 */
    {0x357398fa3aa9e46e, &gemma4, NO_PROMPT}, /* trl:gemma4 */
    {0x9bd65744505d2db5, &gemma4, NO_PROMPT}, /* trl:gemma4_v2 */
    {0x55ccad5c870013a6, &gemma4, NO_PROMPT}, /* trl:gemma4_v3 */
    {0xb67097de3f402358, &gemma4, NO_PROMPT}, /* trl:gemma4_v4 */
    {0x40b64b637a0268be, &gemma4, NO_PROMPT}, /* trl:gemma4_v6 */
    {0x93b99ad534cd7af0, &gemma4, NO_PROMPT}, /* trl:gemma4_v7 */
    {0xa8323b0f6e6a24a5, &gemma4, NO_PROMPT}, /* trl:gemma4_v8 */
    {0x4877e3d855886569, &gemma4, NO_PROMPT}, /* trl:gemma4_v9 */
    {0x03db3b8d26a1af66, &gemma4, NO_PROMPT}, /* axolotl:gemma4 */
    {0x6b025fb2ff9052d9, &gemma4_thinking, NO_PROMPT}, /* trl:gemma4_v5 */
    {0xee1d2baa49816bb7, &gemma4_thinking, NO_PROMPT}, /* trl:gemma4_v10 */
    {0x82fc89c04c54ba66, &phi3, NO_PROMPT}, /* trl:phi3 */
    {0x8d14313f6f7c0841, &phi3_unsloth, NO_PROMPT}, /* unsloth:phi3 */
    {0x0b89d0be2a99c9d6, &phi3_small, NO_PROMPT}, /* guidance:phi3_small */
    {0xcd8aff863abd4554, &phi3_5, NO_PROMPT}, /* trl:phi3_5 */
    {0x70325d9540e2904f, &phi4, NO_PROMPT}, /* trl:phi4 */
    {0x1c0680782a7c9316, &phi4_mini, NO_PROMPT}, /* trl:phi4_mini */
    {0x27b5d5b02ad4c176, &phi4_mini_reasoning, AS_IN_PHI4}, /* trl:phi4_mini_reasoning */
    {0x1db34e9fc60441d8, &zephyr, NO_PROMPT}, /* trl:tinyllama */
    {0x06313202cb9cca62, &zephyr, NO_PROMPT}, /* unsloth:zephyr */
    {0x2cf6c80e0c47b498, &olmo2, NO_PROMPT}, /* allenai/OLMo-2-0425-1B-Instruct */
    {0xbb1ae87f167528ce, &granite3, NO_PROMPT}, /* ibm-granite/granite-3.3-2b-instruct */
    {0x33acb5e5c65457df, &granite4, AS_IN_GRANITE4}, /* ibm-granite/granite-4.0-350m */
    {0xa59a37db2b6d44d1, &glm4_5, NO_PROMPT}, /* trl:glm4moe */
    {0x9908ff553a4cc3df, &glm4_7, NO_PROMPT}, /* trl:glm4_7 */
    {0x9809edbfa235c2a8, &glm4_7, NO_PROMPT}, /* trl:glm5 */
    {0x6878d9ac13b3ef51, &deepseek_v3, NO_PROMPT}, /* trl:deepseekv3_v3 */
    {0x9aeb415ffad02d34, &deepseek_v3_0324, NO_PROMPT}, /* trl:deepseekv3_v4 */
    {0x56a138c31521e7c8, &deepseek_r1, NO_PROMPT}, /* trl:deepseekv3 */
    {0x55b25ceb4910aa64, &deepseek_r1, NO_PROMPT}, /* trl:deepseek_r1_distill */
    {0x759e4eeeb1ec9b77, &deepseek_r1, NO_PROMPT}, /* trl:deepseek_r1_distill_v2 */
    {0xbe11694a6b330da6, &deepseek_r1, NO_PROMPT}, /* axolotl:deepseek_v3 */
    {0x58cd1105c674f0cc, &deepseek_r1_0528, NO_PROMPT}, /* trl:deepseekv3_v2 */
    {0xab9a527abb097f43, &deepseek_v3_1, NO_PROMPT}, /* trl:deepseekv3_v5 */
    {0xc82a573ea4abbd4e, &deepseek_v3_1, NO_PROMPT}, /* trl:deepseekv3_v6 */
    {0x2ed8bc1b19dc7f56, &gpt_oss, AS_IN_GPT_OSS}, /* trl:gptoss */
    {0x94329c015e809bbb, &gpt_oss_unsloth, AS_IN_GPT_OSS}, /* unsloth:gptoss */
    {0},
};
/* clang-format on */
