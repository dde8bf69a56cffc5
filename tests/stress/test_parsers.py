"""Whatever a parser is given, it gives a result that works, or a CutawayError."""

import codecs
import copy
import json
import shutil
from contextlib import contextmanager

import pytest
from corpora import PROSE, train
from fuzzing import accepts_at_least, refused_or_done
from hypothesis import example, given, settings
from hypothesis import strategies as st
from oracle import tiny_config
from trees import every_kind

import cutaway
from cutaway import CutawayError
from cutaway.architecture import serialization
from cutaway.architecture.recipe import Recipe
from cutaway.checkpoints.config import write_config
from cutaway.checkpoints.families import FAMILIES
from cutaway.io.reader import read_rows
from cutaway.training.data.conversations import conversations
from cutaway.training.data.tables import labelled_rows
from cutaway.training.settings import Reading, picked

SMALL = "tiny-gpt:layers=1,width=8,heads=2,vocab=300,context=16"
FIELDS = list(Recipe().settings())
WORDS = ["rope", "llama3", "linear", "rms", "post", "masked", "classify", "tokens", "none", "a|b", "", "\0"]
NUMBERS = [0, 1, 2, 3, 8, -1, 2**24, 2**26, 2**31, 2**63, 10**400, 0.5, 1e-38, 1e38, 5e-324, 1e308]

