"""transformers' tokenizer classes: which one a folder asks for, and what each assumes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from cutaway.checkpoints.tokenizers.settings import SideFiles
from cutaway.errors import CutawayError

Kind = Literal[
    "bert",
    "mpnet",
    "gpt2",
    "neox",
    "roberta",
    "qwen2",
    "qwen3.5",
    "llama",
    "gemma",
    "xlm-roberta",
    "t5",
    "marian",
    "generic",
    "unknown",
]


@dataclass(frozen=True)
class TokenizerClass:
    name: str
    kind: Kind
    files: tuple[str, ...] = ()  # what it is built from when there is no tokenizer.json; any one will do
    tokens: Mapping[str, str] = field(default_factory=dict)  # for the roles that the settings leave out
    segments: bool = False  # whether it tells the model which text of a pair each token is from


_END = "<|endoftext|>"
_ROBERTA_TOKENS = {
    "bos_token": "<s>",
    "eos_token": "</s>",
    "unk_token": "<unk>",
    "sep_token": "</s>",
    "pad_token": "<pad>",
    "cls_token": "<s>",
    "mask_token": "<mask>",
}
BERT = TokenizerClass(
    "BertTokenizer",
    "bert",
    ("vocab.txt",),
    {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")},
    segments=True,
)
GPT2 = TokenizerClass(
    "GPT2Tokenizer", "gpt2", ("vocab.json",), dict.fromkeys(("bos_token", "eos_token", "unk_token"), _END)
)
QWEN2 = TokenizerClass(
    "Qwen2Tokenizer", "qwen2", ("vocab.json",), dict.fromkeys(("eos_token", "unk_token", "pad_token"), _END)
)
QWEN3_5 = replace(QWEN2, name="Qwen3_5Tokenizer", kind="qwen3.5")
NEOX = TokenizerClass(
    "GPTNeoXTokenizer", "neox", ("vocab.json",), {**GPT2.tokens, "pad_token": "<|padding|>"}
)
GEMMA = TokenizerClass(
    "GemmaTokenizer",
    "gemma",
    tokens={f"{role}_token": f"<{role}>" for role in ("bos", "eos", "unk", "pad", "mask")},
)
ROBERTA = TokenizerClass("RobertaTokenizer", "roberta", ("vocab.json",), _ROBERTA_TOKENS)
XLM_ROBERTA = TokenizerClass(
    "XLMRobertaTokenizer", "xlm-roberta", ("tokenizer.model", "sentencepiece.bpe.model"), _ROBERTA_TOKENS
)
LLAMA = TokenizerClass(
    "LlamaTokenizer",
    "llama",
    ("tokenizer.model",),
    {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
)
MPNET = TokenizerClass("MPNetTokenizer", "mpnet", ("vocab.txt",), _ROBERTA_TOKENS | {"unk_token": "[UNK]"})
_T5_TOKENS = {"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}
T5 = TokenizerClass("T5Tokenizer", "t5", ("tokenizer.model", "spiece.model"), _T5_TOKENS)
MARIAN = TokenizerClass("MarianTokenizer", "marian", ("vocab.json",), _T5_TOKENS)
# It takes tokenizer.json as it is.
GENERIC = TokenizerClass("PreTrainedTokenizerFast", "generic", ("tokenizer.model",))

_BY_NAME = {
    **{one.name: one for one in (BERT, GPT2, QWEN2, ROBERTA, XLM_ROBERTA, LLAMA, MPNET, T5, MARIAN)},
    **{one.name: one for one in (QWEN3_5, NEOX, GEMMA)},
    "CodeGenTokenizer": GPT2,  # Phi's
    **dict.fromkeys(("PreTrainedTokenizer", "TokenizersBackend", "PythonBackend", "BloomTokenizer"), GENERIC),
    **{f"{model}Tokenizer": BERT for model in ("ConvBert", "Electra", "MobileBert", "SqueezeBert")},
    **{f"{model}Tokenizer": ROBERTA for model in ("Bart", "Longformer")},
    "DistilBertTokenizer": replace(BERT, name="DistilBertTokenizer", segments=False),
}
# Other classes that give segments. They are read only from tokenizer.json.
SEGMENTED = ("Bert", "Deberta", "Funnel", "Herbert", "RoFormer")
_BY_MODEL_TYPE = {
    **dict.fromkeys(("bert", "distilbert", "electra"), BERT),
    **dict.fromkeys(("gpt2", "starcoder2", "phi"), GPT2),
    **dict.fromkeys(("qwen2", "qwen3", "qwen3_moe", "qwen3_next"), QWEN2),
    **dict.fromkeys(("qwen3_5", "qwen3_5_text", "qwen3_5_moe", "qwen3_5_moe_text"), QWEN3_5),
    **dict.fromkeys(("gemma2", "gemma3", "gemma3_text"), GEMMA),
    **dict.fromkeys(("phi3", "olmo2", "smollm3", "bloom", "modernbert", "gpt_oss"), GENERIC),
    **dict.fromkeys(("deepseek_v2", "deepseek_v3", "glm4_moe", "llama4", "llama4_text"), GENERIC),
    "gpt_neox": NEOX,
    **dict.fromkeys(("llama", "mistral", "mixtral", "granitemoe"), GENERIC),
    **dict.fromkeys(("roberta", "bart"), ROBERTA),
    "xlm-roberta": XLM_ROBERTA,
    "mpnet": MPNET,
    "t5": T5,
    "marian": MARIAN,
}
# For these, transformers goes by the model type whatever class the folder names.
_OVERRULING_TYPES = (
    *("qwen2", "qwen3_5", "qwen3_5_moe", "qwen3_5_moe_text"),
    *("mistral", "mixtral", "granitemoe", "phi3", "olmo2", "modernbert", "glm4_moe"),
)


def imposed_class(model_type: str | None) -> TokenizerClass | None:
    """The class that transformers gives a model of this type, whatever its folder names."""
    return _BY_MODEL_TYPE[model_type] if model_type in _OVERRULING_TYPES else None


def candidate_classes(side: SideFiles) -> list[TokenizerClass]:
    """The class that transformers chooses, then the one that the folder names if that was overruled.

    The list is empty if the folder gives no hint of either.
    """
    name = side.settings["tokenizer_class"]
    named = [_BY_NAME.get(name.removesuffix("Fast"), TokenizerClass(name, "unknown"))] if name else []
    usual = [_BY_MODEL_TYPE[side.model_type]] if side.model_type in _BY_MODEL_TYPE else []
    code = side.settings.get("auto_map")
    if code := code.get("AutoTokenizer") if isinstance(code, dict) else code:
        if not named or named[0].kind == "unknown":
            raise CutawayError(
                "auto_map points to the checkpoint's own code, which Cutaway never runs. If tokenizer.json "
                "describes the whole tokenizer, remove auto_map from tokenizer_config.json."
            )
        return named
    return usual + named if side.model_type in _OVERRULING_TYPES else named or usual
