"""Each family's tokenizer in the files that it is published as: its steps, special tokens and chat
markup, with a small vocabulary that is trained here."""

import json
from functools import partial

import transformers
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, processors
from tokenizers import pre_tokenizers as pre
from tokenizers.trainers import BpeTrainer
from transformers.models.qwen3_5.tokenization_qwen3_5 import PRETOKENIZE_REGEX as QWEN3_5

from support.tokenizer_files import (
    CORPUS,
    DEEPSEEK,
    LLAMA3,
    O200K,
    QWEN2,
    TEKKEN,
    edit,
    pieces,
    save,
    write_tekken,
)


def turns(start, end, before=""):
    """A chat template. ROLE stands for a message's role."""
    text = f"'{start}' + message.content + '{end}'".replace("ROLE", "' + message.role + '")
    return before + "{% for message in messages %}{{ " + text + " }}{% endfor %}"


BOS = "{{ bos_token }}"
CHATML = turns("<|im_start|>ROLE\n", "<|im_end|>\n")


def splitting(*regexes, inverted=False):
    behaviour = "removed" if inverted else "isolated"
    steps = [pre.Split(Regex(regex), behaviour, inverted) for regex in regexes]
    return pre.Sequence([*steps, pre.ByteLevel(False, use_regex=False)])


def list_added(folder, tokenizer, files):
    """As transformers 4 did, in up to three more places."""
    added = tokenizer.get_added_tokens_decoder()
    listed = {i: token.__getstate__() for i, token in added.items()}
    edit(folder / "tokenizer_config.json", lambda c: c.update(added_tokens_decoder=listed))
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    named = {
        key: text
        for key, text in settings.items()
        if key.endswith("_token") and isinstance(text, str)
    }
    others = {
        "special_tokens_map.json": named,
        "added_tokens.json": {t.content: i for i, t in added.items()},
    }
    for name in others.keys() & files.split():
        (folder / name).write_text(json.dumps(others[name]))


def byte_level(
    folder,
    splitter,
    specials,
    files="special_tokens_map.json",
    plain=(),
    whole=False,
    nfc=False,
    **settings,
):
    """`specials` begins with the EOS, and `bos` is a token that every text starts with."""
    tokenizer = Tokenizer(models.BPE(ignore_merges=whole))
    tokenizer.pre_tokenizer, tokenizer.normalizer = splitter, normalizers.NFC() if nfc else None
    trainer = BpeTrainer(
        vocab_size=880, initial_alphabet=pre.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    tokenizer.add_special_tokens(specials.split())
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in plain])
    if "chat_template.jinja" in files:
        (folder / "chat_template.jinja").write_text(settings.pop("chat_template"))
    save(folder, tokenizer, eos_token=specials.split()[0], **settings)
    list_added(folder, tokenizer, files)
    if "vocab.json" in files:
        tokenizer.model.save(str(folder))


def from_pieces(folder, name, specials, files, change=lambda _: None, **settings):
    """A tokenizer.model, and the tokenizer.json that the class makes of it."""
    is_gemma = name == "GemmaTokenizer"
    names = {
        "pad_id": 0,
        "eos_id": 1,
        "bos_id": 2,
        "unk_id": 3,
        "bos_piece": "<bos>",
        "eos_piece": "<eos>",
    }
    pieces(
        folder,
        control_symbols=specials.split(),
        add_dummy_prefix=not is_gemma,
        **names if is_gemma else {},
    )
    for other in "added_tokens.json", "tokenizer_config.json":
        (folder / other).unlink()
    tokenizer = (
        getattr(transformers, name).from_pretrained(folder, add_bos_token=True).backend_tokenizer
    )
    tokenizer.add_special_tokens(specials.split())
    tokenizer = change(tokenizer) or tokenizer
    if "chat_template.jinja" in files:
        (folder / "chat_template.jinja").write_text(settings.pop("chat_template"))
    ends = (
        {"bos_token": "<bos>", "eos_token": "<eos>"}
        if is_gemma
        else {"bos_token": "<s>", "eos_token": "</s>"}
    )
    save(folder, tokenizer, **ends | {"tokenizer_class": name, "unk_token": "<unk>"} | settings)
    list_added(folder, tokenizer, files)
    if "tokenizer.model" not in files:
        (folder / "tokenizer.model").unlink()


