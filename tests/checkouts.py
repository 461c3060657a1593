"""Makes git checkouts for the tests of overlays and of bisecting."""

from shardproof._core.git import git


def commit(checkout, message, files):
    """`files` has the text of each that changes, or None for one that is deleted."""
    if not (checkout / ".git").exists():
        checkout.mkdir(parents=True, exist_ok=True)
        git(checkout, "init", "--quiet")
        git(checkout, "config", "user.name", "a test")
        git(checkout, "config", "user.email", "test@example.com")
        git(checkout, "config", "commit.gpgsign", "false")
    write(checkout, files)
    git(checkout, "add", "--all")
    git(checkout, "commit", "--quiet", "--allow-empty", "--message", message)
    return git(checkout, "rev-parse", "HEAD")


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).unlink() if text is None else (folder / name).write_text(text)


def contents(folder):
    return {x: (x.read_bytes(), x.stat().st_mtime_ns) for x in folder.rglob("*") if x.is_file()}
