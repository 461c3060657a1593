"""The rules by which a file is neither read nor compared. Each result names those that applied."""

import re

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
# A job may save into such a folder too, so files of weights are still read there.
LOG_FOLDERS = re.compile("metrics|logs?")


def rule_for(name: str) -> str | None:
    return next((rule for rule, pattern in _PATTERNS.items() if pattern.fullmatch(name)), None)


def is_log(name: str) -> bool:
    """Tells whether another process may write to it without changing the checkpoint."""
    return rule_for(name) in (LOGS, OF_OTHER_TOOLS) or bool(LOG_FOLDERS.fullmatch(name))
