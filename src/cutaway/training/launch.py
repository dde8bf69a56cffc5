"""Puts a run together on every rank: the folder, the model, the data and the loop."""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch

from cutaway.backends.threads import available_threads
from cutaway.checkpoints.tokenizers.tokenizer import read_tokenizer
from cutaway.errors import CutawayError
from cutaway.io.units import spell_bytes, spell_count
from cutaway.training.data.preparation import Request, splits
from cutaway.training.distributed.process_group import ProcessGroup, join_process_group
from cutaway.training.loop import Loop
from cutaway.training.memory import check_request, check_run
from cutaway.training.model.initialization import InitialWeights, open_base, with_tokenizer
from cutaway.training.reports.model_card import write_card
from cutaway.training.reports.progress import Report
from cutaway.training.reports.summary import folded_names, summary
from cutaway.training.run import folder as files
from cutaway.training.run.checkpoints import prune
from cutaway.training.run.metrics import logged
from cutaway.training.run.record import Record
from cutaway.training.run.result import METRICS, RECORD, Run
from cutaway.training.settings import Hardware, picked
from cutaway.training.signals import held_signals
from cutaway.training.trainer import Trainer


def launch(request: Request, folder: Path, resume: bool, overwrite: bool, quiet: bool) -> None:
    hardware = picked(Hardware, request.given)
    with ExitStack() as stack:
        ranks = stack.enter_context(join_process_group(hardware.device))
        stack.enter_context(_own_torch_settings(hardware.threads or available_threads(), ranks))
        report = stack.enter_context(Report(quiet, ranks.is_main))
        if not ranks.on_rank_zero(
            lambda: resume and (folder / RECORD).exists()
        ):  # whose settings then decide
            check_request(request, hardware, ranks)
        ranks.on_rank_zero(lambda: stack.enter_context(files.claimed(folder)))
        record = ranks.on_rank_zero(lambda: files.open_run(folder, request, resume, overwrite))
        if ranks.on_rank_zero(lambda: Run(folder).finished):
            report.say(f"The run in {folder} has already taken all of its {record.plan.steps:,} steps.")
        else:
            with _enough_memory(record):
                _train(request, folder, record, hardware, ranks, report)
        ranks.on_rank_zero(lambda: _finish(folder, record))


def _train(
    request: Request, folder: Path, record: Record, hardware: Hardware, ranks: ProcessGroup, report: Report
) -> None:
    if (tokenizer := read_tokenizer(folder)) is None:
        raise CutawayError(f"There is no tokenizer in {folder}, which every rank must be able to read.")
    base = open_base(request.source, record.plan.from_scratch)
    model, start = (
        with_tokenizer(base, record.model, tokenizer),
        InitialWeights.of(base, record.model, tokenizer, record.plan.seed),
    )
    check_run(record, start.frozen, hardware, ranks)
    ranks.on_rank_zero(lambda: files.restore_corpus(folder, request, record, model))
    trainer = Trainer(record.model, start.weight, start.frozen, record.plan, hardware, ranks)
    report.begin(
        summary(record) | _weights(record, start) | {"Hardware": _hardware(trainer)}, record.plan.steps
    )
    with held_signals() as signals:
        Loop(
            folder, record, model, trainer, *splits(record, tokenizer, folder / files.CORPUS), report, signals
        ).run()


def _finish(folder: Path, record: Record) -> None:
    if (folder / files.CORPUS).exists():
        write_card(folder, record, deque(logged(folder / METRICS), 1)[0])
        prune(folder, keep=1)
        files.remove_corpus(folder)


def _weights(record: Record, start: InitialWeights) -> dict[str, str]:
    def size(names: list[str]) -> str:
        return spell_count(sum(record.model.parameters[name].size for name in names))

    facts = {}
    if start.new and not record.plan.from_scratch:
        facts["New"] = f"{folded_names(start.new)} ({size(start.new)} parameters)"
    if start.carried:
        facts["Refitted"] = f"{folded_names(start.carried)}, from the stored rows"
    if start.frozen:
        facts["Frozen"] = f"the other {size(start.frozen)}"
    return facts


def _hardware(trainer: Trainer) -> str:
    ranks, threads = trainer.ranks, torch.get_num_threads()
    device = (
        f"cpu with {threads} thread{'s' * (threads > 1)}" if ranks.device.type == "cpu" else ranks.device.type
    )
    each = f"{ranks.size} ranks under {trainer.hardware.parallel.upper()}, each " if ranks.size > 1 else ""
    return f"{each}{device}, in {'float32' if trainer.precision == 'exact' else trainer.precision}"


@contextmanager
def _enough_memory(record: Record) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # The CPU's allocator has no exception of its own.
        if not isinstance(error, MemoryError | torch.OutOfMemoryError) and "allocate memory" not in str(
            error
        ):
            raise
        raise CutawayError(
            f"There is not enough memory to train {record.model.name}, whose weights, gradients and "
            f"optimiser take up to {spell_bytes(16 * record.model.parameter_count)}. "
            "Try --micro-batch 1, --recompute, fewer --tokens, lora_rank=8, or --parallel fsdp."
        ) from None


@contextmanager
def _own_torch_settings(threads: int, ranks: ProcessGroup) -> Iterator[None]:
    """The caller gets its own threads, random state and gradient mode back."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with (
            torch.random.fork_rng([ranks.device] if ranks.device.type == "cuda" else []),
            torch.enable_grad(),
        ):
            yield
    finally:
        torch.set_num_threads(before)
