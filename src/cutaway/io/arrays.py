"""Writes named arrays as an .npz file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cutaway.io.saving import open_output


def save_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    with open_output(path) as file:
        np.savez(file, **arrays)