def without_bos(tokenizer):
    tokenizer.post_processor = processors.TemplateProcessing("$A")


def as_phi3(tokenizer):
    without_bos(tokenizer)
    tokenizer.pre_tokenizer = None
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    tokenizer.add_special_tokens(["<|endoftext|>"])
    marks = "</s>", "<|assistant|>", "<|system|>", "<|end|>", "<|user|>"
    tokenizer.add_special_tokens(
        [AddedToken(mark, rstrip=True, normalized=False) for mark in marks]
    )


def phi4(folder):
    marks = "<|im_end|> <|im_start|> <|im_sep|> <|endoftext|>"
    template = turns("<|im_start|>ROLE<|im_sep|>", "<|im_end|>")
    byte_level(
        folder,
        splitting(LLAMA3, inverted=True),
        marks,
        PAIR,
        tokenizer_class="GPT2Tokenizer",
        chat_template=template,
    )
    stripping = {"lstrip": True, "rstrip": True}
    edit(
        folder / "tokenizer.json", lambda t: [each.update(stripping) for each in t["added_tokens"]]
    )
    edit(
        folder / "tokenizer_config.json",
        lambda c: [each.update(stripping) for each in c["added_tokens_decoder"].values()],
    )


PAIR = "vocab.json merges.txt special_tokens_map.json added_tokens.json"
PIECES = "tokenizer.model special_tokens_map.json"
GEMMA_CHAT = turns("<start_of_turn>ROLE\n", "<end_of_turn>\n", BOS)
INSTRUCTIONS = turns("[INST] ", "[/INST]", BOS)
ROLES = turns("<|start_of_role|>ROLE<|end_of_role|>", "<|end_of_text|>\n")
DIGITS = pre.Sequence([pre.Digits(individual_digits=True), pre.ByteLevel(False)])
qwen = partial(
    byte_level,
    specials="<|im_end|> <|endoftext|> <|im_start|>",
    plain=["<tool_call>", "<think>"],
    nfc=True,
    tokenizer_class="Qwen2Tokenizer",
    chat_template=CHATML,
    add_bos_token=False,
)
granite = partial(
    byte_level,
    specials="<|end_of_text|> <|start_of_role|> <|end_of_role|>",
    tokenizer_class="GPT2Tokenizer",
    chat_template=ROLES,
)
gemma = partial(
    from_pieces,
    name="GemmaTokenizer",
    specials="<start_of_turn> <end_of_turn>",
    chat_template=GEMMA_CHAT,
    add_bos_token=True,
)
mistral = partial(
    from_pieces,
    name="LlamaTokenizer",
    files=PIECES,
    chat_template=INSTRUCTIONS,
    legacy=False,
    add_bos_token=True,
)
tekken_json = partial(
    byte_level,
    splitter=splitting(TEKKEN),
    specials="</s> <s> [INST] [/INST]",
    whole=True,
    bos="<s>",
    chat_template=turns("[INST]", "[/INST]", BOS),
)

