"""Writes a report as JUnit XML, with a test case for each suite and each known or fixed finding."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from shardproof._core.progress import printable
from shardproof._report.report import Report, fails_run
from shardproof._report.text import describe_doubt, describe_finding


def junit_xml(report: Report) -> str:
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name="shardproof", time=str(report.seconds))

    # It is unique to the job, so that the files of a matrix of jobs can be merged.
    environments = "-to-".join(filter(None, [report.environment, report.restore_environment]))
    classname = printable(f"shardproof.{report.system}.{environments}")

    def add_case(name: str, seconds: float = 0) -> Element:
        name = printable(name)
        return SubElement(suite, "testcase", classname=classname, name=name, time=str(seconds))

    def add_outcome(case: Element, tag: str, texts: list[str]) -> None:
        message = printable(texts[0].partition("\n")[0])
        details = {"message": message} | ({} if tag == "skipped" else {"type": tag})
        SubElement(case, tag, details).text = "\n\n".join(texts)

    failing = list(filter(fails_run, report.findings))
    ran = {result.name for result in report.suites}
    for result in report.suites:
        case = add_case(result.name, result.seconds)
        failures = [describe_finding(report, each) for each in failing if each.suite == result.name]
        doubts = [describe_doubt(each) for each in report.undecided if each.suite == result.name]
        if failures or doubts:
            add_outcome(case, "failure" if failures else "error", failures + doubts)
        elif not result.cases:
            add_outcome(case, "skipped", ["no case ran"])
    if doubts := [describe_doubt(each) for each in report.undecided if each.suite not in ran]:
        add_outcome(add_case("run"), "error", doubts)
    for finding in report.findings:
        if finding not in failing:
            case = add_case(finding.id)
            if finding.status == "known":
                add_outcome(case, "skipped", [describe_finding(report, finding)])
    counted = {"tests": "", "failures": "/failure", "errors": "/error", "skipped": "/skipped"}
    for name, path in counted.items():
        suite.set(name, str(len(suite.findall(f"testcase{path}"))))
    root.attrib = {name: suite.attrib[name] for name in ("tests", "failures", "errors", "time")}
    indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + tostring(root, "unicode") + "\n"
