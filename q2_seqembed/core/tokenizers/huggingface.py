"""Conversion of a SentencePiece tokenizer to a Hugging Face one that gives the same tokens."""

from tokenizers import Regex, models, normalizers, pre_tokenizers, processors
from tokenizers import Tokenizer as FastTokenizer

from .tokenizer import Tokenizer

# RoBERTa's special tokens, in its order. The ids of a tokenizer's vocabulary follow them.
SPECIAL_TOKENS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
START_TOKEN_ID, PAD_TOKEN_ID, END_TOKEN_ID, UNKNOWN_TOKEN_ID, MASK_TOKEN_ID = range(5)


def to_huggingface_json(tokenizer: Tokenizer) -> str:
    """Return the text of a tokenizer.json equivalent to the BPE or unigram `tokenizer`."""
    vocabulary = {
        token: token_id for token_id, token in enumerate(SPECIAL_TOKENS + tokenizer.tokens)
    }
    if tokenizer.method == "bpe":
        # SentencePiece stores no merge list: it merges the adjacent pair with the lowest token id.
        splits = (
            (token[:position], token[position:])
            for token in tokenizer.tokens
            for position in range(1, len(token))
        )
        merges = [pair for pair in splits if pair[0] in vocabulary and pair[1] in vocabulary]
        model: models.Model = models.BPE(
            vocabulary, merges, unk_token=SPECIAL_TOKENS[UNKNOWN_TOKEN_ID]
        )
    else:
        scores = [0.0] * len(SPECIAL_TOKENS) + tokenizer.scores
        model = models.Unigram(list(zip(vocabulary, scores, strict=True)), UNKNOWN_TOKEN_ID, False)
    fast_tokenizer = FastTokenizer(model)
    fast_tokenizer.add_special_tokens(SPECIAL_TOKENS)
    replacements = {"a": "A", "c": "C", "g": "G", "[tuU]": "T", r"[-.\s]": "", "[^ACGT]+": " "}
    fast_tokenizer.normalizer = normalizers.Sequence(
        [
            normalizers.Replace(Regex(pattern), replacement)
            for pattern, replacement in replacements.items()
        ]
    )
    fast_tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    fast_tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>", special_tokens=[("<s>", START_TOKEN_ID), ("</s>", END_TOKEN_ID)]
    )
    return str(fast_tokenizer.to_str())
