"""`load`, `create`, and the Model that they return, which has a method for each task."""

from cutaway.model.loading import create, load
from cutaway.model.model import Model

__all__ = ["Model", "create", "load"]
