"""Qwen3-Reranker as GGUF: llama.cpp's server scores a pair as the model card's code does."""

import pytest
import tokenizers
import torch
import transformers

from support.cli import quantd
from support.llama import listening

QUERY, DOCUMENTS = "where is the river", ["under the old bridge", "yes and no", "a slow boat"]
PROMPT = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and "
    'the Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n'
    "<|im_start|>user\n<Instruct>: Given a web search query, retrieve relevant passages that "
    "answer the query\n<Query>: {}\n<Document>: {}<|im_end|>\n"
    "<|im_start|>assistant\n<think>\n\n</think>\n\n"
)
CARDS = {
    "the original": "pipeline_tag: text-ranking",
    "a fine-tune": "base_model: Qwen/Qwen3-Reranker-0.6B",
}


def make_tokenizer():
    core = tokenizers.Tokenizer(tokenizers.models.BPE())
    core.pre_tokenizer = level = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = tokenizers.trainers.BpeTrainer(
        special_tokens=["<|im_start|>", "<|im_end|>"],
        initial_alphabet=level.alphabet(),
        show_progress=False,
    )
    core.train_from_iterator([PROMPT, "yes", "no"], trainer)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<|im_end|>")


def ranked_by_llama_cpp(path):
    words = "llama-server", "-m", path, "--reranking", "-t", 1, "--port"
    with listening(lambda port: [*words, port], "/health") as client:
        results = client.post("/rerank", json={"query": QUERY, "documents": DOCUMENTS}).json()
    return [r["relevance_score"] for r in sorted(results["results"], key=lambda r: r["index"])]


@pytest.mark.parametrize("card, is_tied", [("the original", True), ("a fine-tune", False)])
def test_a_qwen3_reranker_scores_by_yes_against_no(tmp_path, card, is_tied):
    tokenizer = make_tokenizer()
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "head_dim": 32}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 512}
    torch.manual_seed(0)
    config = transformers.Qwen3Config(
        vocab_size=len(tokenizer), tie_word_embeddings=is_tied, initializer_range=0.2, **sizes
    )
    model = transformers.Qwen3ForCausalLM(config).requires_grad_(False)
    for part in model, tokenizer:
        part.save_pretrained(tmp_path / "model")
    (tmp_path / "model/README.md").write_text(f"---\n{CARDS[card]}\n---\n")
    quantd("quantize", tmp_path / "model", "-o", tmp_path / "m.gguf", "--scheme", "f32", "--strict")

    def score(document):
        logits = model(**tokenizer(PROMPT.format(QUERY, document), return_tensors="pt")).logits
        return logits[0, -1, tokenizer.convert_tokens_to_ids(["yes", "no"])].softmax(0)[0].item()

    wanted = [score(document) for document in DOCUMENTS]
    assert max(wanted) - min(wanted) > 0.02
    assert ranked_by_llama_cpp(tmp_path / "m.gguf") == pytest.approx(wanted, abs=0.005)
