"""Reports the crash states: what held, and for each cause its windows, its picture and a remedy."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from shardproof._core.words import first_few, joined_with_and, plural
from shardproof._resume.crashes.causes import CrashCause
from shardproof._resume.crashes.judge import Judge
from shardproof._resume.crashes.picture import line_of, title_of
from shardproof._resume.crashes.remedies import remedy_for
from shardproof._resume.crashes.tried import TriedState
from shardproof._resume.findings import CrashWindow

_COMPARISON = "a job that resumes after a crash with the states that it had"
_MOST_LINES = 6
_TITLES = {
    "save-not-atomic": "the job cannot start after a kill inside a save",
    "save-loses-work": "after a kill inside a save, the job silently loses a complete save",
    "save-mixes-states": "after a kill in a save, the job resumes with a state that it never had",
    "save-not-durable": "the save does not survive a power cut",
    "cannot-save-again": "after a kill inside a save, the job resumes but fails at its next save",
    "preemption-breaks-save": "the job does not survive the notice of preemption",
    "full-disk-ignored": "the job does not survive a full disk",
    "async-save-not-copied": "the asynchronous save does not copy the state",
}
# What the job does, as said of several states and of one.
_DEEDS = {
    "cannot-start": ("cannot start", "cannot start"),
    "nothing": ("start from nothing", "starts from nothing"),
    "older": ("start from an older save", "starts from an older save"),
    "mixed": (
        "resume with a state that the job never had",
        "resumes with a state that it never had",
    ),
    "old": ("", "carries on without its save, and says nothing"),
}
_FAULTS_IN_WORDS = {
    "terminate": "SIGTERM",
    "disk-full": "a full disk",
    "kill": "the death of a rank",
    "late": "a late background writer",
}


def report(
    judge: Judge,
    tried: Sequence[TriedState],
    causes: Sequence[CrashCause],
    distinct: int,
    notes: Sequence[str],
) -> None:
    results = judge.job.results
    for note in notes:
        results.note(note)
    for _ in range(distinct):
        results.comparisons.count(_COMPARISON)
    if not causes:
        results.guarantees += _guarantees(tried)
        return
    for each in tried:
        each.number = judge.archive.add_state(each.recording.operations, each.state)
    judge.archive.write_index()
    for cause in causes:
        example = cause.example
        stop, folder = judge.stop_at(example.recording, example.state), judge.archive.folder
        stop.copy_to(kept := folder.with_name(f"state-of-{cause.name}"))
        cause.run.start = stop._replace(folder=kept, build=None)
        by_save = _by_save(cause.states)
        alike = [[x for x in tried if x.save is own[0].save] for own in by_save]
        results.fail_after_crashes(
            cause.name,
            _TITLES[cause.name],
            remedy_for(cause.name, example.recording.operations),
            cause.run,
            list(_windows(cause, tried)),
            [line_of(own) for own in alike[:_MOST_LINES]],
            (folder, example.number),
        )


def _guarantees(tried: Sequence[TriedState]) -> Iterator[str]:
    recorded = [each for each in tried if not each.recording.origin]
    first = recorded[0].recording
    numbers = [first.saves.index(each) + 1 for each in Judge.saves_to_try(first)]
    saves = f"saves {joined_with_and([*map(str, numbers)])}"
    for words, is_power_cut in ("a kill", False), ("a power cut", True):
        if count := len({id(x.outcome) for x in recorded if bool(x.state.words) == is_power_cut}):
            yield (
                f"in {plural(count, 'state')} that {words} can leave in {saves}, it resumes from "
                "the new save or the last complete one"
            )
    trials = {each.recording for each in tried if each.recording.origin}
    counts = {k: sum(x.fault.kind == k for x in trials) for k in _FAULTS_IN_WORDS}
    faults = [f"{_FAULTS_IN_WORDS[k]} at {plural(v, 'point')}" for k, v in counts.items() if v]
    if faults:
        yield f"it also does so after {joined_with_and(faults)}"


def _by_save(states: Sequence[TriedState]) -> list[list[TriedState]]:
    groups: defaultdict[int, list[TriedState]] = defaultdict(list)
    for each in states:
        groups[id(each.save)].append(each)
    return list(groups.values())


def _windows(cause: CrashCause, tried: Sequence[TriedState]) -> Iterator[CrashWindow]:
    if cause.name == "cannot-save-again":
        example, run = cause.example, cause.run
        after = example.recording.operations[example.state.point - 1].words
        words = f"{title_of(example)}, killed after {after}: {run.error or run.failure}"
        yield CrashWindow(f"{words} (state {example.number})", cause.name, is_loud=True)
        return
    for own in _by_save(cause.states):
        for verdict in dict.fromkeys(each.verdict for each in own):
            failing = [each for each in own if each.verdict == verdict]
            is_power_cut = bool(failing[0].state.words)
            alike = [
                x for x in tried if x.save is own[0].save and bool(x.state.words) == is_power_cut
            ]
            parts = sorted({part for each in failing for part in each.outcome.wrong_parts})
            signature = " ".join([cause.name, verdict, *parts])
            yield CrashWindow(_window(failing, len(alike)), signature, verdict == "cannot-start")


def _window(failing: list[TriedState], count: int) -> str:
    first, last = failing[0], failing[-1]
    operations, several, one = first.recording.operations, *_DEEDS[first.verdict]
    numbers = first_few([str(each.number) for each in failing], 4)
    example = next((each for each in failing if not each.state.cut), first)
    detail = f": {example.outcome.problem}" if example.outcome.problem else ""
    states = f"state{'s' if failing[1:] else ''} {numbers}"
    if count == 1:
        return f"{title_of(first)}, the job {one} ({states}){detail}"
    if first.state.words:
        point = first.state.point
        when = (
            f"if the power fails after {operations[point - 1].words} and loses {first.state.words}"
        )
        share = f"{len(failing)} of {count} states {several} ({states})"
        return f"{title_of(first)}, {share}, for example {when}{detail}"
    begins = operations[first.state.point - (not first.state.cut)].words
    later = (operations[at] for at in range(last.state.point, last.save.places.stop))
    ends = next((f"until {each.words}" for each in later if each.kind != "sync"), "to its end")
    share = f"{len(failing)} of {count} states {several}"
    return f"{title_of(first)}, from {begins} {ends}, {share} ({states}){detail}"
