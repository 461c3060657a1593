"""Reads a pickle as plain data. Nothing that the pickle names is imported or called.

Python's own unpickler can be kept from importing, but a few crafted bytes still make it fill the
memory or overflow its stack. This one hashes nothing, and allocates only what it has read.
"""

from __future__ import annotations

import pickletools
from dataclasses import dataclass, field
from io import BytesIO
from typing import Any


@dataclass(eq=False, repr=False)
class Object:
    """A record of what the pickle asked for: a named class or function, or a call of one.

    Dictionaries and sets are objects too, and so is a reference to data outside the pickle.
    """

    name: str
    arguments: Any = None  # None if it was only named.
    state: Any = None
    pairs: list[tuple[Any, Any]] = field(default_factory=list)
    items: list[Any] = field(default_factory=list)

    def fields(self) -> dict[str, Any]:
        """Returns the attributes of an ordinary object."""
        return {name: value for name, value in self.state.pairs if isinstance(name, str)}


EXTERNAL = "external data"
_LATEST_PROTOCOL = 5
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = {
    each.name
    for each in pickletools.opcodes
    if each.arg and each.stack_after and not each.stack_before
} - {"GLOBAL", "GET", "BINGET", "LONG_BINGET", "PERSID", "EXT1", "EXT2", "EXT4"}


def unpickle(source: BytesIO, references: list[Object] | None = None) -> Any:
    """Reads one pickle, and leaves `source` at its end. Raises what `parsing` reports.

    Each reference to data outside the pickle is added to `references`.
    """
    machine = _Machine([] if references is None else references)
    size = len(source.getvalue())
    for opcode, argument, _ in pickletools.genops(source):
        if opcode.name in _LITERALS:
            machine.stack.append(argument)
        elif opcode.name in ("PROTO", "FRAME"):
            most = _LATEST_PROTOCOL if opcode.name == "PROTO" else size - source.tell()
            if int(argument or 0) > most:
                raise ValueError(f"its pickle is cut short, or has a wrong {opcode.name}")
        else:
            machine.execute(opcode.name, argument)
    return machine.stack.pop()


class _Machine:
    def __init__(self, references: list[Object]) -> None:
        self._references = references
        self.stack: list[Any] = []
        self._outer_stacks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}

    def execute(self, opcode: str, argument: Any) -> None:
        if opcode in ("PUT", "BINPUT", "LONG_BINPUT", "MEMOIZE"):
            self._memo[len(self._memo) if argument is None else argument] = self.stack[-1]
        elif opcode == "MARK":
            self._outer_stacks.append(self.stack)
            self.stack = []
        elif opcode in ("APPEND", "APPENDS", "ADDITEMS"):
            items = self._take(1) if opcode == "APPEND" else self._take_to_mark()
            target = self.stack[-1]
            (target if isinstance(target, list) else target.items).extend(items)
        elif opcode in ("SETITEM", "SETITEMS"):
            items = self._take(2) if opcode == "SETITEM" else self._take_to_mark()
            self.stack[-1].pairs += _pairs(items)
        elif opcode == "BUILD":
            state = self.stack.pop()
            self.stack[-1].state = state
        elif opcode == "POP":
            self.stack.pop()
        elif opcode == "POP_MARK":
            self._take_to_mark()
        elif opcode in ("STOP", "READONLY_BUFFER"):
            pass
        else:
            value = self._make(opcode, argument)
            self.stack.append(value)

    def _make(self, opcode: str, argument: Any) -> Any:
        if opcode in ("GET", "BINGET", "LONG_BINGET"):
            return self._memo[argument]
        if opcode == "DUP":
            return self.stack[-1]
        if opcode in ("TUPLE1", "TUPLE2", "TUPLE3"):
            return tuple(self._take(int(opcode[-1])))
        if opcode == "TUPLE":
            return tuple(self._take_to_mark())
        if opcode in ("EMPTY_LIST", "LIST"):
            return self._take_to_mark() if opcode == "LIST" else []
        if opcode in ("EMPTY_DICT", "DICT"):
            return Object(
                "dict", (), pairs=_pairs(self._take_to_mark()) if opcode == "DICT" else []
            )
        if opcode in ("EMPTY_SET", "FROZENSET"):
            return Object("set", (), items=self._take_to_mark() if opcode == "FROZENSET" else [])
        if opcode == "GLOBAL":
            return Object(argument.replace(" ", "."))
        if opcode == "STACK_GLOBAL":
            module, name = self._take(2)
            if len(module) + len(name) > 1000:
                raise ValueError("its pickle has a name of more than 1,000 characters")
            return Object(".".join([module, name]))
        if opcode in ("REDUCE", "NEWOBJ"):
            named, arguments = self._take(2)
            return Object(named.name, arguments)
        if opcode == "NEWOBJ_EX":
            named, arguments, keywords = self._take(3)
            return Object(named.name, (arguments, keywords))
        if opcode == "BINPERSID":
            self._references.append(Object(EXTERNAL, self.stack.pop()))
            return self._references[-1]
        if opcode in _CONSTANTS:
            return _CONSTANTS[opcode]
        raise ValueError(f"its pickle uses {opcode}, which no checkpoint needs")

    def _take(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _take_to_mark(self) -> list[Any]:
        items, self.stack = self.stack, self._outer_stacks.pop()
        return items


def _pairs(items: list[Any]) -> list[tuple[Any, Any]]:
    if len(items) % 2:
        raise ValueError("its pickle has a key with no value")
    return list(zip(items[::2], items[1::2]))
