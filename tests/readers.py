"""Tiny random models with tokenizers of whole words, in transformers and in Cutaway."""

import torch
import transformers
from oracle import tiny
from tokenizers import Tokenizer, models, pre_tokenizers
from tokenizers.processors import TemplateProcessing

import cutaway

LIMIT = 48  # tokens
NLI = ("contradiction", "neutral", "entailment")
WORDS = ["This", "example", "is", ".", "{", "}", "{}", ",", *(f"w{number}" for number in range(50))]
_PAIRS = {"bert": "<s> $A </s> $B:1 </s>:1", "bart": "<s> $A </s> </s> $B </s>"}


def words(count, start=0):
    """A text of so many tokens, in which no stretch is like another."""
    return " ".join(f"w{(index * index // 7 + index) % 50}" for index in range(start, start + count))


class Reader:
    def __init__(self, folder, family, head, labels=None, backend="native"):
        named = {} if labels is None else {"id2label": dict(enumerate(labels))}
        named |= {} if labels is None else {"label2id": {name: index for index, name in enumerate(labels)}}
        self.folder, self.theirs = folder, tiny(folder, family, head, bos_token_id=0, pad_token_id=1, **named)
        vocabulary = {word: index for index, word in enumerate(["<s>", "<pad>", "</s>", "<unk>", *WORDS])}
        core = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
        core.pre_tokenizer = pre_tokenizers.Whitespace()
        core.post_processor = TemplateProcessing(
            "<s> $A </s>", _PAIRS.get(family, _PAIRS["bart"]), [("<s>", 0), ("</s>", 2)]
        )
        self.tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=core,
            pad_token="<pad>",
            bos_token="<s>",
            eos_token="</s>",
            unk_token="<unk>",
            model_max_length=LIMIT,
            model_input_names=["input_ids", *["token_type_ids"] * (family == "bert"), "attention_mask"],
        )
        self.tokenizer.save_pretrained(folder)
        self.ours = cutaway.load(folder, backend=backend, threads=1)

    @torch.no_grad()
    def output(self, *texts):
        """What transformers gives for a text or a pair."""
        return self.theirs(**self.tokenizer(*texts, return_tensors="pt"))

    def logits(self, *texts):
        return self.output(*texts).logits[0].numpy()
