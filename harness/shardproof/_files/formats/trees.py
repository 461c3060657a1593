"""Gives each array and plain value in a nested structure a name, with dots between the levels."""

from collections.abc import Callable, Iterator
from typing import Any

from shardproof._files.contents import Checkpoint
from shardproof._files.formats.pickles import Object
from shardproof._state.arrays import DenseArray

_DEEPEST = 100
# A pickle can refer to one object many times, so its tree can be far larger than its bytes.
_CHARACTERS_A_BYTE = 100
_FREE_CHARACTERS = 1 << 22
_PLAIN = (type(None), bool, int, float, str, bytes, bytearray)
_MAPPINGS = ("dict", "collections.OrderedDict", "collections.defaultdict")
_SETS = ("set", "builtins.set", "__builtin__.set", "builtins.frozenset", "__builtin__.frozenset")

ArrayOf = Callable[[str, Object], DenseArray | None]


class Tree:
    """Adds the contents of one pickle or JSON file, of `size` bytes, to a checkpoint."""

    def __init__(
        self, checkpoint: Checkpoint, size: int, array_of: ArrayOf = lambda *_: None
    ) -> None:
        self._checkpoint = checkpoint
        self._array_of = array_of
        self._characters_left = _FREE_CHARACTERS + _CHARACTERS_A_BYTE * size
        self._parents: list[int] = []

    def add(self, name: str, node: Any) -> None:
        self._spend(name)
        if _is_plain(node):
            self._add_value(name, self._text(node))
        elif isinstance(node, list | tuple) and all(map(_is_plain, node)):
            self._add_value(name, f"[{', '.join(map(self._text, node))}]")
        elif isinstance(node, Object) and (weight := self._array_of(name or "value", node)):
            self._checkpoint.add(weight)
        elif id(node) in self._parents:
            self._add_value(name, "<an object that contains it>")
        elif len(self._parents) >= _DEEPEST:
            raise ValueError(f"it is nested more than {_DEEPEST} deep")
        else:
            self._parents.append(id(node))
            for label, child in self._children(name, node):
                self.add(".".join(filter(None, [name, label])), child)
            self._parents.pop()

    def _children(self, name: str, node: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(node, dict):
            yield from node.items()
        elif isinstance(node, list | tuple):
            yield from ((str(at), child) for at, child in enumerate(node))
        elif node.name in _SETS:
            # A set's order changes from process to process.
            items = node.arguments[0] if node.arguments else node.items
            yield "", sorted(items, key=self._text) if all(map(_is_plain, items)) else items
        else:
            # The attributes of a state dict hold only the versions of its modules.
            if node.name not in _MAPPINGS:
                self._add_value(name, f"<{node.name}>")
                yield from [("state", node.state)] * (node.state is not None)
            if node.arguments and node.name != "collections.defaultdict":
                yield "arguments", node.arguments
            yield from [("items", node.items)] * bool(node.items)
            for at, (key, child) in enumerate(node.pairs):
                if _is_plain(key):
                    yield key if isinstance(key, str) and key else self._text(key), child
                else:
                    yield from [(f"{at}.key", key), (f"{at}.value", child)]

    def _add_value(self, name: str, text: str) -> None:
        self._checkpoint.add_value(name or "value", text)

    def _text(self, value: Any) -> str:
        is_huge = isinstance(value, int) and value.bit_length() > 1000
        text = hex(value) if is_huge else repr(value)
        self._spend(text)
        return text

    def _spend(self, text: str) -> None:
        self._characters_left -= len(text) + 10
        if self._characters_left < 0:
            raise ValueError("it unfolds to far more data than it holds")


def _is_plain(node: Any) -> bool:
    return isinstance(node, _PLAIN)
