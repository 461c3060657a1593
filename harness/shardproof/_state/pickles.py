"""Reads a pickle as plain data. Nothing that the pickle names is imported or called.

Python's own unpickler can be kept from importing, but a few crafted bytes still make it fill the
memory or overflow its stack. This one hashes nothing, and allocates only what it has read.
"""

from __future__ import annotations

import pickletools
import re
import struct
from dataclasses import dataclass, field
from functools import cache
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
    inline: tuple[Any, ...] = ()  # Contents that go by its own name, such as `FoldedPairs`.

    def fields(self) -> dict[str, Any]:
        """Returns the attributes of an ordinary object."""
        return {name: value for name, value in self.state.pairs if isinstance(name, str)}


class FoldedPairs:
    """A thousand plain keys and values of a dictionary, which stay as bytes until they are needed.

    A vocabulary may have millions. They refer to nothing else, so equal bytes mean equal pairs.
    """

    COUNT = 1000  # Python writes so many at a time.

    def __init__(self, reader: _Machine, start: int, stop: int) -> None:
        self._reader, self._start, self._stop = reader, start, stop
        self._first_in_memo = reader.next_in_memo

    @property
    def content(self) -> bytes:
        return self._reader.content[self._start : self._stop]

    def unfolded(self) -> tuple[Object, dict[int, Any]]:
        """Returns them as a dictionary, and what they add to the pickle's memo."""
        machine, memo = _Machine(self._reader.content), self._reader.memo
        machine.next_in_memo = self._first_in_memo
        machine.stack.append(Object("dict", ()))
        machine.run(self._start, self._stop)
        if any(memo[at] != machine.memo[at] for at in machine.memo.keys() & memo.keys()):
            raise ValueError("its pickle gives two objects the same number")
        return machine.stack[0], machine.memo


EXTERNAL = "external data"
_LATEST_PROTOCOL = 5
_SMALL_PICKLE = 1 << 18
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_OPCODES = {ord(each.code): each for each in pickletools.opcodes}
_LITERALS = {
    each.name
    for each in pickletools.opcodes
    if each.arg and each.stack_after and not each.stack_before
} - {"GLOBAL", "GET", "BINGET", "LONG_BINGET", "PERSID", "EXT1", "EXT2", "EXT4"}
_FLOAT, _SIGNED, _UNSIGNED = (struct.Struct(each).unpack_from for each in (">d", "<i", "<I"))


def unpickle(source: BytesIO, references: list[Object] | None = None, folds: bool = False) -> Any:
    """Reads one pickle, and leaves `source` at its end. Raises what `parsing` reports.

    Each reference to data outside the pickle is added to `references`. With `folds`, a large
    dictionary may have `FoldedPairs`.
    """
    content = source.getvalue()
    # Compiling the patterns takes longer than reading a small pickle does.
    machine = _Machine(content, references, folds and len(content) > _SMALL_PICKLE)
    source.seek(machine.run(source.tell()))
    return machine.stack.pop()


