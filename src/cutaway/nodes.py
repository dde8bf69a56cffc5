"""The nodes from which a model can be composed by hand: containers, which wire, and leaves, which compute."""

from cutaway.architecture.containers import *
from cutaway.architecture.leaves.attention import *
from cutaway.architecture.leaves.elementwise import *
from cutaway.architecture.leaves.embeddings import *
from cutaway.architecture.leaves.experts import *
from cutaway.architecture.leaves.heads import *
from cutaway.architecture.leaves.norms import *
from cutaway.architecture.leaves.projections import *
from cutaway.architecture.leaves.recurrence import *
from cutaway.architecture.leaves.rotary import *
from cutaway.architecture.node import Node as Node

# Set in this way so that type checkers, which cannot evaluate it, go by the imports above.
globals()["__all__"] = [name for name in dir() if not name.startswith("_")]
