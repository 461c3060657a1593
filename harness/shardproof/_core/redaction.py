"""Keeps secrets out of the commands and the logs that shardproof shows.

A hidden value is shown as a shell variable. So a log still says which value stood there, and a
command runs again as it is, once its variables are set.
"""

import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple
from urllib.parse import quote, unquote

_ALWAYS_SECRET = re.compile(r".*(password|passwd|passphrase|secret|credentials?|apikey)")
_SECRET_AT_THE_END = re.compile(
    r".*token|(access|secret|private)?key|auth|authorization|bearer|cookie|dsn|jwt|pass|pat|pwd?"
    r"|sas|sig|signature|webhook"
)
_KINDS_OF_KEY = ("api", "access", "private", "auth", "license", "encryption", "wandb")
# After a secret word, these say that the value is only about the secret.
_ABOUT_A_SECRET = re.compile(
    r"file|path|dir|folder|name|d?type|kind|len|length|size|count|dim|ids?|limit|env|var|sock"
    r"|helper|provider|endpoint|ttl|column|field|prefix"
)
# Before "token" or "key", these say that it is one of a vocabulary or of a mapping.
_OF_A_MODEL = re.compile(
    r"pad|eos|bos|unk|sep|cls|mask|start|end|stop|special|placeholder|image|per|max|min|num|label"
    r"|text|sort|metric|monitor|partition|primary|group|index|feature|column|input|output|target"
    r"|state|dict|cache|public|forward|backward"
)
_PLAIN = re.compile(r"(?i)true|false|yes|no|on|off|none|null|auto|[01]|")
_NUMBERS = re.compile(r"[\d.,:+-]+(e[+-]?\d+)?")
_PLACEHOLDER = re.compile(r"\{(?:dir|steps|ranks)\}")
_REFERENCE = re.compile(r"\$(\w*|\{\w+(:\?)?\})")
_SHORTEST_SECRET = 4
_SHORTEST_UNMISTAKABLE = 8  # A shorter value may stand in a text by chance.
_LONGEST_URL = 4096

_VARIABLE = re.compile(r"([A-Za-z_]\w*)=(.*)", re.S)
_SETTING = re.compile(r"[-+]*([A-Za-z_][\w./-]*)=(.*)", re.S)
_FLAG = re.compile(r"--?([A-Za-z][\w.-]*)")
# In a JSON text, a line of Python, an HTTP header, a URL's query or a connection string.
_EMBEDDED = re.compile(
    r"""(?<![\w.-])([A-Za-z_][\w.-]*)(?=["']?\s*(?:=|(?<=["']):|:\s)\s*(?:(?:Bearer|Basic) )?"""
    r"""(?:"([^"]+)"|'([^']+)'|([^\s"'&;,(){}[]+)(?![^\s"'&;,)}])))"""
)
# A user name that stands alone is a token. A number before a slash is a port.
_IN_URL = re.compile(
    r"""://[^\s:/@"']*:(?!\d+[/,;])([^\s/"]+|[^\s@"]+)@|https?://([^\s:/@"']{8,})@"""
)
_SHELL_WORD = re.compile(r"""(?:[^\s;&|()'"\\]|\\.|'[^']*'?|"(?:\\.|[^"\\])*"?)+|[;&|()\n]""", re.S)
_SHELL_PIECE = re.compile(r"""'([^']*)'?|"((?:\\.|[^"\\])*)"?|\\?(.)""", re.S)
_QUOTED_CHARACTER = re.compile(r"""(?:\\(?=["\\$`]))?(.)""", re.S)
# Assignments may follow these, in any letter case.
_BEFORE_VARIABLES = {"env", "export", "sudo", "time", "then", "do", "else", "{", *";&|()\n"}
_SETS_A_VARIABLE = re.compile(r"-x|-e|--?(g?env|set-?env|export|env-var)")
_TAKES_A_SCRIPT = re.compile(r"-[a-z]*c|-S|--(wrap|launcher|shardproof-launcher)")


class _Hidden(NamedTuple):
    """Marks a part of a word or of a text."""

    start: int
    end: int
    name: str
    is_secret: bool = True  # If not, it is hidden only because it is a variable's value.


