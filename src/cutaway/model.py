"""`load`, `create`, and the Model that they return, which has a method for each task."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, cast, overload

import numpy as np

from cutaway.backends.guarded import GuardedBackend, StepGuard
from cutaway.backends.memory import check_creation, check_download
from cutaway.backends.options import DEFAULT_DEVICE, DEFAULT_PRECISION
from cutaway.backends.protocol import STEP_TOKENS, Backend, Floats, Span
from cutaway.backends.settings import check_settings, make_backend
from cutaway.checkpoints.checkpoint import Checkpoint, open_checkpoint, tokenizer_of
from cutaway.checkpoints.source import ModelName, Source, resolve
from cutaway.checkpoints.tokenizers.special_tokens import encode_input
from cutaway.checkpoints.weights import checked_weights, fresh_weights
from cutaway.errors import CutawayError, check_choice, check_count
from cutaway.tasks.edits import Edits
from cutaway.tasks.generation.generate import Completion, Generation
from cutaway.tasks.generation.options import Options
from cutaway.tasks.generation.scheduler import Scheduler, complete, stream
from cutaway.tasks.options import TOO_LONG, TooLong
from cutaway.tasks.runner import Input, Runner, TokenIds, whole_numbers

# Each method imports its own task, since all of them together would slow every start.
if TYPE_CHECKING:
    from cutaway.analysis.contributions import Contributions
    from cutaway.analysis.lens import Lens
    from cutaway.analysis.patching import Over, Patching
    from cutaway.analysis.predictions import Predictions
    from cutaway.analysis.routing import Routing
    from cutaway.analysis.trace import Trace
    from cutaway.backends.torch.network import Network
    from cutaway.tasks.answer import Answered
    from cutaway.tasks.classify import Classified, Tagged
    from cutaway.tasks.embed import Embeddings
    from cutaway.tasks.fill import Filled
    from cutaway.tasks.generation.chat import Chat
    from cutaway.tasks.perplexity import Perplexity
    from cutaway.tasks.score import Score
    from cutaway.tasks.tokenizer import ModelTokenizer
    from cutaway.views.explorer.page import Page

    Labelled = Classified | Tagged  # the checkpoint decides which

Texts = str | Iterable[str | None]  # a list of pairs may have gaps


class _FillOptions(TypedDict, total=False):
    top_k: int | None
    candidates: Sequence[str] | None


class _ScoreOptions(TypedDict, total=False):
    bos: bool
    within_word: bool


class _ClassifyOptions(TypedDict, total=False):
    labels: Iterable[str] | None
    template: str | None
    problem: str | None
    too_long: TooLong


class _AnswerOptions(TypedDict, total=False):
    top_k: int
    max_tokens: int
    allow_no_answer: bool


def load(
    model: ModelName,
    precision: str = DEFAULT_PRECISION,
    *,
    backend: str | None = None,
    device: str = DEFAULT_DEVICE,
    threads: int | None = None,
) -> "Model":
    """Open a preset, Hugging Face id, folder or .toml file, downloading it on first use.

    `precision` is "exact" (weights as stored, arithmetic in float32) or "int8". `backend` is "native"
    or "torch"; naming a `device` other than the CPU chooses torch.
    """
    settings = check_settings(precision, backend, device, threads)
    source = resolve(model)
    check_download(source, settings)
    checkpoint = open_checkpoint(source)
    return Model(Runner(checkpoint, make_backend(checkpoint, settings)), source)


def create(
    model: ModelName,
    weights: Mapping[str, Any] | None = None,
    *,
    tokenizer: ModelName | None = None,
    seed: int = 0,
    precision: str = DEFAULT_PRECISION,
    backend: str | None = None,
    device: str = DEFAULT_DEVICE,
    threads: int | None = None,
) -> "Model":
    """A model from a description alone, with the given weights (such as a state_dict) or random ones.

    `tokenizer` names a model whose tokenizer to use. Without one, it takes only token ids.
    """
    settings = check_settings(precision, backend, device, threads)
    check_count("seed", seed, 0)
    architecture = resolve(model).architecture
    check_creation(architecture, settings, random=weights is None)
    checkpoint = Checkpoint(
        architecture,
        fresh_weights(architecture, seed) if weights is None else checked_weights(architecture, weights),
        None if tokenizer is None else tokenizer_of(resolve(tokenizer)),
    )
    return Model(Runner(checkpoint, make_backend(checkpoint, settings)))


class Model:
    """A transformer with its weights and tokenizer, ready to run. `load` and `create` make one.

    Several threads may share a model.

    Attributes:
        architecture: The description of the model: its tree of boxes, its sizes and its head.
        folder: The folder that its files were read from, or None if `create` made it.
    """

    def __init__(self, runner: Runner, source: Source | None = None) -> None:
        self._runner = runner
        self._source = source or Source(runner.architecture)
        self.architecture = runner.architecture
        self.folder = runner.checkpoint.folder
        self._backend = runner.backend

    def __repr__(self) -> str:
        return f"<Model {self.architecture.name}: {self.architecture.parameter_count:,} parameters>"

    @property
    def module(self) -> "Network":
        """The nn.Module of the torch backend. Training it changes this model."""
        if not hasattr(self._backend, "network"):
            raise CutawayError(
                'Only the torch backend has an nn.Module. Load the model with backend="torch".'
            )
        return cast("Network", self._backend.network)

    @cached_property
    def tokenizer(self) -> "ModelTokenizer":
        """Its tokenizer: special tokens, offsets, the names of tokens, and the chat template."""
        from cutaway.tasks.tokenizer import ModelTokenizer

        return ModelTokenizer(self._runner.checkpoint)

    def require(self, task: str) -> None:
        """Raises a CutawayError unless its head suits `task`: generate, chat, fill, classify or answer."""
        check_choice("`task`", task, ("generate", "chat", "fill", "classify", "answer"))
        if task == "fill":
            self._runner.require_head("fill masks", "masked")
        elif task == "classify":
            self._runner.require_head(task, "classify", "tokens")
        elif task == "answer":
            self._runner.require_head("answer questions", "answer")
        elif task == "chat":
            self._runner.require_chat()
        else:
            self._runner.require_causal(task)

    def alias(self, name: str, *, around_step: StepGuard | None = None) -> "Model":
        """The same model under another name, for its messages and pictures. No weights are copied.

        `around_step` is a function that returns a context manager. Each pass of the alias through the model
        runs inside one, so you can hold a lock for just that long, or raise an error to cancel a long task.
        """
        architecture, backend = replace(self.architecture, name=name), self._backend
        if around_step is not None:
            backend = cast(Backend, GuardedBackend(backend, around_step))
        checkpoint = replace(self._runner.checkpoint, architecture=architecture)
        return Model(Runner(checkpoint, backend), replace(self._source, architecture=architecture))

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a Hugging Face folder. Weights are saved unrounded, even from an int8 model."""
        from cutaway.checkpoints.saving import save_checkpoint

        save_checkpoint(
            replace(self._runner.checkpoint, weights=self._backend.weights()),
            Path(os.path.expanduser(folder)),
            overwrite,
        )

    def tokenize(self, text: str, pair: str | None = None) -> list[int]:
        """Token ids, with the special tokens that the model expects around them."""
        return encode_input(self._runner.tokenizer, text, pair).ids

    def detokenize(self, ids: TokenIds) -> str:
        """The text that token ids stand for, with any special tokens written out."""
        return self._runner.tokenizer.decode(self._runner.checked_ids(ids))

    def logits(
        self,
        text: Input,
        pair: str | None = None,
        *,
        segments: TokenIds | None = None,
        target: Input | None = None,
    ) -> Floats:
        """The head's output, for text or token ids: tokens × vocab for a language model.

        For an encoder-decoder, `text` is the source, and there is a row for each token that the decoder
        reads. A `target` of ids is read as it stands. A text is put after the start token, with no end token.
        """
        self._runner.require_head("give logits", "next-token", "masked", "classify", "tokens", "answer")
        return self._value(self._runner.span(text, pair, segments, target=target), "head")

    def hidden(
        self,
        text: Input,
        pair: str | None = None,
        *,
        segments: TokenIds | None = None,
        target: Input | None = None,
    ) -> Floats:
        """The last hidden states, tokens × width, after any final norm. With an encoder, the decoder's."""
        return self._value(
            self._runner.span(text, pair, segments, target=target), self.architecture.hidden_path
        )

    def _value(self, span: Span, path: str) -> Floats:
        return np.ascontiguousarray(self._backend.run([span], [path])[0][path])

    def trace(
        self,
        text: Input,
        keep: str | Sequence[str] = "**",
        *,
        pair: str | None = None,
        segments: TokenIds | None = None,
        target: Input | None = None,
        edits: Edits | None = None,
    ) -> "Trace":
        """The values at the paths in `keep`, where * stands for one part of a path and ** for any number.

        `edits` replaces values during the run. For each path or pattern it holds a number, an array, or
        a function from the old value to the new one, which may also take `positions`.

        For an encoder-decoder, here and in every way to look inside, `text` is the source and `target` is
        what the decoder reads, as in `logits`.
        """
        from cutaway.analysis.trace import trace

        return trace(self._runner, self._runner.span_to_inspect(text, pair, segments, edits, target), keep)

    def inspect(
        self,
        text: Input,
        pair: str | None = None,
        *,
        segments: TokenIds | None = None,
        target: Input | None = None,
        layers: Sequence[int] | str | None = None,
        max_page_mb: float = 64,
        **options: Unpack[Options],
    ) -> "Page":
        """The explorer: one offline page, which shows itself in a notebook and has `.save(path)`.

        It holds every value of `layers`, or of as many as fit in `max_page_mb` megabytes. With `max_tokens`
        it steps through generation, which is greedy unless `temperature` is given. The other options,
        `edits` among them, are those of `generate`. An encoder-decoder that is given no `target`
        generates one.
        """
        from cutaway.views.explorer.page import explore

        return explore(
            self._runner,
            text,
            pair,
            segments=segments,
            target=target,
            layers=layers,
            max_page_mb=max_page_mb,
            **options,
        )

    def predictions(
        self,
        text: Input,
        top_k: int | None = None,
        *,
        positions: int | Sequence[int] | None = None,
        pair: str | None = None,
        segments: TokenIds | None = None,
        target: Input | None = None,
        edits: Edits | None = None,
    ) -> "Predictions":
        """The likeliest tokens or labels, with their probabilities both before and after any `edits`.

        By default they are read at the last token, or at each mask. `top_k` is by default 5, or 1 if there
        are more than four positions.
        """
        from cutaway.analysis.predictions import predictions

        span = self._runner.span_to_inspect(text, pair, segments, edits, target)
        return predictions(self._runner, span, top_k, positions, edits)

    def lens(
        self,
        text: Input,
        top_k: int = 5,
        *,
        paths: str | Sequence[str] | None = None,
        positions: int | Sequence[int] | None = None,
        token: str | int | None = None,
        pair: str | None = None,
        segments: TokenIds | None = None,
        target: Input | None = None,
        edits: Edits | None = None,
    ) -> "Lens":
        """The `top_k` tokens that each layer's output gives through the final norm and the head.

        It also follows one token through the layers: `token`, or the model's own prediction.
        """
        from cutaway.analysis.lens import lens

        span = self._runner.span_to_inspect(text, pair, segments, edits, target)
        return lens(self._runner, span, top_k, paths, positions, token)

    def contributions(
        self,
        text: Input,
        token: str | int | None = None,
        against: str | int | None = None,
        *,
        position: int | None = None,
        center: bool = True,
        pair: str | None = None,
        segments: TokenIds | None = None,
        target: Input | None = None,
        edits: Edits | None = None,
    ) -> "Contributions":
        """What each sublayer and head adds directly to the logit of `token`, by default the likeliest.

        From that logit it subtracts that of `against`, or else the mean of them all, unless `center` is off.
        """
        from cutaway.analysis.contributions import contributions

        span = self._runner.span_to_inspect(text, pair, segments, edits, target)
        return contributions(self._runner, span, token, against, position, center)

    def routing(
        self,
        text: Input,
        *,
        pair: str | None = None,
        segments: TokenIds | None = None,
        target: Input | None = None,
        edits: Edits | None = None,
    ) -> "Routing":
        """The experts that each mixture chose for each token, and their weights."""
        from cutaway.analysis.routing import routing

        return routing(self._runner, self._runner.span_to_inspect(text, pair, segments, edits, target))

    def patch(
        self,
        text: Input,
        source: Input,
        token: str | int | None = None,
        against: str | int | None = None,
        *,
        over: "Over" = "positions",
        paths: str | Sequence[str] | None = None,
        position: int | None = None,
        pair: str | None = None,
        segments: TokenIds | None = None,
        target: Input | None = None,
        progress: Callable[[int, float | None], None] | None = None,
    ) -> "Patching":
        """Run `text` many times, each with one place's value taken from `source`, which has as many tokens.

        `over` is "positions", "heads" or "layers". The score is the logit of `token` minus that of
        `against`; by default they are the two prompts' own predictions.
        """
        from cutaway.analysis.patching import patch

        span, donor = (
            self._runner.span_to_inspect(one, pair, segments, target=target) for one in (text, source)
        )
        return patch(self._runner, span, donor, over, paths, token, against, position, progress)

    @overload
    def generate(self, prompt: Input = "", **options: Unpack[Options]) -> Completion: ...  # type: ignore[overload-overlap]
    @overload
    def generate(self, prompt: Sequence[Input], **options: Unpack[Options]) -> list[Completion]: ...
    def generate(self, prompt: Any = "", **options: Unpack[Options]) -> Completion | list[Completion]:
        """Continue a prompt, given as text or ids. A list of prompts runs as one batch, and gives a list.

        An encoder-decoder takes the prompt as its source, and writes a target, such as a translation. By
        default it decodes as its checkpoint's generation config says, and otherwise greedily.
        """
        prompt = prompt.tolist() if hasattr(prompt, "tolist") else prompt
        many = isinstance(prompt, list | tuple) and not any(
            isinstance(item, int | np.integer) for item in prompt
        )
        generations = [Generation(self._runner, one, options) for one in (prompt if many else [prompt])]
        completions = list(complete(self._runner, generations))
        return completions if many else completions[0]

    def stream(self, prompt: Input = "", **options: Unpack[Options]) -> Iterator[str]:
        """As `generate`, but yields the new text in pieces, as soon as each is ready."""
        return stream(self._runner, Generation(self._runner, prompt, options))

    def scheduler(
        self, *, cache_bytes: int = 1 << 30, step_tokens: int = STEP_TOKENS, keep: int = 1
    ) -> Scheduler:
        """A continuous batch, which generations join and leave while it runs, as in a server.

        Args:
            cache_bytes: The size of the KV cache that its generations share.
            step_tokens: The most tokens in one step. With fewer, long prompts hold up the others less.
            keep: How many ended generations keep their caches, while there is room, for later prompts that
                begin alike.
        """
        check_count("`cache_bytes`", cache_bytes, 0)
        check_count("`step_tokens`", step_tokens)
        check_count("`keep`", keep, 0)
        return Scheduler(self._runner, int(cache_bytes), int(step_tokens), int(keep))

    @overload
    def fill(self, text: str, pair: str | None = None, **how: Unpack[_FillOptions]) -> "Filled": ...  # type: ignore[overload-overlap]
    @overload
    def fill(self, text: Texts, pair: Texts | None = None, **how: Unpack[_FillOptions]) -> list["Filled"]: ...
    def fill(
        self,
        text: Texts,
        pair: Texts | None = None,
        *,
        top_k: int | None = None,
        candidates: Sequence[str] | None = None,
    ) -> "Filled | list[Filled]":
        """The likeliest ways to fill the masks in a text, each of which is written [MASK] or <mask>.

        A mask is filled with any one token, or else with one of `candidates`, which may be words of several
        tokens. `top_k` is how many ways to return: by default 5, or as many as there are candidates.
        """
        from cutaway.tasks.fill import fill

        results = fill(self._runner, *_paired(text, pair), top_k, candidates)
        return results[0] if _is_single(text, pair) else results

    def chat(
        self,
        messages: Sequence[Mapping[str, str]] = (),
        *,
        system: str | None = None,
        **options: Unpack[Options],
    ) -> "Chat":
        """Begin a conversation, or take one up from its `messages`. The options are those of `generate`."""
        from cutaway.tasks.generation.chat import Chat  # Jinja is slow to import

        if isinstance(messages, str):
            raise CutawayError(
                "chat begins a conversation. To say something in it, call model.chat().send(text)."
            )
        opening = [] if system is None else [{"role": "system", "content": system}]
        return Chat(self._runner, [*opening, *messages], options)

    @overload
    def score(  # type: ignore[overload-overlap]
        self, text: str, pair: str | None = None, *, context: str = "", **how: Unpack[_ScoreOptions]
    ) -> "Score": ...
    @overload
    def score(
        self, text: Texts, pair: Texts | None = None, *, context: Texts = "", **how: Unpack[_ScoreOptions]
    ) -> list["Score"]: ...
    def score(
        self,
        text: Texts,
        pair: Texts | None = None,
        *,
        context: Texts = "",
        bos: bool = True,
        within_word: bool = False,
    ) -> "Score | list[Score]":
        """How likely each text is, in all and by token and word. A `context` is read first, but not scored.

        A causal model starts from its start token, unless `bos` is off. A masked one gives the
        pseudo-log-likelihood; `within_word` also hides the later pieces of each word. For an encoder-decoder,
        `context` is the source, and the score includes the end token. A list gives each text its own.
        """
        from cutaway.tasks.score import score

        texts, pairs = _paired(text, pair)
        contexts = [context] * len(texts) if isinstance(context, str) else _as_list(context)
        if is_single := _is_single(text, pair):
            texts, pairs = texts * len(contexts), pairs * len(contexts)
        scores = score(self._runner, texts, pairs, contexts, bos, within_word)
        return scores[0] if is_single and isinstance(context, str) else scores

    def perplexity(
        self,
        text: str | os.PathLike[str] | TokenIds,
        *,
        window: int | None = None,
        stride: int | None = None,
        bos: bool = True,
        encoding: str | None = None,
        progress: Callable[[int, float | None], None] | None = None,
    ) -> "Perplexity":
        """The perplexity of a text, of token ids, or of the file at a Path. Each may be of any size.

        The model reads `window` tokens at a time, by default its whole context, and moves on by `stride`,
        by default half a window. `progress` is called with the number of tokens scored so far and the share
        of the input that has been read.
        """
        from cutaway.tasks.perplexity import perplexity, tokens_of

        report = progress or (lambda scored, share: None)
        with tokens_of(self._runner, text, encoding) as (tokens, share):
            return perplexity(
                self._runner, tokens, window, stride, bos, lambda done: report(done, share(done))
            )

    def embed(
        self,
        text: Texts,
        pair: Texts | None = None,
        *,
        pooling: str | None = None,
        normalize: bool | None = None,
        too_long: TooLong = TOO_LONG.default,
    ) -> "Embeddings":
        """A vector for each text, as an array of texts × width. One text gives one vector.

        A sentence-transformers folder says how to pool and whether to normalise; `pooling` and `normalize`
        override it. A text that is longer than the model takes is read in chunks, whose vectors are
        averaged. `too_long="truncate"` cuts it instead, as sentence-transformers does, and
        `too_long="error"` refuses it. An encoder-decoder pools its encoder's output.
        """
        from cutaway.tasks.embed import described, embed, embedder_for

        embedder = embedder_for(self._runner, pooling, normalize)
        vectors = embed(self._runner, *_paired(text, pair), embedder, too_long)
        return (
            described(vectors[0], vectors.token_counts, vectors.truncated)
            if _is_single(text, pair)
            else vectors
        )

    def embed_ids(
        self, sequences: Iterable[TokenIds], *, pooling: str | None = None, normalize: bool | None = None
    ) -> "Embeddings":
        """As `embed`, for lists of token ids. They are used as they are: nothing is added or cut."""
        from cutaway.tasks.embed import embed_ids, embedder_for

        rows = [whole_numbers(ids, "each sequence of token ids") for ids in sequences]
        return embed_ids(self._runner, rows, embedder_for(self._runner, pooling, normalize))

    @property
    def embed_limit(self) -> int:
        """The most tokens that `embed` reads at a time. It may be less than the model's context."""
        return self._runner.embedder.limit

    @overload
    def classify(self, text: str, pair: str | None = None, **how: Unpack[_ClassifyOptions]) -> "Labelled": ...  # type: ignore[overload-overlap]
    @overload
    def classify(
        self, text: Texts, pair: Texts | None = None, **how: Unpack[_ClassifyOptions]
    ) -> list["Labelled"]: ...
    def classify(
        self,
        text: Texts,
        pair: Texts | None = None,
        *,
        labels: Iterable[str] | None = None,
        template: str | None = None,
        problem: str | None = None,
        too_long: TooLong = TOO_LONG.default,
    ) -> "Labelled | list[Labelled]":
        """A Classified for each text, or from a token classifier a Tagged. A list in gives a list out.

        Either side of a pair may be one text that goes with each of the other's, as a reranker's query does.
        `problem` is "single-label", "multi-label" or "regression", in place of what the config says.

        With `labels`, an entailment model chooses among labels of your own (zero-shot). It reads each in
        place of the {} in `template`, by default "This example is {}." Their scores add up to 1, unless
        `problem` is "multi-label" or there is only one.

        A text that is longer than the model takes is read in chunks. A reranker gives the score of its best
        chunk, a multi-label model each label's highest score, and other classifiers the mean of the logits.
        `too_long="truncate"` cuts such a text instead, and `too_long="error"` refuses it.
        """
        from cutaway.tasks.classify import classify
        from cutaway.tasks.zero_shot import zero_shot

        results: list[Labelled]
        if labels is None and template is None:
            results = [*classify(self._runner, *_paired(text, pair), problem, too_long)]
        else:
            results = [*zero_shot(self._runner, *_paired(text, pair), labels, template, problem, too_long)]
        return results[0] if _is_single(text, pair) else results

    @overload
    def answer(self, question: str, context: str, **how: Unpack[_AnswerOptions]) -> "Answered": ...  # type: ignore[overload-overlap]
    @overload
    def answer(self, question: Texts, context: Texts, **how: Unpack[_AnswerOptions]) -> list["Answered"]: ...
    def answer(
        self,
        question: Texts,
        context: Texts,
        *,
        top_k: int = 1,
        max_tokens: int = 30,
        allow_no_answer: bool = False,
    ) -> "Answered | list[Answered]":
        """The span of a context that best answers a question. A long context is read in overlapping windows.

        A list in gives a list out, and one question may go with many contexts, or the reverse.

        Args:
            top_k: How many answers to find. Those after the best are its `alternatives`.
            max_tokens: The most tokens in an answer.
            allow_no_answer: Lets a model that was trained to do so, as on SQuAD 2.0, give an empty answer.
        """
        from cutaway.tasks.answer import answer

        pairs = _paired(question, context, ("questions", "contexts"))
        results = answer(self._runner, *pairs, top_k, max_tokens, allow_no_answer)
        return results[0] if _is_single(question, context) else results


