"""A store behind a URL, such as a bucket of S3, which fsspec reads by ranges.

fsspec finds the credentials where the store's own tools do. No key leads above the folder in which
the URL's last name lies, so nothing that a checkpoint names is ever fetched from elsewhere.
"""

import re
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from shardproof._core.errors import MissingPackage, UsageError
from shardproof._core.threads import in_threads
from shardproof._files.stores import Status, StorePath

T = TypeVar("T")
_PAGE = 1 << 15  # Small reads, such as those of headers, are made and kept in pages of this size.
_MOST_PAGES = 2048
_SMALL_READ = 4 * _PAGE
_PAUSES = (0.2, 1.0)  # Before each further try, in seconds. The libraries have their own tries too.
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs"}
_SECRETS = re.compile(r"(?<=://)[^/@\s]*@|(?<=[^\s?])\?[^\s'\"]*=[^\s'\"]*")
_VERSIONS = ("ETag", "etag", "generation")
_TIMES = ("LastModified", "last_modified", "mtime")


def path_of_url(url: str) -> StorePath:
    store = RemoteStore(url)
    return StorePath(store.given, store)


class RemoteStore:
    block_bytes = 8 << 20
    at_once = 8

    def __init__(self, url: str) -> None:
        self._url = _SECRETS.sub("", url).rstrip("/")
        self._protocol = re.split(r":", url)[0].lower()
        self._system, path = self._trying(self._url, lambda: _open(url, self._protocol))
        # A signed URL has a query, in which a slash means nothing.
        is_http = self._protocol in ("http", "https")
        path, self._mark, self._query = path.partition("?") if is_http else (path, "", "")
        above, slash, name = path.rstrip("/").rpartition("/")
        self._above, self.given = above + slash, PurePosixPath("/", name)
        self._seen: dict[PurePosixPath, Status | None] = {}
        self._names: dict[PurePosixPath, list[str]] = {}
        self._read: set[PurePosixPath] = set()
        self._pages: dict[tuple[PurePosixPath, int], bytes] = {}
        self._lock = threading.Lock()

    def status(self, key: PurePosixPath) -> Status | None:
        if key not in self._seen:
            if self.given in key.parents:
                if (parent := self.status(key.parent)) and parent.is_folder:
                    self.names_in(key.parent)
                return self._seen.get(key)
            is_wanted = key == self.given or self._has_neighbours
            self._seen[key] = self._asked_status(key) if is_wanted else None
        return self._seen[key]

    def names_in(self, folder: PurePosixPath) -> list[str]:
        if folder not in self._names:
            listed = self._listing(folder)
            for name, each in listed.items():
                self._seen.setdefault(folder / name, each)
            self._names[folder] = sorted(listed)
        return self._names[folder]

    def read(self, key: PurePosixPath, offset: int, size: int) -> bytes:
        self._read.add(key)
        if not 0 < size <= _SMALL_READ:
            return self._fetched(key, offset, size)
        pages = [self._page((key, number)) for number in _pages_of(offset, size)]
        return b"".join(pages)[offset % _PAGE :][:size]

    def expect(self, reads: Iterable[tuple[PurePosixPath, int, int]]) -> None:
        wanted = {(key, x): 0 for key, offset, size in reads for x in _pages_of(offset, size)}
        missing = [page for page in wanted if page not in self._pages][: _MOST_PAGES // 2]
        for _ in in_threads(self._page, missing, self.at_once):
            pass

    def changed(self) -> PurePosixPath | None:
        self._system.invalidate_cache()
        listed = {
            x: self._listing(x) for x in {key.parent for key in self._read} & set(self._names)
        }
        for key in sorted(self._read):
            is_listed = key.parent in listed and key != self.given
            now = listed[key.parent].get(key.name) if is_listed else self._asked_status(key)
            if not _is_unchanged(self._seen.get(key), now):
                return key
        return None

    def link_target(self, key: PurePosixPath) -> None:
        return None

    def resolve(self, key: PurePosixPath) -> PurePosixPath:
        return key

    def shown(self, key: PurePosixPath) -> str:
        if key.is_relative_to(self.given):
            return "/".join([self._url, *key.relative_to(self.given).parts])
        return self._url.rpartition("/")[0] + str(key)

    def local_path(self, key: PurePosixPath) -> Path | None:
        return None

    def for_tensorstore(self, folder: PurePosixPath) -> dict[str, Any]:
        bucket, _, path = self._path(folder).partition("/")
        place = {"bucket": bucket, "path": f"{path}/" if path else ""}
        if _EXTRAS.get(self._protocol) == "gs":
            return {"driver": "gcs", **place}
        if _EXTRAS.get(self._protocol) != "s3":
            raise UsageError(f"TensorStore reads Orbax's arrays from S3 and GCS, not {self._url}")
        client = self._system.s3.meta
        if client.endpoint_url.endswith(".amazonaws.com"):
            return {"driver": "s3", **place}
        own = {"endpoint": client.endpoint_url, "aws_region": client.region_name or "us-east-1"}
        return {"driver": "s3", **place, **own}

    @property
    def _has_neighbours(self) -> bool:
        """An index or a prefix needs the files beside it. A folder or a bucket needs nothing."""
        status = self.status(self.given)
        return not (status and status.is_folder) and self._above not in ("", f"{self._protocol}://")

    def _path(self, key: PurePosixPath) -> str:
        return f"{self._above}{str(key)[1:]}{self._mark}{self._query}"

    def _asked_status(self, key: PurePosixPath) -> Status | None:
        try:
            return _status_of(self._trying(key, lambda: self._system.info(self._path(key))))
        except FileNotFoundError:
            return None

    def _listing(self, folder: PurePosixPath) -> dict[str, Status]:
        path = self._path(folder).rstrip("/")
        try:
            entries = self._trying(folder, lambda: self._system.ls(path, detail=True))
        except FileNotFoundError:
            return {}
        # Some tools mark a folder with an empty object of the folder's own name.
        named = ((each["name"].rstrip("/"), each) for each in entries)
        found = {name.rpartition("/")[2]: _status_of(x) for name, x in named if name != path}
        return {name: each for name, each in found.items() if name not in ("", ".", "..")}

    def _page(self, page: tuple[PurePosixPath, int]) -> bytes:
        if (content := self._pages.get(page)) is None:
            content = self._fetched(page[0], page[1] * _PAGE, _PAGE)
            with self._lock:
                self._pages[page] = content
                if len(self._pages) > _MOST_PAGES:
                    del self._pages[next(iter(self._pages))]
        return content

    def _fetched(self, key: PurePosixPath, offset: int, size: int) -> bytes:
        status = self.status(key)
        stop = min(offset + size, status.size if status else 0)

        def fetch() -> bytes:
            content: bytes = self._system.cat_file(self._path(key), start=offset, end=stop)
            if len(content) != stop - offset:
                raise OSError(f"{len(content):,} bytes came for a range of {stop - offset:,}")
            return content

        try:
            return self._trying(key, fetch) if stop > offset else b""
        except FileNotFoundError:
            return b""

    def _trying(self, key: PurePosixPath | str, request: Callable[[], T]) -> T:
        """Each library has errors of its own, and none of them says anything of the checkpoint."""
        for pause in (*_PAUSES, None):
            try:
                return request()
            except (FileNotFoundError, UsageError):
                raise
            except Exception as error:
                if pause is None or isinstance(error, PermissionError | ValueError):
                    name = key if isinstance(key, str) else self.shown(key)
                    cause = _SECRETS.sub("", " ".join(str(error).split()))[:300]
                    cause = cause or type(error).__name__
                    raise UsageError(f"cannot read {name}: {cause}") from None
                time.sleep(pause)
        raise AssertionError


def _open(url: str, protocol: str) -> tuple[Any, str]:
    try:
        from fsspec.core import url_to_fs

        system, path = url_to_fs(url)
    except ImportError as error:
        extra = _EXTRAS.get(protocol, "urls")
        raise MissingPackage(
            f"a {protocol}:// URL needs the extra {extra!r}, as in `pip install '.[{extra}]'` in a "
            f"clone of shardproof: {error}"
        ) from None
    system.invalidate_cache()  # fsspec hands out the same object again, with what it had listed.
    return system, path


def _status_of(entry: dict[str, Any]) -> Status:
    modified = next((entry[name] for name in _TIMES if name in entry), 0)
    seconds = modified.timestamp() if hasattr(modified, "timestamp") else modified
    return Status(
        entry["type"] == "directory",
        entry.get("size") or 0,
        int(seconds * 1e9) if isinstance(seconds, int | float) else 0,
        next((entry[name] for name in _VERSIONS if name in entry), None),
    )


def _is_unchanged(before: Status | None, now: Status | None) -> bool:
    """A listing and a request for one object give its time with different precision."""
    if before and now and before.version and now.version:
        return (before.size, before.version) == (now.size, now.version)
    return before == now


def _pages_of(offset: int, size: int) -> range:
    return range(offset // _PAGE, (offset + size - 1) // _PAGE + 1)
