"""The first promise of docs/compatibility.md: what the user docs show keeps working.

interface.txt records each public name, with its default, that the user docs show. A name that they do not
show is free to change. Take a name out of the record only with an upgrade step in CHANGELOG.md.
"""

import re
from contextlib import chdir
from pathlib import Path

import pytest
from release.surface import make_models, surface

ROOT = Path(__file__).parents[2]
RECORD = Path(__file__).with_name("interface.txt")
FOR_CONTRIBUTORS = {"architecture.md", "extending.md", "compatibility.md"}


def recorded():
    """A line is an owner, a colon and a space, then some of its names."""
    found = {}
    for line in RECORD.read_text(encoding="utf-8").splitlines():
        owner, _, names = line.partition(": ")
        found.setdefault(owner, set()).update(names.split(" | "))
    return found


def words_in_code():
    """Every word that the user docs set as code: in a block, in backticks or in a command."""
    pages = [
        ROOT / "README.md",
        *(page for page in ROOT.glob("docs/*.md") if page.name not in FOR_CONTRIBUTORS),
    ]
    text = "\n".join(page.read_text(encoding="utf-8") for page in pages)
    code = re.findall(r"```.*?```|`[^`\n]+`|^ {4}[^\n]*|^### [^\n]*", text, re.DOTALL | re.MULTILINE)
    return set(re.findall(r"[\w-]+", " ".join(code)))


def shown(every):
    """Those of the product's names that the user docs show."""
    words = words_in_code()

    def is_shown(owner, name):
        # The docs send readers to --help, /openapi.json and `paths` for these, and promise notebook output.
        if re.search(r"flags$|^/|^routes|^paths", owner) or name.startswith("_repr_"):
            return True
        return re.findall(r"[\w-]+", name.partition("=")[0])[-1] in words  # top_k, for 1:top_k=5

    return {owner: {name for name in names if is_shown(owner, name)} for owner, names in every.items()}


def lacking(every, known):
    extra = {owner: names - known.get(owner, set()) for owner, names in every.items()}
    return "".join(f"{owner}: {' | '.join(sorted(names))}\n" for owner, names in extra.items() if names)


@pytest.fixture(scope="module")
def current(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("interface")):
        make_models()
        return surface()


def test_nothing_that_the_docs_have_shown_has_gone_or_changed(current):
    gone = lacking(recorded(), current)
    assert not gone, f"Put these back, or give the upgrade step in CHANGELOG.md and drop them here:\n{gone}"


def test_the_record_is_what_the_docs_show(current):
    new, hidden = lacking(shown(current), recorded()), lacking(recorded(), shown(recorded()))
    assert not new, f"The docs now promise these. Add them to {RECORD.name}:\n{new}"
    assert not hidden, f"The docs have stopped showing these, though programs may rely on them:\n{hidden}"


def test_the_api_reference_has_every_type_of_result(current):
    headings = re.findall(
        r"^### (?:cutaway\.)?(\w+)$", (ROOT / "docs/api.md").read_text("utf-8"), re.MULTILINE
    )
    types = {owner for owner in current if re.fullmatch(r"[A-Z]\w+", owner)} - {"Recipe"}
    assert len(types) > 20
    assert types <= set(headings)