class Secrets:
    """Finds the secrets in a command, and those that it inherits from this process."""

    def __init__(self, words: Sequence[str] = ()) -> None:
        self._words = words
        self._patterns: dict[str, tuple[re.Pattern[str], str]] = {}  # By the text to be hidden.
        self._names: dict[str, str] = {}  # Of the inherited secrets, by value.
        for name, value in os.environ.items():
            if _is_secret(name, value) and not _is_path(value):
                self._names[value] = name
                self._learn(value, name, is_secret=True)
            for part in _in_urls(value):
                self._learn(value[part.start : part.end], part.name, is_secret=True)
        self._parts: list[list[_Hidden]] = [[] for _ in words]
        values: dict[str, str] = {}
        for at, part, value in _in_command(words):
            name = self._names.get(value, part.name)
            while values.setdefault(name, value) != value:
                name += "_"
            self._parts[at].append(part._replace(name=name))
            self._learn(value, name, part.is_secret)

    @property
    def margin(self) -> int:
        """So many bytes before a cut in a log are enough to recognise a value that spans it."""
        return max([_LONGEST_URL, *(len(os.fsencode(each)) for each in self._patterns)])

    @property
    def words(self) -> list[str]:
        return [_replaced(word, parts) for word, parts in self._words_with_parts()]

    @property
    def command(self) -> str:
        """Spells it for a shell, which refuses to run it while one of its variables is unset."""
        return " ".join(_for_shell(word, parts) for word, parts in self._words_with_parts())

    def hidden_in(self, text: str, start: int = 0) -> str:
        """Returns the text from `start` on.

        What comes before only shows whether a value is cut there.
        """
        parts = [*self._occurrences(text), *_in_urls(text), *self._cut_short(text)]
        shifted = [
            x._replace(start=max(0, x.start - start), end=x.end - start)
            for x in parts
            if x.end > start
        ]
        return _replaced(text[start:], shifted)

    def _learn(self, value: str, name: str, is_secret: bool) -> None:
        if not is_secret and (_NUMBERS.fullmatch(value) or _is_path(value)):
            return
        spellings = [value, unquote(value), quote(os.fsencode(value), safe="")]
        spellings += [json.dumps(value)[1:-1], repr(value)[1:-1]]
        pieces = _PLACEHOLDER.sub("\n", value).splitlines()
        shortest = _SHORTEST_SECRET if is_secret else _SHORTEST_UNMISTAKABLE
        forms = [x for x in spellings if len(value) >= shortest and len(x) >= shortest]
        forms += [x for x in pieces if is_secret and len(x) >= _SHORTEST_UNMISTAKABLE]
        for form in forms:
            pattern = re.escape(form)
            if len(form) < _SHORTEST_UNMISTAKABLE:
                pattern = rf"(?<![^\W_]){pattern}(?![^\W_])"
            self._patterns.setdefault(form, (re.compile(pattern), name))

    def _occurrences(self, text: str) -> Iterator[_Hidden]:
        for pattern, name in self._patterns.values():
            yield from (_Hidden(*match.span(), name) for match in pattern.finditer(text))

    def _cut_short(self, text: str) -> Iterator[_Hidden]:
        """A job may be killed while it prints a value."""
        for form, (_, name) in self._patterns.items():
            start = text.rfind(form[:_SHORTEST_UNMISTAKABLE])
            if len(form) > _SHORTEST_UNMISTAKABLE and start >= 0 and form.startswith(text[start:]):
                yield _Hidden(start, len(text), name)

    def _words_with_parts(self) -> Iterator[tuple[str, list[_Hidden]]]:
        for word, parts in zip(self._words, self._parts, strict=True):
            yield word, [*parts, *self._occurrences(word)]


def _is_secret(name: str, value: str) -> bool:
    if _PLAIN.fullmatch(value):
        return False
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    for at, word in enumerate(words):
        before, after = words[at - 1] if at else "", words[at + 1 :]
        is_key_id = (before, word) == ("access", "key")
        if not is_key_id and any(map(_ABOUT_A_SECRET.fullmatch, after)):
            continue
        if _ALWAYS_SECRET.fullmatch(word) or (word == "key" and before in _KINDS_OF_KEY):
            return True
        if not _SECRET_AT_THE_END.fullmatch(word) or _OF_A_MODEL.fullmatch(before):
            continue
        is_long = len(value) >= _SHORTEST_UNMISTAKABLE
        # HF_TOKEN_PROD holds a secret, but --token_mixer and --key 3 do not.
        if after and is_long and name.isupper() and word in ("token", "key"):
            return True
        if not after and (is_long or not (word == "key" or _NUMBERS.fullmatch(value))):
            return True
    return False


def _is_path(value: str) -> bool:
    """To hide a folder would make every traceback unreadable."""
    return all("/" in each and os.path.exists(each) for each in value.split(os.pathsep))


def _in_urls(text: str) -> Iterator[_Hidden]:
    for match in _IN_URL.finditer(text):
        yield _Hidden(*match.span(match.lastindex or 0), "URL_PASSWORD")


