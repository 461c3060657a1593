"""Draws, for the page, the operations of one save on a line, with the verdict on each state."""

from collections.abc import Sequence

from shardproof._report.report import CrashMark, SaveLine, SaveStation
from shardproof._resume.crashes.tried import TriedState


def title_of(tried: TriedState) -> str:
    recording = tried.recording
    if recording.origin:
        return f"when {recording.fault.words}"
    pruning = ", which prunes" if recording.prunes(tried.save) else ""
    return f"in save {recording.saves.index(tried.save) + 1}{pruning}{recording.fault.order}"


def line_of(tried: Sequence[TriedState]) -> SaveLine:
    """Takes the states of one save. The writes to one file share a station."""
    operations, places = tried[0].recording.operations, tried[0].save.places
    marks: dict[int, list[CrashMark]] = {}
    for each in tried:
        state = each.state
        words = f"a power cut loses {state.words}" if state.words else ""
        words = f"the write is cut after {state.cut:,} bytes" if state.cut else words
        mark = CrashMark(number=each.number, verdict=each.verdict, words=words)
        marks.setdefault(state.point - (not state.cut), []).append(mark)
    stations = [("the start", marks.get(places.start - 1, []))]
    for at in places:
        words = operations[at].words.removeprefix("the ")
        if words == stations[-1][0]:
            stations[-1][1].extend(marks.get(at, []))
        elif at in marks or operations[at].kind != "write":
            stations.append((words, marks.get(at, [])))
    return SaveLine(
        title=title_of(tried[0]),
        stations=[SaveStation(operation=words, marks=own) for words, own in stations],
    )
