"""What a sentence-transformers folder says about preparing a text, and about pooling its token vectors.

Each setting that changes the result of `SentenceTransformer.encode` or the logits of `CrossEncoder.predict`
is either followed or refused by name.
"""

from dataclasses import dataclass, replace
from typing import Any

from cutaway.architecture.architecture import Architecture
from cutaway.checkpoints import folder as files
from cutaway.checkpoints.checkpoint import Checkpoint
from cutaway.checkpoints.config import same_head
from cutaway.checkpoints.families.family import Config
from cutaway.checkpoints.tokenizers.tokenizer import check_text
from cutaway.errors import CutawayError, check_choice, check_count, quoted, warn

POOLINGS = ("mean", "first", "last", "max", "mean-sqrt", "weighted-mean")

# Each way of pooling, in the order in which several are concatenated: its flag in older folders, its name
# in newer ones, and its name in Cutaway.
_MODES = (
    ("cls_token", "cls", "first"),
    ("max_tokens", "max", "max"),
    ("mean_tokens", "mean", "mean"),
    ("mean_sqrt_len_tokens", "mean_sqrt_len_tokens", "mean-sqrt"),
    ("weightedmean_tokens", "weightedmean", "weighted-mean"),
    ("lasttoken", "lasttoken", "last"),
)
# For each kind of model: the Transformer module's task, the output that it takes, and its name for that.
_TASKS = {
    "SentenceTransformer": ("feature-extraction", "last_hidden_state", "token_embeddings"),
    "CrossEncoder": ("sequence-classification", "logits", "scores"),
}
_OLD_NAMES = {
    "model_args": "model_kwargs",
    "tokenizer_args": "processor_kwargs",
    "config_args": "config_kwargs",
}
# The settings that give the most tokens, with the one that wins first.
_LIMITS = (
    "processing_kwargs.common.max_length",
    "processing_kwargs.text.max_length",
    "processor_kwargs.model_max_length",
    "max_seq_length",
)
# These settings, and any inside them, cannot change the result for a plain text.
_HARMLESS = (
    *("unpad_inputs", "backend"),
    *("query_length", "document_length", "query_expansion"),  # only for encode_query and encode_document
    *(f"model_kwargs.{key}" for key in ("dtype", "torch_dtype", "attn_implementation")),
    *(f"{group}.trust_remote_code" for group in _OLD_NAMES.values()),
    *(f"processing_kwargs.{medium}" for medium in ("audio", "image", "video", "chat_template")),
    *(
        f"processing_kwargs.{group}.{key}"
        for group in ("common", "text")
        for key in ("padding", "pad_to_multiple_of", "return_tensors")
    ),
)
_USUAL_PROCESSING = {"truncation": (True, "longest_first"), "add_special_tokens": (True,)}


@dataclass(frozen=True)
class TextSettings:
    """How a text is prepared for the model."""

    limit: int  # the most tokens in one pass
    lowercase: bool = False
    prompt: str = ""  # stands before the text, or before the first text of a pair

    def prepared(self, text: str, is_pair: bool = False) -> str:
        """The text as it is tokenised. `is_pair` marks the second text of a pair."""
        check_text(text)
        whole = text if is_pair else self.prompt + text
        return whole.lower() if self.lowercase else whole


@dataclass(frozen=True)
class Embedder(TextSettings):
    """How a text's token vectors become one vector."""

    pooling: tuple[str, ...] = ("mean",)  # several are concatenated
    normalize: bool = False
    size: int | None = None  # keep only this many leading numbers


