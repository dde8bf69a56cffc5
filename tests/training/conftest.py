"""Settings for all tests of training."""

import logging

import pytest


@pytest.fixture(scope="module", autouse=True)
def _no_checkpoint_log():
    """PyTorch logs two debug lines for each tensor of each checkpoint, which pytest would format and show."""
    logging.disable(logging.DEBUG)
    yield
    logging.disable(logging.NOTSET)