class _Machine:
    def __init__(
        self, content: bytes, references: list[Object] | None = None, folds: bool = False
    ) -> None:
        self.content = content
        self.stack: list[Any] = []
        self.memo: dict[int, Any] = {}
        self.next_in_memo = 0
        self._references = [] if references is None else references
        self._folds = folds
        self._outer_stacks: list[list[Any]] = []
        self._not_in_memo: list[FoldedPairs] = []
        self._source = BytesIO(content)

    def run(self, at: int, end: int | None = None) -> int:
        """Goes on to `end`, or else to the pickle's own, and returns that place.

        The opcodes of which most of a large pickle consists are carried out here, with no call.
        """
        content, memo, stack = self.content, self.memo, self.stack
        stop = len(content) if end is None else end
        while at < stop:
            code = content[at]
            at += 1
            if code == 0x94:  # MEMOIZE
                memo[self.next_in_memo] = stack[-1]
                self.next_in_memo += 1
            elif code == 0x72:  # LONG_BINPUT
                memo[_UNSIGNED(content, at)[0]] = stack[-1]
                at += 4
            elif code == 0x8C:  # SHORT_BINUNICODE
                start, at = at + 1, at + 1 + content[at]
                stack.append(content[start:at].decode("utf-8", "surrogatepass"))
            elif code == 0x58:  # BINUNICODE
                start, at = at + 4, at + 4 + _UNSIGNED(content, at)[0]
                stack.append(content[start:at].decode("utf-8", "surrogatepass"))
            elif code == 0x4B:  # BININT1
                stack.append(content[at])
                at += 1
            elif code == 0x68 and content[at] in memo:  # BINGET
                stack.append(memo[content[at]])
                at += 1
            elif code == 0x47:  # BINFLOAT
                stack.append(_FLOAT(content, at)[0])
                at += 8
            elif code == 0x4A:  # BININT
                stack.append(_SIGNED(content, at)[0])
                at += 4
            elif code == 0x4D:  # BININT2
                stack.append(content[at] | content[at + 1] << 8)
                at += 2
            elif code == 0x2E:  # STOP
                return at
            else:
                at = self._mark(at) if code == 0x28 else self._execute(code, at)
                stack = self.stack
        if at != end:
            raise ValueError("its pickle is cut short")
        return at

    def _mark(self, at: int) -> int:
        is_mapping = self._folds and self.stack and isinstance(self.stack[-1], Object)
        has_numbers = not self.next_in_memo
        if not (is_mapping and (batch := _plain_batch(has_numbers).match(self.content, at))):
            self._outer_stacks.append(self.stack)
            self.stack = []
            return at
        self._not_in_memo.append(folded := FoldedPairs(self, at - 1, batch.end()))
        self.stack[-1].inline += (folded,)
        if not has_numbers:
            self.next_in_memo += len(_up_to_a_string().findall(self.content, at, batch.end())) - 1
        return batch.end()

    def _execute(self, code: int, at: int) -> int:
        if code not in _OPCODES:
            raise ValueError(f"its pickle has the unknown opcode {code:#x} at byte {at - 1:,}")
        opcode, argument = _OPCODES[code].name, None
        if of_argument := _OPCODES[code].arg:
            self._source.seek(at)
            argument, at = of_argument.reader(self._source), self._source.tell()
        if opcode in _LITERALS:
            self.stack.append(argument)
        elif opcode in ("PUT", "BINPUT"):
            self.memo[int(argument or 0)] = self.stack[-1]
        elif opcode in ("PROTO", "FRAME"):
            most = _LATEST_PROTOCOL if opcode == "PROTO" else len(self.content) - at
            if int(argument or 0) > most:
                raise ValueError(f"its pickle is cut short, or has a wrong {opcode}")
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
        elif opcode != "READONLY_BUFFER":
            value = self._make(opcode, argument)
            self.stack.append(value)
        return at

    def _make(self, opcode: str, argument: Any) -> Any:
        if opcode in ("GET", "BINGET", "LONG_BINGET"):
            while argument not in self.memo and self._not_in_memo:
                self.memo.update(self._not_in_memo.pop().unfolded()[1])
            return self.memo[argument]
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
            if not isinstance(arguments, tuple):
                raise ValueError("its pickle has a call whose arguments are no tuple")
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


def _counted(after_the_count: bytes = b"", most: int = 255) -> bytes:
    """Returns a pattern for a byte that is a count, and for so many further bytes."""
    ways = (re.escape(bytes([x]) + after_the_count) + b".{%d}" % x for x in range(most + 1))
    return b"(?:%s)" % b"|".join(ways)


# Numbers, None and booleans, each after any FRAME. A string is followed by its entry in the memo.
_FRAME = rb"(?:\x95.{8})?"
_NUMBER = rb"K.|M..|J.{4}|G.{8}|[N\x88\x89]|\x8a" + _counted(most=16)


def _string(has_numbers: bool) -> bytes:
    """`has_numbers` is for protocols 2 and 3, which write each object's number in the memo."""
    return rb"X%s(?:r.{4}|q.)" % _counted(bytes(3)) if has_numbers else rb"\x8c%s\x94" % _counted()


@cache
def _plain_batch(has_numbers: bool) -> re.Pattern[bytes]:
    item = b"%s(?:%s|%s)" % (_FRAME, _string(has_numbers), _NUMBER)
    return re.compile(b"(?:%s){%d}u" % (item, 2 * FoldedPairs.COUNT), re.DOTALL)


@cache
def _up_to_a_string() -> re.Pattern[bytes]:
    """In a plain batch, it matches up to each MEMOIZE, and once more up to the end."""
    others = rb"(?:%s(?:%s))*" % (_FRAME, _NUMBER)
    return re.compile(b"%s%s(?:%s|u)()" % (others, _FRAME, _string(False)), re.DOTALL)