fewer = settings(max_examples=settings().max_examples // 2)  # for those whose examples are slow
numbers = st.sampled_from([*NUMBERS, float("nan"), float("inf")])
plain = numbers | st.booleans() | st.sampled_from(WORDS) | st.text(max_size=3) | st.just("\ud800")
values = (
    plain | st.none() | st.lists(plain, max_size=2) | st.dictionaries(st.text(max_size=2), plain, max_size=2)
)


def plausible(field):
    """A change of the field's own type, so that a fair share of the examples gets past the first check."""
    usual = cutaway.describe(SMALL).recipe.settings()[field]
    choices = {bool: [True, False], int: [1, 2, 4], float: [0.1, 0.5]}.get(type(usual), [usual])
    return st.sampled_from([{field: choice} for choice in choices])


plausible_changes = st.sampled_from(FIELDS).flatmap(plausible)


def use(name):
    with refused_or_done():
        model = cutaway.describe(name)
        assert serialization.from_json(json.loads(json.dumps(serialization.to_json(model))), "copy") == model
        assert "Parameters" in str(cutaway.cost(model))
        assert str(cutaway.draw(model))
        if model.parameter_count < 100_000:
            cutaway.create(model, threads=1).hidden([0])


def mutated(data, document):
    """A copy of some JSON, with one or two values replaced, dropped, or moved from elsewhere in it."""
    holder = [copy.deepcopy(document)]
    for _ in range(data.draw(st.integers(1, 2))):
        places, nests = [], [holder]
        for nest in nests:
            for key in nest if isinstance(nest, dict) else range(len(nest)):
                places.append((nest, key))
                nests += [nest[key]] if isinstance(nest[key], dict | list) else []
        random = data.draw(st.randoms(use_true_random=True))
        (nest, key), (other, its_key) = random.choice(places), random.choice(places)
        if (lot := random.random()) < 0.15 and nest is not holder:
            del nest[key]
        elif lot < 0.5:  # the value of the same key in another place, which often still makes sense
            nest[key] = copy.deepcopy(random.choice([one for one, name in places if name == key])[key])
        else:
            nest[key] = copy.deepcopy(other[its_key] if lot < 0.6 else data.draw(values))
    return holder[0]


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@accepts_at_least(0.03)
@given(
    st.sampled_from(["", "tiny-gpt", "tiny-gpt:layers=2"]),
    st.lists(
        st.sampled_from([*":=,@/.~\0\ud800 é", "tiny-gpt", "layers", "2", ".toml", "a" * 300]), max_size=6
    )
    | st.lists(st.sampled_from([" ", ",heads=1", ",width=16", ",norm=rms"]), max_size=3, unique=True),
)
@example("", ["~", "\0"])
@example("", ["a" * 300])
def test_any_name(start, parts):
    use("".join([start, *parts]))


@accepts_at_least(0.15)
@fewer
@given(
    st.dictionaries(st.sampled_from(FIELDS), numbers | st.sampled_from([*WORDS, "true", "false"]), max_size=3)
    | plausible_changes
)
@example({"positions": "rope", "rope.base": 5e-324})
@example({"width": 10**400, "head_size": 2})
def test_any_changes(changes):
    use(f"{SMALL}:{','.join(f'{key}={value}' for key, value in changes.items())}")


@accepts_at_least(0.08)
@fewer
@given(
    st.dictionaries(st.sampled_from([*FIELDS, "base", "rope", "rope.base.x"]), values, max_size=3)
    | plausible_changes,
    st.just("") | st.text(max_size=2),
)
@example({}, "layers = 0x" + "f" * 5000)
@example({}, "layers = " + "9" * 5000)
def test_any_toml_file(tmp_path, fields, tail):
    lines = [f"{key} = {json.dumps(value)}" for key, value in ({"base": SMALL} | fields).items()]
    (tmp_path / "a.toml").write_text("\n".join([*lines, tail]))
    use(tmp_path / "a.toml")


def configs():
    for family in FAMILIES.values():
        config = json.loads(tiny_config(family.model_type).to_json_string())
        head = family.heads.get("classify") or family.heads["next-token"]
        labelled = {"architectures": [head.class_name], "id2label": {"0": "a"}}
        yield dict.fromkeys(family.also_reads) | family.fixed | config | labelled
        yield write_config(cutaway.describe(config), family)  # in the older layout
    yield write_config(cutaway.describe(f"{SMALL}:norm_placement=post"))


@accepts_at_least(0.2)
@fewer
@given(st.data(), st.sampled_from(list(configs())))
def test_any_config(tmp_path, data, config):
    (tmp_path / "config.json").write_text(json.dumps(mutated(data, config)))
    use(tmp_path)


@accepts_at_least(0.02)
@fewer
@given(st.data())
def test_any_stored_tree(tmp_path, data):
    (tmp_path / "config.json").write_text(json.dumps(mutated(data, write_config(every_kind()))))
    use(tmp_path)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run's folder, with every file that a model may have, and its weights in a shard."""
    folder = tmp_path_factory.mktemp("run")
    train(SMALL, PROSE, folder, steps=2, tokenizer="char")
    shutil.rmtree(folder / "checkpoints")
    (folder / "model.safetensors").rename(folder / "model-1.safetensors")
    template = "{% for message in messages %}{{ message.content }}{% endfor %}"
    more = {
        "model.safetensors.index.json": {"weight_map": {"a": "model-1.safetensors"}},
        "generation_config.json": {"eos_token_id": [0]},
        "tokenizer_config.json": {
            "eos_token": {"content": "a"},
            "chat_template": template,
            "model_max_length": 9,
        },
        "modules.json": [{"type": "Transformer"}, {"type": "Pooling", "path": "1_Pooling"}],
        "1_Pooling/config.json": {"pooling_mode": ["mean"], "include_prompt": True},
        "sentence_bert_config.json": {"max_seq_length": None, "do_lower_case": False},
        "config_sentence_transformers.json": {
            "prompts": {"q": "a"},
            "default_prompt_name": "q",
            "truncate_dim": 4,
        },
    }
    (folder / "1_Pooling").mkdir()
    for name, content in more.items():
        (folder / name).write_text(json.dumps(content))
    return folder


@contextmanager
def holding(path, content):
    before = path.read_bytes()
    path.write_bytes(content)
    try:
        yield
    finally:
        path.write_bytes(before)


def tasks(folder):
    model = cutaway.load(folder, threads=1)
    yield lambda: model.generate("a b", max_tokens=2)
    yield lambda: model.chat(max_tokens=2).send("a b")
    yield lambda: model.embed("a b")
    yield lambda: model.score("a b")


def try_tasks(folder):
    with refused_or_done():
        for number, task in enumerate(tasks(folder)):
            with refused_or_done(f"task {number}"):
                task()


def test_what_is_damaged_below_works_when_it_is_whole(run, tmp_path):
    assert all(task() is not None for task in tasks(run))
    assert "held-out loss" in str(cutaway.compare(run))
    for config in configs():
        (tmp_path / "config.json").write_text(json.dumps(config))
        assert cutaway.describe(tmp_path).context <= 48


@accepts_at_least(0.2)
@fewer
@given(st.data())
def test_any_settings_beside_the_weights(run, data):
    path = data.draw(st.sampled_from(sorted(set(run.rglob("*.json")) - {run / "run.json"})))
    with holding(path, json.dumps(mutated(data, json.loads(path.read_text()))).encode()):
        try_tasks(run)


@accepts_at_least(0.25)
@fewer
@given(st.data(), st.sampled_from(["run.json", "metrics.jsonl"]))
def test_any_record_of_a_run(run, data, name):
    whole = (run / name).read_text()
    documents = [whole] if name == "run.json" else whole.splitlines()
    documents[-1] = json.dumps(mutated(data, json.loads(documents[-1])))
    with holding(run / name, "\n".join([*documents, ""]).encode()), refused_or_done():
        comparison = cutaway.compare(run, run)
        assert str(comparison) and comparison.json()


@accepts_at_least(0.04)
@fewer
@given(st.data(), st.booleans())
def test_any_safetensors_file(run, data, in_header):
    whole = bytearray((path := run / "model-1.safetensors").read_bytes())
    end = 8 + int.from_bytes(whole[:8], "little")
    if in_header:
        header = json.dumps(mutated(data, json.loads(whole[8:end]))).encode()
        whole[:end] = len(header).to_bytes(8, "little") + header
    else:
        start, new = data.draw(st.integers(0, len(whole))), data.draw(st.binary(max_size=40))
        whole[start : start + data.draw(st.sampled_from([len(new), len(new), 0, len(whole)]))] = new
    with holding(path, whole):
        try_tasks(run)


PIECES = [
    *(
        piece.encode()
        for piece in [*',;|\t"\n\r []{}:\\#é1', "text", "label", "sep=", "```", "null", "\n", "\n"]
    ),
    *(
        b'"text":',
        b'{"text": "a", "label": 1}',
        b"text,label\n",
        b'{"messages": [',
        b'{"role": "user"',
        b"\\ud800",
    ),
    *(b"\0", b"\xe9", b"\x81", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF32_BE, b"9" * 5000),
]
# For each suffix, a file that every reader takes.
SOUND = {
    ".csv": b"prompt,label,completion\na,1,b\n",
    ".tsv": b"prompt\tlabel\tcompletion\na\t1\tb\n",
    ".jsonl": b'{"text": "a", "label": 1, "messages": [{"role": "user", "content": "b"}]}\n',
    ".txt": b'{"text": "a", "label": 1, "messages": [{"role": "user", "content": "b"}]}\n',
}


@accepts_at_least(0.05)
@given(
    st.sampled_from([".csv", ".tsv", ".jsonl", ".txt"]),
    st.booleans(),
    (st.lists(st.sampled_from(PIECES), max_size=14) | st.lists(st.sampled_from(PIECES), max_size=1)),
    st.sampled_from([None, None, "text", "1", "2", "", "²"]),
    st.sampled_from(
        [None] * 6 + ["utf-16", "utf-7", "idna", "punycode", "unicode_escape", "hex", "undefined", "\0"]
    ),
)
def test_any_input_file(tmp_path, suffix, starts_well, pieces, column, encoding):
    content = b"".join([SOUND[suffix] * starts_well, *pieces])
    (path := tmp_path / f"a{suffix}").write_bytes(content)
    readers = {
        "texts": read_rows(path, column, None, encoding),
        "pairs": read_rows(path, column, "label", encoding),
        "labels": labelled_rows(path, picked(Reading, {"column": column, "encoding": encoding})),
        "conversations": conversations(path, picked(Reading, {"column": column, "encoding": encoding})),
    }
    for kind, rows in readers.items():
        with refused_or_done(kind):
            count = len(list(rows))
            assert count <= len(content)
            if not count:
                raise CutawayError("Reading nothing does not count as accepting the file.")


def test_a_checkpoint_whose_state_is_incomplete_is_named(tmp_path):
    train(SMALL, PROSE, tmp_path, steps=2, tokenizer="char")
    (tmp_path / "metrics.jsonl").write_text("")
    (tmp_path / "checkpoints/step-2/state.json").write_text('{"format_version": 1, "updates": 2}')
    with pytest.raises(CutawayError, match="step-2 is damaged"):
        train(SMALL, PROSE, tmp_path, resume=True)
