"""The boxes that compute. Each kind is declared once, with its shape, parameters, cost and description.

A file's `__all__` lists the kinds that users may compose by hand, and `cutaway.nodes` exports them. The
other names here are base classes, and the boxes that only a container can wire up.
"""

from cutaway.architecture.leaves.attention import *
from cutaway.architecture.leaves.attention import Mix as Mix
from cutaway.architecture.leaves.attention import Scores as Scores
from cutaway.architecture.leaves.attention import Stage as Stage
from cutaway.architecture.leaves.base import Description as Description
from cutaway.architecture.leaves.base import Leaf as Leaf
from cutaway.architecture.leaves.base import Parameter as Parameter
from cutaway.architecture.leaves.elementwise import *
from cutaway.architecture.leaves.elementwise import Add as Add
from cutaway.architecture.leaves.elementwise import Join as Join
from cutaway.architecture.leaves.elementwise import Multiply as Multiply
from cutaway.architecture.leaves.embeddings import *
from cutaway.architecture.leaves.experts import *
from cutaway.architecture.leaves.experts import Combine as Combine
from cutaway.architecture.leaves.experts import Dispatch as Dispatch
from cutaway.architecture.leaves.heads import *
from cutaway.architecture.leaves.heads import AppendKey as AppendKey
from cutaway.architecture.leaves.norms import *
from cutaway.architecture.leaves.norms import Norm as Norm
from cutaway.architecture.leaves.projections import *
from cutaway.architecture.leaves.recurrence import *
from cutaway.architecture.leaves.recurrence import DeltaRule as DeltaRule
from cutaway.architecture.leaves.rotary import *
