"""Records the file operations of any command, as `check-resume --kill` does of a save."""

from contextlib import ExitStack

from shardproof._resume.command import Command
from shardproof._resume.crashes.archive import CrashArchive
from shardproof._resume.crashes.faults import LiveFault
from shardproof._resume.crashes.recorder import FolderRecorder
from shardproof._resume.crashes.recording import RecordingFollower
from shardproof._resume.crashes.states import after_a_kill, after_a_power_cut, tree_of


class RecordedCommand:
    def __init__(self, scratch, *words):
        (scratch / "record").mkdir()
        self.archive, self._scratch = CrashArchive(scratch / "record"), scratch
        command = Command(list(map(str, words)), [], scratch, scratch / "job")
        command.hang_limit = 120
        recorder = FolderRecorder(self.archive, command.folder)
        with ExitStack() as cleanup:
            command.open_gate(cleanup)
            follower = RecordingFollower(recorder, LiveFault(), None, lambda _: False)
            self.run = command.run("", 1, 1, None, follower)
        assert self.run.status == 0, self.run.output
        self.operations = recorder.operations
        self.words = [each.words.removeprefix("the ") for each in self.operations]

    def after_a_kill(self):
        return self._folders(after_a_kill, range(len(self.operations)))

    def after_a_power_cut_at_the_end(self):
        return self._folders(after_a_power_cut, range(len(self.operations), len(self.operations)))

    def _folders(self, crash, places):
        found = []
        for state, _ in crash(self.operations, places, lambda _: False):
            folder = self._scratch / f"state-{len(list(self._scratch.iterdir()))}"
            tree_of(self.archive, self.operations, state).build(folder)
            found.append(contents_of(folder))
        return found


def contents_of(folder):
    """A link is its target, and a folder is None."""
    return {
        str(x.relative_to(folder)): (
            str(x.readlink()) if x.is_symlink() else None if x.is_dir() else x.read_bytes()
        )
        for x in folder.rglob("*")
    }
