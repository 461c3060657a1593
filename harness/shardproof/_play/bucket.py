"""Checkpoints on an S3 server. A folder mirrors the objects, which are then treated as files."""

from functools import cached_property
from io import BytesIO
from pathlib import Path, PurePosixPath

from minio import Minio

from shardproof._cases.steps import Move
from shardproof._play.disk import Disk, Stamps
from shardproof._processes.servers import RunningServer


class MirroredBucket(Disk):
    def __init__(self, workdir: Path, server: RunningServer) -> None:
        super().__init__(workdir / "mirror of objects", None)
        self._server = server
        self._name = str(server.server.bucket)
        self._lead = f"s3://{self._name}/"
        self._mirrored: Stamps = {}  # The mirror's files, when it last equalled the bucket.
        self._versions: dict[PurePosixPath, object] = {}  # The objects, at that time.

    def publish(self) -> None:
        self._list()

    def move(self, step: Move) -> None:
        super().move(step)
        # TensorFlow marks each folder with an empty object, which has no file in the mirror.
        left = self._client.list_objects(self._name, f"{step.folder}/", recursive=True)
        for marker in list(left) if step.do == "move" else ():
            self._client.remove_object(self._name, str(marker.object_name))

    def _list(self) -> Stamps:
        self._upload_changes()
        self._download_changes()
        self._mirrored = super()._list()
        return self._mirrored

    def _upload_changes(self) -> None:
        files = super()._list()
        for path in self._mirrored.keys() - files.keys():
            self._client.remove_object(self._name, str(path))
        for path in (path for path, stamp in files.items() if self._mirrored.get(path) != stamp):
            content = self.inside(path).read_bytes()
            self._client.put_object(self._name, str(path), BytesIO(content), len(content))

    def _download_changes(self) -> None:
        objects = self._client.list_objects(self._name, recursive=True)
        files = (each for each in objects if not each.is_dir)
        versions: dict[PurePosixPath, object] = {
            PurePosixPath(str(each.object_name)): (each.etag, each.last_modified) for each in files
        }
        for path in self._versions.keys() - versions.keys():
            self.inside(path).unlink(missing_ok=True)
        for path, version in versions.items():
            if self._versions.get(path) != version:
                self.inside(path).parent.mkdir(parents=True, exist_ok=True)
                content = self._client.get_object(self._name, str(path)).data
                self.inside(path).write_bytes(content)
        self._versions = versions

    @cached_property
    def _client(self) -> Minio:
        given = self._server.variables
        return Minio(
            f"127.0.0.1:{self._server.port}",
            access_key=given["AWS_ACCESS_KEY_ID"],
            secret_key=given["AWS_SECRET_ACCESS_KEY"],
            region=given["AWS_REGION"],
            secure=False,
        )
