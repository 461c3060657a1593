"""Tells the settings that are state from those that differ between any two runs.

A model's or an optimizer's configuration changes what the weights mean, so it is compared. A time,
a path or an address in it does not. Outside of settings, a path may be where a data loader has got
to, so there only an address and the time of the save are left out.
"""

import re
from ast import literal_eval

from shardproof._state.trees import EMPTY

_SETTING = re.compile(
    r"(?i)(^|[./@_-])(configs?|cfg|args|hparams|hyper_?parameters|settings|options|metadata|meta"
    r"|info|trainer_state|callbacks|ya?ml)([./@_-]|$)"
)
# What a format has beside the state, where another format has nothing.
_OF_THE_FORMAT = re.compile(
    r"(^|/)(__metadata__\.|(saved_model|keras_metadata)\.pb)"
    r"|(config|metadata|hparams)[^/]*\.(json|ya?ml)(/|$)"
    r"|@(layer_names|weight_names|backend|keras_version|model_config|training_config)"
)
_ADDRESS = re.compile(r"(?<= at )0x[0-9a-fA-F]{6,}")
_DATE = re.compile(
    r"\d{4}[-/]\d\d[-/]\d\d([T @_]\d\d[:-]\d\d([:-]\d\d([.,]\d+)?)?(Z|[-+][\d:]+)?)?"
)
_TIME_OF_THE_SAVE = re.compile(r"(saved|created)(_at|_on)?|date_saved|(save|creation)_(time|date)")
_ANY_TIME = re.compile(r"(.*_)?(time|timestamp|date|datetime)(_.*)?|.*_at")
_DURATION = re.compile(
    r"(train|eval|test|predict)_(\w+_)?(runtime|per_second)|elapsed(_time)?|wall_?time"
    r"|(.*_)?(preparation|compilation|train|training)_time"
)
_PATH_KEY = re.compile(
    r"(.*[-_])?(dir|dirpath|directory|folder|path|file|checkpoint|root|url|uri|save|load)"
)
_ABSOLUTE = re.compile(r"(~|\.\.?|\w+:/|[A-Z]:|/[\w.-]+)[/\\].*", re.S)
_VERSION = re.compile(
    r"_?(transformers|peft|diffusers|accelerate|keras|ds|(pytorch-)?lightning|(py)?torch|tensorflow)"
    r"_version|__version__"
)
_SETS = ("target_modules", "exclude_modules")  # PEFT writes these in any order.


def why_left_out(name: str, one: str | None, other: str | None) -> str | None:
    """Takes the texts of a value that differs, or that one side lacks. Returns a rule's words."""
    key = re.split(r"[./@]", name)[-1].lower()
    texts = [each for each in (one, other) if each is not None]
    if one and other and " at 0x" in one and _ADDRESS.sub("", one) == _ADDRESS.sub("", other):
        return "memory addresses"
    if _VERSION.fullmatch(key) or name.endswith("@backend") or "/__version__." in name:
        return "the releases of libraries"
    if _TIME_OF_THE_SAVE.fullmatch(key) and all(map(_is_a_time, texts)):
        return "times"
    if not _SETTING.search(name):
        return None
    is_dated = one and other and _DATE.search(one) and _DATE.sub("", one) == _DATE.sub("", other)
    is_a_time = _ANY_TIME.fullmatch(key) and all(map(_is_a_time, texts))
    if is_dated or is_a_time or _DURATION.fullmatch(key) or ".time_elapsed." in name:
        return "times"
    values = list(map(_value_of, texts))
    if key in _SETS and one and other and _sorted(values[0]) == _sorted(values[1]) != []:
        return "the order of a set"
    paths = [each for each in values if each not in (None, "")]
    is_only_paths = all(isinstance(each, str) and _is_a_path(key, each) for each in paths)
    # That there is a path at all may be a setting, unless its key says what it is.
    is_on_both = len(paths) == 2 or _PATH_KEY.fullmatch(key)
    return "paths" if is_only_paths and is_on_both else None


def belongs_to_the_format(name: str, text: str | None) -> bool:
    """Tells whether a checkpoint of another format could not be expected to have it."""
    return is_only_structure(name, text) or bool(_OF_THE_FORMAT.search(name))


def is_only_structure(name: str, text: str | None) -> bool:
    """Tells whether the value only shows that an empty dictionary or a pointer file is there."""
    return text == EMPTY or name.endswith("checkpoint/model_checkpoint_path")


def _is_a_path(key: str, text: str) -> bool:
    if _ABSOLUTE.fullmatch(text):
        return True
    if key == "base_model_name_or_path":  # A name on a hub says which model the adapter is for.
        return False
    is_plain = key.endswith(("dir", "folder", "name_or_path"))
    return bool(_PATH_KEY.fullmatch(key)) and (is_plain or "/" in text)


def _is_a_time(text: str) -> bool:
    """Takes a date, or a count since 1970 of seconds or of their thousandths and so on."""
    if _DATE.search(text) or re.search(r"\d\d:\d\d", text):
        return True
    return bool(re.fullmatch(r"'?[1-4]\d{9}(\d{3}){0,3}(\.\d+)?'?", text))


def _value_of(text: str) -> object:
    try:
        return literal_eval(text) if len(text) < 10_000 else ...
    except (SyntaxError, ValueError):
        return ...


def _sorted(value: object) -> list[str]:
    return sorted(map(repr, value)) if isinstance(value, list) else []
