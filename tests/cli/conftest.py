import pytest
from in_process import ORDER, tiny_model


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """For each command, a model that it can run."""
    folder = tmp_path_factory.mktemp("tiny")
    decoder = tiny_model(folder / "decoder", "tiny-gpt")
    encoder = tiny_model(folder / "encoder", "tiny-bert")
    classifier = tiny_model(
        folder / "classifier", "tiny-bert", f",head=classify,classifier.labels=a{ORDER}|b{ORDER}"
    )
    return {"generate": decoder, "score": decoder, "fill": encoder, "embed": encoder, "classify": classifier}
