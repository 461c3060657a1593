"""Finds the members of a zip archive by their position, so that large ones need not be copied."""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial

from shardproof._files.checksums import CRC32, Checksum
from shardproof._files.contents import NO_CHECKSUM, Checkpoint
from shardproof._files.files import Workspace, refuse_expansion
from shardproof._files.formats.marks import ZIP
from shardproof._files.regions import Region, read_ahead
from shardproof._state.arrays import CHUNK_BYTES, Damaged

_LOCAL_HEADER = struct.Struct("<4s22x2H")  # It ends with the lengths of two fields that follow it.
_UNREADABLE = 0x2061  # The flags of encrypted and of patched data.
_FOLDER = 0x10  # PyTorch reads nothing of a member with this attribute, and loads stray memory.
_ENTRY = struct.Struct("<28x3H12x")  # Of the directory, with the lengths of three such fields.
# The records at an archive's end. The last two are those of Zip64.
_END = struct.Struct("<4s4H2IH")
_LOCATOR = struct.Struct("<4sIQI")
_LARGE_END = struct.Struct("<4sQ4x2I4Q")
_SMALL_MEMBER = 1 << 16


def members_of(
    archive: Region, what: str, checkpoint: Checkpoint, workspace: Workspace
) -> dict[str, Region]:
    """Small members are verified now. The checksums of the others go into `checkpoint`."""
    try:
        with archive.open() as file, zipfile.ZipFile(file) as opened:
            _check_directory(archive, opened)
            infos = [each for each in opened.infolist() if not each.is_dir()]
            refuse_expansion(sum(each.file_size for each in infos), archive.size)
            # torch.save can be told to leave every checksum at 0.
            has_checksums = any(each.CRC for each in infos)
            ahead = read_ahead(infos, lambda x: [_start_of(x, archive)])
            members, failed = {}, []
            for info in ahead:
                member = members[info.filename] = _find(info, opened, archive, workspace)
                is_due = has_checksums and member.size <= _SMALL_MEMBER
                if is_due and zlib.crc32(member.read()) != info.CRC:
                    failed.append(info.filename)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
        raise Damaged(f"{what} is truncated or damaged: {error}") from None
    if len(members) < len(infos):
        raise ValueError("two members of the archive have the same name")
    if not has_checksums:
        checkpoint.not_read.append(NO_CHECKSUM.format(archive.path.name))
    # An array can still be read, and `diff` then shows which value was hit.
    checkpoint.problems += (f"{what} (member {name}) fails its checksum" for name in failed)
    for info in infos if has_checksums else ():
        if (member := members[info.filename]).size > _SMALL_MEMBER:
            checksum = Checksum(f"{what} (member {info.filename})", member, CRC32, info.CRC)
            checkpoint.checksums.append(checksum)
            members[info.filename] = checksum.region
    return members


def _start_of(info: zipfile.ZipInfo, archive: Region) -> Region:
    """Returns about where the member's header lies, with its data if that is small."""
    size = 256 + (info.compress_size if info.compress_size <= _SMALL_MEMBER else 0)
    return Region(archive.path, archive.offset + max(0, info.header_offset), size)


def _check_directory(archive: Region, opened: zipfile.ZipFile) -> None:
    """Python's reader ignores these fields, and PyTorch's refuses an archive if one is wrong."""
    end = archive.size - len(opened.comment) - _END.size
    _, disk, first_disk, here, total, size, start, _ = _END.unpack(
        archive.part(max(0, end), _END.size).read()
    )
    locator = archive.part(max(0, end - _LOCATOR.size), _LOCATOR.size).read()
    mark, _, position, disks = _LOCATOR.unpack(locator)
    if mark == b"PK\x06\x07":
        end -= _LOCATOR.size + _LARGE_END.size
        fields = _LARGE_END.unpack(archive.part(max(0, end), _LARGE_END.size).read())
        _, length, disk, first_disk, here, total, size, start = fields
        if (position, disks, length) != (end, 1, _LARGE_END.size - 12):
            raise zipfile.BadZipFile("the record at its end is inconsistent")
    count = len(opened.infolist())
    directory, length = archive.part(start, size).read() + bytes(_ENTRY.size), 0
    for _ in range(count):
        length += _ENTRY.size + sum(_ENTRY.unpack_from(directory, min(length, size)))
    if (disk, first_disk, here, total, length, start + size) != (0, 0, count, count, size, end):
        raise zipfile.BadZipFile("its directory is inconsistent")


def _find(
    info: zipfile.ZipInfo, opened: zipfile.ZipFile, archive: Region, workspace: Workspace
) -> Region:
    if info.flag_bits & _UNREADABLE or info.external_attr & _FOLDER:
        raise zipfile.BadZipFile(f"the directory's entry for {info.filename} has a wrong flag")
    if info.compress_type != zipfile.ZIP_STORED:
        with opened.open(info) as member:
            chunks: Iterator[bytes] = iter(partial(member.read, CHUNK_BYTES), b"")
            return workspace.store(chunks)
    if info.compress_size != info.file_size or info.volume > 1:
        raise zipfile.BadZipFile(f"the directory's entry for {info.filename} is inconsistent")
    name = info.orig_filename.encode("utf-8" if info.flag_bits & 0x800 else "cp437")
    header = archive.part(max(0, info.header_offset), _LOCAL_HEADER.size + len(name)).read()
    mark, length, further = _LOCAL_HEADER.unpack_from(header)
    if (mark, length, header[_LOCAL_HEADER.size :]) != (ZIP, len(name), name):
        raise zipfile.BadZipFile(f"the header of {info.filename} is inconsistent")
    return archive.part(info.header_offset + len(header) + further, info.file_size)