def read_embedder(checkpoint: Checkpoint) -> Embedder:
    """A folder that is not a SentenceTransformer gets the mean over the whole context, not normalised."""
    name = checkpoint.architecture.name
    if _kind(checkpoint) in (None, "CrossEncoder"):
        _check_no_modules_can_be_missing(checkpoint)
        return Embedder(checkpoint.architecture.context)
    modules = _modules(checkpoint, ["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"])
    text, pooling = _text_settings(checkpoint, "SentenceTransformer"), modules["Pooling"]
    if text.prompt and not pooling.get("include_prompt", True):
        raise CutawayError(
            f"{name} leaves its prompt out of the pooling (include_prompt), which is not supported."
        )
    for key in ("module_input_name", "module_output_name"):
        if (value := modules.get("Normalize", {}).get(key)) not in (None, "sentence_embedding"):
            raise CutawayError(
                f"In the Normalize module of {name}, {key} = {quoted(value)} is not supported."
            )
    if (size := checkpoint.settings(files.SENTENCE_CONFIG).get("truncate_dim")) is not None:
        check_count(f"In {name}, truncate_dim", size)
    return Embedder(
        text.limit, text.lowercase, text.prompt, _modes(pooling, name), "Normalize" in modules, size
    )


def read_classifier(checkpoint: Checkpoint) -> TextSettings:
    """Only a CrossEncoder's folder has settings for classifying."""
    if _kind(checkpoint) != "CrossEncoder":
        return TextSettings(checkpoint.architecture.context)
    _modules(checkpoint, ["Transformer"])
    return _text_settings(checkpoint, "CrossEncoder")


def describes(checkpoint: Checkpoint, stored: Architecture) -> bool:
    """Whether the folder's sentence-transformers files still suit a model that began as `stored`."""
    model = checkpoint.architecture
    _check_transformer_is_at_the_top(_listed_modules(checkpoint), model.name)
    if checkpoint.settings(files.SENTENCE_CONFIG).get("model_type") == "CrossEncoder":
        return same_head(model, stored)
    return not (model.recipe and stored.recipe) or model.recipe.width == stored.recipe.width


def _kind(checkpoint: Checkpoint) -> str | None:
    """The sentence-transformers class that saved the folder, if one did."""
    if not checkpoint.has_file(files.MODULES):
        return None
    return str(checkpoint.settings(files.SENTENCE_CONFIG).get("model_type", "SentenceTransformer"))


def _check_no_modules_can_be_missing(checkpoint: Checkpoint) -> None:
    """Offline, a cache that an older program filled may not say whether the model has a modules.json."""
    snapshot, name = checkpoint.snapshot, checkpoint.architecture.name
    if snapshot is None or snapshot.files is not None or checkpoint.has_file(files.MODULES):
        return
    if snapshot.is_known_to_lack(files.MODULES):
        return
    doubt = f"The cache does not say whether {name} has pooling settings, and huggingface.co cannot be asked."
    if checkpoint.architecture.head == "none":  # which is how sentence-transformers saves a model
        raise CutawayError(
            f"{doubt} Load it once with a connection or, to use the cached files as they are, name their "
            f"folder: {snapshot.folder}"
        )
    warn(f"{doubt} It was saved as a language model or classifier, so it is taken to have none.")


def _listed_modules(checkpoint: Checkpoint) -> list[Config]:
    return [one if isinstance(one, dict) else {} for one in checkpoint.settings(files.MODULES, list)]


def _check_transformer_is_at_the_top(modules: list[Config], name: str) -> None:
    """Otherwise sentence-transformers runs other weights than those that Cutaway has loaded."""
    if modules and (place := modules[0].get("path")) not in (None, "", "."):
        raise CutawayError(
            f"The first module of {name} is in {quoted(place)}, and not beside {files.MODULES}, which is not "
            "supported. Name that folder as the model."
        )


def _modules(checkpoint: Checkpoint, *supported: list[str]) -> dict[str, Config]:
    """The config of each module after the Transformer, by class. `supported` lists the allowed chains."""
    name, modules = checkpoint.architecture.name, _listed_modules(checkpoint)
    types = [str(module.get("type")) for module in modules]
    # A class from another package is that package's own code, whatever its name.
    classes = [one.rpartition(".")[2] if one.startswith("sentence_transformers.") else one for one in types]
    if classes not in supported:
        raise CutawayError(
            f"The modules of {name} are {', '.join(classes)}. For this task, Cutaway runs "
            f"{' or '.join(' + '.join(chain) for chain in supported)}."
        )
    _check_transformer_is_at_the_top(modules, name)
    configs = {}
    for kind, module in zip(classes[1:], modules[1:], strict=True):
        if files.is_subfolder(place := module.get("path")):
            configs[kind] = checkpoint.settings(f"{place}/{files.CONFIG}")
        elif kind == "Normalize" and not place:
            configs[kind] = {}
        else:
            raise CutawayError(
                f"The {kind} module of {name} must be in a folder of its own, not in {quoted(place)}."
            )
    return configs


