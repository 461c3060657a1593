"""The rules by which a file is neither read nor compared. Each result names those that applied."""

import re

from shardproof._files.stores import StorePath

# Each goes on from "Left out as".
BOOKKEEPING = "the format's own bookkeeping"
LOGS = "logs and notes"
OLDER = "older saves"
NEWER = "later than the save that would be loaded"
OF_OTHER_TOOLS = "other tools' files"
UNFINISHED = "unfinished saves"
LINKS = "links to what was read"
SPECIAL = "no regular files"
NEVER_LOADED = "never loaded on a resume"

ORBAX_UNFINISHED = ".orbax-checkpoint-tmp"
_RULES = {
    OF_OTHER_TOOLS: r"\._.*|\.(DS_Store|git.*|cache|ipynb_checkpoints|nfs\w+|idea|vscode)"
    r"|Thumbs\.db|__pycache__|__MACOSX|lost\+found|wandb|\..*\.crc|.*\.lock|.*_\$folder\$",
    UNFINISHED: rf".*({re.escape(ORBAX_UNFINISHED)}.*|[._](tmp|temp|partial))|tmp[-_].*"
    r"|\.tmp\w+",
    LOGS: r"events\.out\.tfevents.*|.*\.(log|md|out|err|png)|(all|train|eval|test)_results\.json"
    r"|(.*[-_])?(log|logs|loss|losses|history|metrics|results|summary)\.(txt|json|jsonl|csv)",
    NEVER_LOADED: r"training_args\.bin|zero_to_(fp32|torch)\.py",
}
_PATTERNS = {rule: re.compile(pattern, re.DOTALL) for rule, pattern in _RULES.items()}
_LOG_FOLDERS = re.compile("metrics|logs?")
_OF_ARRAYS = re.compile(
    r".*\.(pt|pth|ckpt|pkl|pickle|bin|safetensors|np[yz]|h5|hdf5|keras|msgpack|index|distcp|ocdbt|tar)"
    r"|.*-values",
    re.DOTALL | re.IGNORECASE,
)


def rule_for(entry: StorePath) -> str | None:
    """A job may save into a folder of logs too, and then that folder is read."""
    if _LOG_FOLDERS.fullmatch(entry.name) and entry.is_dir():
        return None if any(_OF_ARRAYS.fullmatch(x.name) for x in entry.files_below()) else LOGS
    return rule_for_name(entry.name)


def rule_for_name(name: str) -> str | None:
    return next((rule for rule, pattern in _PATTERNS.items() if pattern.fullmatch(name)), None)


def is_log(name: str) -> bool:
    """Tells whether another process may write to it without changing the checkpoint."""
    return rule_for_name(name) in (LOGS, OF_OTHER_TOOLS) or bool(_LOG_FOLDERS.fullmatch(name))