TOKENIZERS = {
    "llama3": partial(
        byte_level,
        splitter=splitting(LLAMA3),
        specials="<|eot_id|> <|begin_of_text|> <|end_of_text|> <|eom_id|> "
        "<|start_header_id|> <|end_header_id|>",
        whole=True,
        bos="<|begin_of_text|>",
        chat_template=turns("<|start_header_id|>ROLE<|end_header_id|>\n\n", "<|eot_id|>", BOS),
    ),
    "mistral": partial(mistral, specials="[INST] [/INST]"),
    "mixtral": partial(mistral, specials=""),
    "tekken.json": partial(write_tekken, version="v11", size=928, special_ids=40),
    "ministral": partial(tekken_json, tokenizer_class="LlamaTokenizer", legacy=True),
    "ministral3": partial(
        tekken_json, files="chat_template.jinja", tokenizer_class="TokenizersBackend"
    ),
    "qwen": partial(qwen, splitter=splitting(QWEN2), files="vocab.json merges.txt"),
    "qwen3.5": partial(
        qwen, splitter=splitting(QWEN3_5), files="vocab.json merges.txt chat_template.jinja"
    ),
    "granite3": partial(granite, splitter=DIGITS, files=PAIR),
    "granite4": partial(
        granite,
        splitter=splitting(LLAMA3, inverted=True),
        files="vocab.json merges.txt special_tokens_map.json chat_template.jinja",
    ),
    "gemma2": partial(gemma, files=PIECES),
    "gemma3": partial(
        gemma,
        files=PIECES + " added_tokens.json",
        change=lambda t: t.add_special_tokens(["<image_soft_token>"]) and None,
    ),
    "gemma4": partial(
        from_pieces,
        name="GemmaTokenizer",
        specials="<|turn> <turn|> <|tool_response> <|channel> <channel|>",
        files="chat_template.jinja",
        change=without_bos,
        chat_template=turns("<|turn>ROLE\n", "<turn|>\n", BOS),
    ),
    "harmony": partial(
        byte_level,
        splitter=splitting(O200K),
        specials="<|return|> <|endoftext|> <|call|> <|start|> <|message|> <|end|>",
        files="special_tokens_map.json chat_template.jinja",
        whole=True,
        chat_template=turns("<|start|>ROLE<|message|>", "<|end|>"),
    ),
    "glm": partial(
        byte_level,
        splitter=splitting(LLAMA3),
        specials="<|endoftext|> <|user|> <|observation|> <|assistant|> [gMASK] <sop>",
        files="chat_template.jinja",
        whole=True,
        chat_template=turns("<|ROLE|>\n", "", "[gMASK]<sop>"),
    ),
    "deepseek": partial(
        byte_level,
        splitter=splitting(*DEEPSEEK),
        specials="<\uff5cend▁of▁sentence\uff5c> <\uff5cbegin▁of▁sentence\uff5c>",
        files="",
        plain=["<\uff5cUser\uff5c>", "<\uff5cAssistant\uff5c>"],
        bos_token="<\uff5cbegin▁of▁sentence\uff5c>",
        add_bos_token=True,
        legacy=True,
        tokenizer_class="LlamaTokenizerFast",
        chat_template=turns("<\uff5cUser\uff5c>", "<\uff5cAssistant\uff5c>", BOS),
    ),
    "phi3": partial(
        from_pieces,
        name="LlamaTokenizer",
        specials="",
        files=PIECES + " added_tokens.json",
        change=as_phi3,
        eos_token="<|endoftext|>",
        legacy=False,
        add_bos_token=False,
        chat_template=turns("<|ROLE|>\n", "<|end|>\n"),
    ),
    "phi4": phi4,
    "smollm3": partial(
        byte_level,
        splitter=splitting(LLAMA3),
        specials="<|im_end|> <|im_start|> <|end_of_text|>",
        files="special_tokens_map.json chat_template.jinja",
        whole=True,
        chat_template=CHATML,
    ),
    "olmo2": partial(
        byte_level,
        splitter=splitting(LLAMA3, inverted=True),
        specials="<|endoftext|> <|pad|>",
        files="vocab.json merges.txt special_tokens_map.json",
        plain=["|||PHONE_NUMBER|||"],
        bos_token="<|endoftext|>",
        tokenizer_class="GPT2Tokenizer",
        chat_template=turns("<|ROLE|>\n", "\n", BOS),
    ),
    "gpt2": partial(
        byte_level,
        splitter=pre.ByteLevel(False),
        specials="<|endoftext|>",
        files="vocab.json merges.txt",
        tokenizer_class="GPT2Tokenizer",
    ),
    "pythia": partial(
        byte_level,
        splitter=pre.ByteLevel(False),
        specials="<|endoftext|> <|padding|>",
        plain=[" " * n for n in (4, 3, 2)],
        nfc=True,
        tokenizer_class="GPTNeoXTokenizer",
    ),
}