def _text_settings(checkpoint: Checkpoint, kind: str) -> TextSettings:
    name, context = checkpoint.architecture.name, checkpoint.architecture.context
    config: Config = next(filter(None, map(checkpoint.settings, files.TRANSFORMER_CONFIGS)), {})
    settings = _flattened({_OLD_NAMES.get(key, key): value for key, value in config.items()})
    _check_transformer(settings, kind, name)
    tokenizer_limit = checkpoint.tokenizer.settings.get("model_max_length") if checkpoint.tokenizer else None
    # A tokenizer that has no limit says so with a huge float.
    limit = tokenizer_limit if isinstance(tokenizer_limit, int) and tokenizer_limit > 0 else context
    if key := next((key for key in _LIMITS if key in settings), None):
        check_count(f"In {name}, {key}", limit := settings[key])
    text = TextSettings(min(limit, context), bool(settings.get("do_lower_case")))
    return replace(text, prompt=_default_prompt(checkpoint.settings(files.SENTENCE_CONFIG), name))


def _flattened(config: Config, prefix: str = "") -> Config:
    """Nested settings by their dotted names, leaving out those that are null."""
    flat: Config = {}
    for key, value in config.items():
        if isinstance(value, dict):
            flat |= _flattened(value, f"{prefix}{key}.")
        elif value is not None:
            flat[prefix + key] = value
    return flat


def _check_transformer(settings: Config, kind: str, name: str) -> None:
    """Refuse each setting of the Transformer module that is not followed, harmless or at its usual value."""
    if any(key.startswith("modality_config.message.") for key in settings):
        raise CutawayError(
            f"{name} passes each text through its chat template (modality_config has a message entry), "
            "which is not supported for this task. Run it with sentence-transformers."
        )
    task, output, output_name = _TASKS[kind]
    usual: dict[str, tuple[object, ...]] = {
        "transformer_task": (task,),
        "modality_config.text.method": ("forward",),
        "modality_config.text.method_output_name": (output,),
        "module_output_name": (output_name,),
    }
    for group in ("common", "text"):
        usual |= {f"processing_kwargs.{group}.{key}": values for key, values in _USUAL_PROCESSING.items()}
    for key, value in settings.items():
        harmless = any(f"{key}.".startswith(f"{other}.") for other in _HARMLESS)
        if not (key in (*_LIMITS, "do_lower_case") or harmless or value in usual.get(key, ())):
            raise CutawayError(
                f"{name} has the sentence-transformers setting {key} = {quoted(value)}, which is not "
                "supported. Run it with sentence-transformers."
            )


def _default_prompt(config: Config, name: str) -> str:
    prompts: Any = config.get("prompts") or {}
    prompt = prompts.get(str(config.get("default_prompt_name"))) or "" if isinstance(prompts, dict) else None
    if not isinstance(prompt, str):
        raise CutawayError(f"In {name}, prompts must be an object whose values are text.")
    return prompt


def _modes(pooling: Config, name: str) -> tuple[str, ...]:
    if named := pooling.get("pooling_mode"):
        ours = {theirs: own for _, theirs, own in _MODES}
        modes = named if isinstance(named, list) else [named]
        for mode in modes:
            check_choice(f"In {name}, pooling_mode", mode, ours)
        return tuple(ours[mode] for mode in modes)
    if not pooling:
        raise CutawayError(f"The Pooling module of {name} has no config.json.")
    return tuple(own for flag, _, own in _MODES if pooling.get(f"pooling_mode_{flag}")) or ("mean",)