def _in_command(
    words: Sequence[str], by_shell: bool = False, takes_variables: bool = True
) -> Iterator[tuple[int, _Hidden, str]]:
    """Finds each secret, with the number of its word and the value that the job gets.

    While `takes_variables`, an assignment is one to a variable, as it is before a program.
    """
    for at, word in enumerate(words):
        before = list(words[max(0, at - 2) : at])
        previous = before[-1] if before else ""
        has_several = bool(re.search(r"[\s;]", word))
        # It may be one value with spaces, or a command such as the last word of `ssh`.
        is_command = not (at or by_shell) or (not takes_variables and _PLACEHOLDER.search(word))
        is_script = has_several and bool(_TAKES_A_SCRIPT.fullmatch(previous) or is_command)
        parts = [] if is_script else list(_as_a_value(word, before, takes_variables))
        found = [(x, word[x.start : x.end]) for x in parts]
        found += _in_script(word, is_script) if has_several else []
        inner = [*_in_urls(word), *_embedded(word)]
        # Inside a value that is hidden already, a secret may still be printed by itself.
        found += [(x, word[x.start : x.end]) for x in inner]
        for part, value in found:
            is_reference = (by_shell or is_script) and _REFERENCE.fullmatch(value)
            if value and not (is_reference or _PLACEHOLDER.fullmatch(value)):
                yield at, part, value
        goes_on = "=" in word or word.startswith("-") or previous in ("-u", "--unset", "-C")
        takes_variables = os.path.basename(word) in _BEFORE_VARIABLES or (
            takes_variables and goes_on
        )


def _as_a_value(word: str, before: list[str], takes_variables: bool) -> Iterator[_Hidden]:
    """`before` holds up to two words."""
    previous = before[-1] if before else ""

    def value(start: int, name: str, end: int = len(word)) -> _Hidden:
        return _Hidden(start, end, name, _is_secret(name, word[start:end]))

    flag, equals, _ = word.partition("=")
    is_joined = bool(equals and _SETS_A_VARIABLE.fullmatch(flag))
    start = len(flag) + 1 if is_joined else 0
    is_named = is_joined or bool(_SETS_A_VARIABLE.fullmatch(previous))
    variable = _VARIABLE.fullmatch(word, start)
    if "--export" in (previous, flag):  # Slurm takes a list.
        for each in re.compile(r"(\w+)=(.*?)(?=,\w+=|$)").finditer(word, start):
            yield value(each.start(2), each[1], each.end(2))
    # Hydra's overrides look the same, but they follow the program and are not in capitals.
    elif variable and (takes_variables or is_named or variable[1].isupper()):
        yield value(variable.start(2), variable[1])
    elif before[:-1] in (["-env"], ["-genv"]) and previous.isidentifier():  # MPICH's form.
        yield value(0, previous)
    elif (setting := _SETTING.fullmatch(word)) and _is_secret(setting[1], setting[2]):
        yield _Hidden(setting.start(2), len(word), _as_variable(setting[1]))
    named = _FLAG.fullmatch(previous)
    if named and _is_secret(named[1], word) and not re.match(r"--|-\w$|[;&|()\n]$", word):
        yield _Hidden(0, len(word), _as_variable(named[1]))


def _embedded(word: str) -> Iterator[_Hidden]:
    for match in _EMBEDDED.finditer(word):
        group = match.lastindex or 0
        if _is_secret(match[1], match[group]):
            yield _Hidden(*match.span(group), _as_variable(match[1]))


def _in_script(script: str, is_certain: bool) -> list[tuple[_Hidden, str]]:
    """A word may be a command itself, such as that of `bash -c`."""
    places = [list(_unquoted(script, *x.span())) for x in _SHELL_WORD.finditer(script)]
    words = ["".join(script[at] for at in each) for each in places]
    if words == [script]:
        return []
    return [
        (part._replace(start=places[at][part.start], end=places[at][part.end - 1] + 1), value)
        for at, part, value in _in_command(words, by_shell=True, takes_variables=is_certain)
    ]


def _unquoted(script: str, start: int, end: int) -> Iterator[int]:
    """Returns the places of those characters of a shell's word that are not its quoting."""
    for piece in _SHELL_PIECE.finditer(script, start, end):
        if piece.lastindex == 2:
            yield from (x.start(1) for x in _QUOTED_CHARACTER.finditer(script, *piece.span(2)))
        else:
            yield from range(*piece.span(piece.lastindex or 0))


def _as_variable(name: str) -> str:
    return re.sub(r"\W", "_", name).upper()


def _pieces(text: str, parts: Iterable[_Hidden]) -> Iterator[tuple[str, str | None]]:
    """Gives each stretch that is shown, with the name of the hidden part after it."""
    done = 0
    for part in sorted(parts, key=lambda x: (x.start, -x.end)):
        if part.start >= done:
            yield text[done : part.start], part.name
        done = max(done, part.end)
    yield text[done:], None


def _replaced(text: str, parts: Iterable[_Hidden]) -> str:
    return "".join(f"{shown}${{{name}}}" if name else shown for shown, name in _pieces(text, parts))


def _for_shell(word: str, parts: Iterable[_Hidden]) -> str:
    quoted = (
        (shlex.quote(shown) if shown else "") + (f'"${{{name}:?}}"' if name else "")
        for shown, name in _pieces(word, parts)
    )
    return "".join(quoted) or "''"
