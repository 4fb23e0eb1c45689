/* Chat templates that give the text which mistral-common encodes for each version of tekken.json.
 * Each holds only its own version's tokens, because llama.cpp chooses its parser for tool calls by
 * those. */
#include "tokenizer/readers.h"

/* clang-format off */
#define START \
    "{%- macro text_of(message) %}\n" \
    "    {%- if message.content is string %}\n" \
    "        {{- message.content }}\n" \
    "    {%- elif message.content %}\n" \
    "        {{- message.content | selectattr('type', 'equalto', 'text') | map(attribute='text') | join('\\n\\n') }}\n" \
    "    {%- endif %}\n" \
    "{%- endmacro %}\n" \
    "{%- macro arguments_of(call) %}\n" \
    "    {{- call.function.arguments if call.function.arguments is string else call.function.arguments | tojson }}\n" \
    "{%- endmacro %}\n" \
    "{%- set turns = namespace(first=-1, last=-1) %}\n" \
    "{%- for message in messages %}\n" \
    "    {%- if message.role == 'user' and (loop.first or messages[loop.index0 - 1].role != 'user') %}\n" \
    "        {%- set turns.first = loop.index0 if turns.first < 0 else turns.first %}\n" \
    "        {%- set turns.last = loop.index0 %}\n" \
    "    {%- endif %}\n" \
    "{%- endfor %}\n" \
    "{{- bos_token }}\n" \
    "{%- for message in messages %}\n"

/* Messages of the user that follow each other are one turn. The tools come before one turn. */
#define USER(turn, opening) \
    "    {%- if message.role == 'user' %}\n" \
    "        {%- if tools and loop.index0 == turns." turn " %}\n" \
    "            {{- '[AVAILABLE_TOOLS]' + tools | tojson + '[/AVAILABLE_TOOLS]' }}\n" \
    "        {%- endif %}\n" \
    "        {{- '[INST]' if loop.first or messages[loop.index0 - 1].role != 'user' else '\\n\\n' }}\n" \
    opening \
    "        {{- text_of(message) }}\n" \
    "        {{- '[/INST]' if loop.last or messages[loop.index0 + 1].role != 'user' else '' }}\n"
#define SYSTEM_IN_LAST_TURN \
    "        {%- for system in (messages if loop.index0 == turns.last else []) if system.role == 'system' %}\n" \
    "            {{- text_of(system) + '\\n\\n' }}\n" \
    "        {%- endfor %}\n"
#define SYSTEM \
    "    {%- elif message.role == 'system' %}\n" \
    "        {{- '[SYSTEM_PROMPT]' + text_of(message) + '[/SYSTEM_PROMPT]' }}\n"

#define ASSISTANT(call) \
    "    {%- elif message.role == 'assistant' %}\n" \
    "        {{- text_of(message).rstrip(' ') }}\n" \
    "        {%- for call in message.tool_calls or [] %}\n" \
    "            {{- " call " }}\n" \
    "        {%- endfor %}\n" \
    "        {{- eos_token }}\n"
#define CALL_IN_LIST \
    "('[TOOL_CALLS][' if loop.first else ', ') + '{\"name\": \"' + call.function.name + '\", \"arguments\": ' + arguments_of(call)" \
    " + (', \"id\": \"' + call.id + '\"' if call.id else '') + ('}]' if loop.last else '}')"
#define CALL_WITH_ID \
    "'[TOOL_CALLS]' + call.function.name + ('[CALL_ID]' + call.id if call.id else '') + '[ARGS]' + arguments_of(call)"
#define CALL "'[TOOL_CALLS]' + call.function.name + '[ARGS]' + arguments_of(call)"

#define END(result) \
    "    {%- elif message.role == 'tool' %}\n" \
    "        {{- '[TOOL_RESULTS]' + " result " + '[/TOOL_RESULTS]' }}\n" \
    "    {%- endif %}\n" \
    "{%- endfor %}"
#define RESULT_AS_JSON "{'content': text_of(message), 'call_id': message.tool_call_id or ''} | tojson"
#define RESULT_WITH_ID "(message.tool_call_id or '') + '[TOOL_CONTENT]' + text_of(message)"

static const struct {
    const char *version, *text;
} templates[] = {
    {"v3", START USER("last", SYSTEM_IN_LAST_TURN) ASSISTANT(CALL_IN_LIST) END(RESULT_AS_JSON)},
    {"v7", START USER("last", "") SYSTEM ASSISTANT(CALL_IN_LIST) END(RESULT_WITH_ID)},
    {"v11", START USER("last", "") SYSTEM ASSISTANT(CALL_WITH_ID) END(RESULT_WITH_ID)},
    {"v13", START USER("first", "") SYSTEM ASSISTANT(CALL) END("text_of(message)")},
};
/* clang-format on */

const char *qd_tekken_template(const char *version) {
    for (size_t i = 0; i < QD_COUNT(templates); i++)
        if (!strcmp(version, templates[i].version))
            return templates[i].text;
    return NULL;
}
