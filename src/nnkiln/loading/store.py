"""Where one model's or primitive's records are looked for: the user's blob, then the folder."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from nnkiln.errors import InvalidBlob
from nnkiln.loading import images
from nnkiln.program import blob
from nnkiln.program.cache import CacheOption, open_cache


class Store:
    """A blob holds records under the keys that the folder uses.

    So one that was made for another CPU or with other options simply lacks what is asked for.
    `cache` is the option, with the folder resolved.
    """

    def __init__(self, cache: CacheOption, cache_blob: object) -> None:
        self._folder = open_cache(cache)
        self.cache: CacheOption = self._folder.folder if self._folder else False
        self._subject: bytes | None = None
        self._given: dict[bytes, Any] = {}
        if cache_blob is not None:
            opened = blob.unseal_copy(cache_blob)
            self._subject = opened.subject
            if isinstance(opened.content, dict):
                self._given = opened.content

    def require_subject(self, subject: bytes, what: str) -> None:
        if self._subject not in (None, subject):
            raise InvalidBlob(f"the blob was made for another {what}")
        images.adopt_runtime(self._given)

    def was_given(self, key: bytes) -> bool:
        return key in self._given

    def get(self, key: bytes) -> Any:
        """The record, or None."""
        if key in self._given or self._folder is None:
            return self._given.get(key)
        return self._folder.get(key)

    def put(self, key: bytes, label: str, record: Any) -> Any:
        """Gives the stored form if there is one, since its weights are shared."""
        return (self.get(key) if self.offer(key, label, record) else None) or record

    def offer(
        self, key: bytes, label: str, record: object, confirm: Callable[[], None] = lambda: None
    ) -> bool:
        """Whether the folder took it; see `Cache.put`."""
        self._given.pop(key, None)  # it proved stale
        return self._folder is not None and self._folder.put(key, label, record, confirm)

    def export(self, subject: bytes, records: Mapping[bytes, object]) -> bytes:
        """A blob of `records`, and of all that was given."""
        everything = {**self._given, **records, **images.runtime_record(self.cache)}
        return blob.seal(subject, dict(sorted(everything.items())))
