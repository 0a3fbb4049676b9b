"""Reads ZIP archives that may be forged to unpack without end."""

from __future__ import annotations

import zipfile


def unpacked(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    """Unpack a member, to no more than the size that it declares, which the caller must have checked."""
    # zipfile puts no bound on what its other methods unpack, nor on a `read` that is given no size.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise zipfile.BadZipFile(f"{member.filename!r} is compressed by a method other than deflate")
    with archive.open(member) as file:
        return file.read(member.file_size + 1)
