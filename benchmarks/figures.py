"""Prints a figure beside its target."""


def show(name: str, value: float, least: float | None = None, most: float | None = None) -> None:
    met = (least is None or value >= least) and (most is None or value <= most)
    target = (
        f"at least {least:g}"
        if least is not None
        else f"at most {most:g}"
        if most is not None
        else ""
    )
    verdict = "" if not target else "met" if met else "MISSED"
    print(f"{name:84}{value:9.2f}  {target:14}{verdict}", flush=True)
