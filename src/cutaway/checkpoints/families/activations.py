"""transformers' names for Cutaway's activations."""

from cutaway.errors import check_choice

# Where several name one function, the first is saved.
_ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_python": "gelu",
    "gelu_new": "gelu-tanh",
    "gelu_pytorch_tanh": "gelu-tanh",
    "gelu_fast": "gelu-tanh",
    "quick_gelu": "quick-gelu",
    "relu": "relu",
    "relu2": "squared-relu",
    "silu": "silu",
    "swish": "silu",
}


def read_activation(key: str, name: object) -> str:
    check_choice(key, name, _ACTIVATIONS)
    return _ACTIVATIONS[str(name)]


def write_activation(activation: str) -> str:
    """One that transformers has no name for cannot be read back, so no family will express it."""
    return next((key for key, name in _ACTIVATIONS.items() if name == activation), "")
