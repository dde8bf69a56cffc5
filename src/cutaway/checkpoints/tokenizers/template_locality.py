"""Tells from a chat template's source whether it writes each message without regard to distant ones.

For such a template, the end of a long conversation can be rendered without its middle. The test is cautious:
a template passes only if every use of the messages and of the loop over them is of a known, harmless form.
"""

from collections.abc import Iterator

from jinja2 import nodes

REACH = 2  # how many messages away a template may look, from either end or from the message in hand

# With these a template can carry something from one message to the next, or differ from run to run.
_STATEFUL = ("namespace", "cycler", "joiner", "strftime_now", "self")
_LOCAL_LOOP_ATTRIBUTES = ("first", "last", "previtem", "nextitem")

Ancestors = tuple[nodes.Node, ...]  # the nearest first


def is_local(tree: nodes.Template) -> bool:
    lists, skipped = {"messages"}, 0  # the names that stand for the messages, as after rest = messages[1:]
    for assignment in tree.find_all(nodes.Assign):
        skip = _skipped(assignment.node, lists)
        if skip is not None and isinstance(assignment.target, nodes.Name):
            lists.add(assignment.target.name)
            skipped += skip
    everything = list(_walk(tree, ()))
    loops = [
        (node, above)
        for node, above in everything
        if isinstance(node, nodes.For) and _skipped(node.iter, lists) is not None
    ]
    if len(loops) != 1 or skipped > REACH or tree.find(nodes.Break):
        return False
    [(loop, above)] = loops
    if loop.test or loop.recursive or not all(isinstance(one, nodes.If | nodes.Template) for one in above):
        return False
    for node, above in everything:
        if isinstance(node, nodes.Filter) and node.name == "random":
            return False
        if isinstance(node, nodes.Name) and node.ctx == "load":
            in_loop = _innermost_loop(node, above) is loop
            if (
                node.name in _STATEFUL
                or (node.name in lists and not _local_use_of_list(above, lists, in_loop))
                or (node.name == "loop" and in_loop and not _local_use_of_loop(above, lists))
            ):
                return False
    return True


def _walk(node: nodes.Node, above: Ancestors) -> Iterator[tuple[nodes.Node, Ancestors]]:
    yield node, above
    for child in node.iter_child_nodes():
        yield from _walk(child, (node, *above))


def _innermost_loop(node: nodes.Node, above: Ancestors) -> nodes.For | None:
    for child, parent in zip((node, *above), above, strict=False):
        if isinstance(parent, nodes.For) and any(child is statement for statement in parent.body):
            return parent
    return None


def _near(node: nodes.Node | None) -> bool:
    return isinstance(node, nodes.Const) and isinstance(node.value, int) and node.value <= REACH


def _skipped(node: nodes.Node, lists: set[str]) -> int | None:
    """0 for `messages` and 1 for `messages[1:]`. None if the node is not the messages."""
    match node:
        case nodes.Name(name=name) if name in lists:
            return 0
        case nodes.Getitem(
            node=nodes.Name(name=name),
            arg=nodes.Slice(start=nodes.Const(value=int(skip)), stop=None, step=None),
        ) if name in lists and skip <= REACH:
            return skip
    return None


def _is_position(node: nodes.Node) -> bool:
    """loop.index0, perhaps with a little added or taken away."""
    match node:
        case nodes.Getattr(node=nodes.Name(name="loop"), attr="index" | "index0"):
            return True
        case nodes.Add(left=nodes.Getattr()) | nodes.Sub(left=nodes.Getattr()):
            return _is_position(node.left) and _near(node.right)
    return False


def _local_use_of_list(above: Ancestors, lists: set[str], in_loop: bool) -> bool:
    match above[1:] if _skipped(above[0], lists) is not None else above:
        case [nodes.For() | nodes.If() | nodes.Not(), *_] | [nodes.And(), nodes.If(), *_]:
            return True
        case [nodes.Assign(target=nodes.Name(name=name)), *_]:
            return name in lists
        case [nodes.Getitem(arg=index), *_]:
            counted = index.node if isinstance(index, nodes.Neg) else index
            return _near(counted) or (in_loop and _is_position(index))
        case [nodes.Filter(name="length"), nodes.Compare(ops=[operand]), *_]:
            return _near(operand.expr)
    return False


def _local_use_of_loop(above: Ancestors, lists: set[str]) -> bool:
    if isinstance(above[0], nodes.Getattr) and above[0].attr in _LOCAL_LOOP_ATTRIBUTES:
        return True
    if not _is_position(above[0]):
        return False
    match above[2:] if _is_position(above[1]) else above[1:]:
        case [nodes.Mod(right=nodes.Const(value=2)), *_]:
            return True
        case [nodes.Compare(ops=[operand]), *_]:
            return _near(operand.expr)
        case [nodes.Getitem(node=nodes.Name(name=name)), *_]:
            return name in lists
    return False