def _is_single(texts: Texts, pair: Texts | None) -> bool:
    return isinstance(texts, str) and isinstance(pair, str | None)


def _paired(
    texts: Texts, pair: Texts | None, names: tuple[str, str] = ("texts", "pairs")
) -> tuple[list[str], list[str | None]]:
    firsts, seconds = _as_list(texts), [None] if pair is None else _as_list(pair)
    for index, text in enumerate(firsts):
        if not isinstance(text, str):
            raise CutawayError(
                f"Expected text, but item {index:,} is {text!r:.40}. Leave out any missing values, as "
                "dropna() does in pandas."
            )
    if pair is None or isinstance(pair, str):
        seconds *= len(firsts)
    elif isinstance(texts, str):
        firsts *= len(seconds)
    if len(firsts) != len(seconds):
        facts = f"There are {len(firsts):,} {names[0]} but {len(seconds):,} {names[1]}."
        raise CutawayError(f"{facts} Give one for each.")
    return firsts, seconds


def _as_list(texts: object) -> list[Any]:
    if getattr(texts, "ndim", 1) > 1 or isinstance(texts, Mapping):
        raise CutawayError(
            f"Expected texts, but got a whole {type(texts).__name__}. Pass one of its columns."
        )
    if isinstance(texts, bytes) or not isinstance(texts, Iterable):
        raise CutawayError(f"Expected a text or a list of texts, but got {type(texts).__name__}.")
    return [texts] if isinstance(texts, str) else list(texts)
