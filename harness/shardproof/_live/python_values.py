"""Lists what any Python value holds, under the names that a pickle of it would give."""

from __future__ import annotations

import pickle
import sys
import types
import warnings
from collections.abc import Callable, Iterator
from io import BytesIO
from typing import Any

import numpy as np

from shardproof._state.pickles import EXTERNAL, Object, unpickle
from shardproof._state.trees import Leaf, Tree

_PROTOCOL = 2  # This is the one with which PyTorch saves.
_AS_THEY_ARE = (type(None), bool, int, float, str, bytes, list, tuple, Object)
_CODE = (type, types.FunctionType, types.BuiltinFunctionType)


class PythonValues:
    """`is_listed` picks the objects that are listed elsewhere, such as the job's optimizer."""

    def __init__(self, is_tensor: Callable[[Any], bool], is_listed: Callable[[Any], bool]) -> None:
        self._is_tensor, self._is_listed = is_tensor, is_listed
        self._kept: list[Any] = []  # What the pickles refer to, and do not hold.
        self._unpickled: dict[int, tuple[Any, Any]] = {}  # The first keeps its id from reuse.

    def leaves(self, name: str, value: Any) -> Iterator[Leaf]:
        return Tree(resolve=self._resolve).leaves(name, value)

    def _resolve(self, node: Any) -> Any:
        if isinstance(node, Object) and node.name == EXTERNAL:
            node = self._kept[node.arguments]
        if isinstance(node, np.generic) and node.dtype.kind in "biuf":
            return node.item()
        if type(node) in _AS_THEY_ARE or self._is_array(node):
            return node
        if isinstance(node, dict):
            return Object("dict", (), pairs=list(node.items()))
        if isinstance(node, _CODE):  # Code is no state, but which code it is may be.
            return Object(_name_of(node))
        if self._is_listed(node):
            return Object(_name_of(type(node)))
        if id(node) not in self._unpickled:
            self._unpickled[id(node)] = node, self._through_a_pickle(node)
        return self._unpickled[id(node)][1]

    def _is_array(self, node: Any) -> bool:
        is_numpy = isinstance(node, (np.ndarray, np.generic))
        return (is_numpy and node.dtype.kind in "biufc") or self._is_tensor(node)

    def _through_a_pickle(self, node: Any) -> Any:
        """Only an object's own way of being pickled knows what its state is."""
        pickler = _ReferringPickler(content := BytesIO(), self._number_of)
        try:
            pickler.dump(node)
        except Exception as error:  # An object may refuse in any way.
            warnings.warn(
                f"shardproof compares only the class of a {_name_of(type(node))} in the job's "
                f"state, since it cannot be pickled: {error}",
                stacklevel=2,
            )
            return Object(_name_of(type(node)))
        return unpickle(BytesIO(content.getvalue()))

    def _number_of(self, value: Any) -> int | None:
        is_unnamed = isinstance(value, types.FunctionType) and not _can_be_imported(value)
        if not (is_unnamed or self._is_array(value) or self._is_listed(value)):
            return None
        self._kept.append(value)
        return len(self._kept) - 1


class _ReferringPickler(pickle.Pickler):
    def __init__(self, file: BytesIO, number_of: Callable[[Any], int | None]) -> None:
        super().__init__(file, _PROTOCOL)
        self._number_of = number_of

    def persistent_id(self, value: Any) -> int | None:
        return self._number_of(value)


def _name_of(code: Any) -> str:
    return f"{code.__module__}.{code.__qualname__}"


def _can_be_imported(function: Any) -> bool:
    return getattr(sys.modules.get(function.__module__), function.__qualname__, None) is function
