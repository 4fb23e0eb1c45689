"""mistral_ids.py TEKKEN_JSON REQUESTS_JSON prints mistral-common's ids for each text or chat.

It runs in an environment of its own, since transformers loads other tokenizers once it finds
mistral-common.
"""

import json
import sys

from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

tokenizer = MistralTokenizer.from_file(sys.argv[1])


def ids_of(request):
    if isinstance(request, str):
        return tokenizer.instruct_tokenizer.tokenizer.encode(request, bos=True, eos=False)
    return tokenizer.encode_chat_completion(ChatCompletionRequest(**request)).tokens


print(json.dumps([ids_of(request) for request in json.loads(sys.argv[2])]))
