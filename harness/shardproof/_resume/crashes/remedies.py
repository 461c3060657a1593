"""Says how to repair a save, in the terms of the framework whose files it writes."""

from collections.abc import Sequence

from shardproof._resume.crashes.tree import RecordedOperation

_COMMIT = (
    "Write the save under a temporary name. When every rank has finished, let one rank rename it "
    "into place, and only then move a pointer or remove an older save."
)
_BY_CAUSE = {
    "save-not-durable": (
        "Call os.fsync on each file and on the new folder before the rename, and on the parent "
        "folder after it. Remove an older save only then."
    ),
    "cannot-save-again": "Remove what an unfinished save has left, before the next one begins.",
    "preemption-breaks-save": (
        "Let the handler of SIGTERM only set a flag. Look at the flag between two steps, and save "
        "there in the usual way."
    ),
    "full-disk-ignored": (
        "Let the error of a failed write end the job, or at least report it. Never rename, point "
        "to or prune for a save that has failed."
    ),
    "async-save-not-copied": (
        "Copy the tensors before the next step, as with copy.deepcopy, since state_dict returns "
        "the live ones. Give the background writer only the copy."
    ),
}
# By a part of a file's name. It chooses only the advice, and never a verdict.
_BY_FRAMEWORK = {
    "trainer_state.json": (
        "The Trainer writes straight into checkpoint-N, and resumes from the highest N. Let a "
        "callback rename each complete save, and resume only from those, as "
        "examples/resume/safe_hf_trainer.py does."
    ),
    ".distcp": (
        "With DCP, give dcp.save a temporary checkpoint_id and rename that on rank 0, as "
        "examples/resume/safe_torch_dcp.py does."
    ),
    "_mht_": (
        "TFRA names the new checkpoint as the latest before every rank has written its tables. "
        "Save into a temporary folder and rename that on rank 0 after a barrier, as "
        "examples/resume/safe_tfra_horovod.py does."
    ),
    ".data-0": "With TensorFlow, give each save a new prefix, as CheckpointManager does.",
}


def remedy_for(cause: str, operations: Sequence[RecordedOperation]) -> str:
    paths = {each.path for each in operations}
    advice = next((v for k, v in _BY_FRAMEWORK.items() if any(k in x for x in paths)), "")
    is_of_the_files = cause not in _BY_CAUSE or cause == "save-not-durable"
    return f"{_BY_CAUSE.get(cause, _COMMIT)} {advice if is_of_the_files else ''}".strip()
