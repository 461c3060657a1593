"""Names each array and plain value in a nested structure, with dots between the levels.

A pickle, a JSON file and a live object all go through this, so that the same state has the same
names in a checkpoint and in the job that saved it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from shardproof._state.pickles import Object

_DEEPEST = 100
# A pickle can refer to one object many times, so its tree can be far larger than its bytes.
_CHARACTERS_A_BYTE = 100
_FREE_CHARACTERS = 1 << 22
_PLAIN = (type(None), bool, int, float, str, bytes, bytearray)
EMPTY = "{}"
_MAPPINGS = ("dict", "collections.OrderedDict", "collections.defaultdict")
_SETS = ("set", "builtins.set", "builtins.frozenset")


class Leaf(NamedTuple):
    name: str
    value: Any  # An array, a plain value, or a list of plain values.
    text: str | None  # It is None for an array.
    is_in_an_object: bool  # Whether it lies in anything but dictionaries, lists and tuples.
    holder: str = ""  # The name of what it lies in.


class Tree:
    """`resolve` replaces each node that stands for an array or a number with that.

    `size` is that of the file in which the structure lies, if it lies in one. In a file, an empty
    dictionary is a leaf, since nothing else would show its name.
    """

    def __init__(self, size: float = math.inf, resolve: Callable[[Any], Any] = lambda x: x) -> None:
        self._resolve = resolve
        self._characters_left = _FREE_CHARACTERS + _CHARACTERS_A_BYTE * size
        self._is_in_a_file = size != math.inf
        self._parents: list[int] = []

    def leaves(
        self, name: str, node: Any, is_in_an_object: bool = False, holder: str = ""
    ) -> Iterator[Leaf]:
        self._spend(name)
        identity, node = id(node), self._resolved(node)
        if isinstance(node, _PLAIN):
            yield Leaf(name, node, self._text(node), is_in_an_object)
        elif not isinstance(node, (dict, list, tuple, Object)):
            yield Leaf(name, node, None, is_in_an_object, holder)
        elif (items := self._plain_items(node)) is not None:
            yield Leaf(name, items, f"[{', '.join(map(self._text, items))}]", is_in_an_object)
        elif identity in self._parents:
            yield _remark(name, "an object that contains it")
        elif len(self._parents) >= _DEEPEST:
            raise ValueError(f"it is nested more than {_DEEPEST} deep")
        else:
            kind = _class_of(node) if isinstance(node, Object) else "dict"
            is_object = kind not in _MAPPINGS
            if is_object and kind not in _SETS:
                yield _remark(name, kind)
            self._parents.append(identity)
            is_empty = True
            for label, child in self._children(node):
                own, is_empty = f"{name}.{label}" if name and label else name or label, False
                yield from self.leaves(own, child, is_in_an_object or is_object, name)
            if is_empty and self._is_in_a_file and name and not is_object:
                yield Leaf(name, {}, EMPTY, is_in_an_object)
            self._parents.pop()

    def _resolved(self, node: Any) -> Any:
        return unwrapped(self._resolve(node))

    def _plain_items(self, node: Any) -> list[Any] | None:
        if not isinstance(node, (list, tuple)):
            return None
        items = []
        for item in map(self._resolved, node):
            if not isinstance(item, _PLAIN):
                return None
            items.append(item)
        return items

    def _children(self, node: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(node, dict):
            yield from ((self._label(key), child) for key, child in node.items())
        elif isinstance(node, (list, tuple)):
            yield from ((str(at), child) for at, child in enumerate(node))
        elif _class_of(node) in _SETS:
            # A set's order changes from process to process.
            yield "", sorted(node.arguments[0] if node.arguments else node.items, key=self._order)
        else:
            # The attributes of a state dict hold only the versions of its modules.
            if node.state is not None and node.name not in _MAPPINGS:
                yield "state", node.state
            if node.arguments and node.name != "collections.defaultdict":
                yield "arguments", node.arguments
            if node.items:
                yield "items", node.items
            for at, (key, child) in enumerate(node.pairs):
                if isinstance(key := self._resolved(key), _PLAIN):
                    yield self._label(key), child
                else:
                    yield from [(f"{at}.key", key), (f"{at}.value", child)]
            yield from (("", each) for each in node.inline)

    def _label(self, key: Any) -> str:
        return key if isinstance(key, str) and key else self._text(key)

    def _order(self, item: Any) -> list[str]:
        return [leaf.text or "" for leaf in self.leaves("", item)]

    def _text(self, value: Any) -> str:
        is_huge = isinstance(value, int) and value.bit_length() > 1000
        text = hex(value) if is_huge else repr(value)
        self._spend(text)
        return text

    def _spend(self, text: str) -> None:
        self._characters_left -= len(text) + 10
        if self._characters_left < 0:
            raise ValueError("it unfolds to far more data than it holds")


def _remark(name: str, words: str) -> Leaf:
    return Leaf(name, f"<{words}>", f"<{words}>", True)


def _class_of(node: Object) -> str:
    """Protocol 2, which PyTorch uses, writes the name that the module had in Python 2."""
    return node.name.replace("__builtin__.", "builtins.")


def unwrapped(node: Any) -> Any:
    """Undoes the calls by which a pickle writes bytes in protocol 2, and a Counter in any."""
    if not (isinstance(node, Object) and isinstance(node.arguments, tuple)):
        return node
    name, arguments = _class_of(node), node.arguments
    if name == "_codecs.encode" and arguments[1:] == ("latin1",):
        return arguments[0].encode("latin-1")
    if name == "builtins.bytes" and not arguments:
        return b""
    return arguments[0] if name == "collections.Counter" and len(arguments) == 1 else node
