"""Checkpoints, and the records that they cover, under Object Lock."""

import gzip
import re

from pydantic import ValidationError

from callgate.aws.archive import Archive
from callgate.domain.checkpoint import Checkpoint
from callgate.domain.jsontext import digest

MAX_NUMBER = 10**12 - 1

# Any other object, such as a folder made by hand, is passed over: the lock may not let anyone remove it.
_NAME = re.compile(r"(checkpoints|excerpts/[^/]+)/\d{12}-\d+\.json")


class Forged(Exception):
    """Somebody else has written to the bucket."""


class Checkpoints:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive

    @property
    def public_key(self) -> bytes:
        return self._archive.public_key

    def latest(self) -> Checkpoint | None:
        return self._read(_folder(None))

    def numbered(self, number: int, tenant: str | None) -> Checkpoint | None:
        return self._read(_name(number, tenant))

    def add(self, checkpoint: Checkpoint) -> Checkpoint:
        """Sign and keep it. If another of its number came first, that one is given."""
        signed = checkpoint.model_copy(update={"signature": self._archive.sign(checkpoint.message)})
        name = _name(checkpoint.number, checkpoint.tenant)
        return signed if self._archive.add(name, signed.model_dump_json().encode()) else self._read(name) or signed

    def keep_records(self, chain: str, first: int, last: int, lines: bytes) -> None:
        # With the digest, a name that is taken is known to hold these very records.
        name = f"records/{chain}/{first:012}-{last:012}-{digest(lines[-200:].hex())[:8]}.jsonl.gz"
        self._archive.add(name, gzip.compress(lines, compresslevel=3, mtime=0))

    def _read(self, prefix: str) -> Checkpoint | None:
        if (stored := self._archive.first_under(prefix, _NAME)) is None:
            return None
        name, text = stored
        try:
            found = Checkpoint.model_validate_json(text)
        except ValidationError:
            raise Forged(name) from None
        # Under a later name, a copy of an early checkpoint would free all records since.
        if _name(found.number, found.tenant) != name or not found.is_signed_by(self.public_key):
            raise Forged(name)
        return found


def _folder(tenant: str | None) -> str:
    return f"excerpts/{tenant}/" if tenant else "checkpoints/"


def _name(number: int, tenant: str | None) -> str:
    """S3 lists upwards only, so the names count down."""
    return f"{_folder(tenant)}{MAX_NUMBER - number:012}-{number}.json"
