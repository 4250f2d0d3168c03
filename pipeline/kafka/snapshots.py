"""A catalog on the topic: whole, or as its difference from the last whole one."""

import hashlib
from compression import zstd
from dataclasses import dataclass
from functools import cached_property

# A smaller catalog is always sent whole, which workers of release 0.1.0 can read too.
MIN_BYTES_FOR_A_DELTA = 2**21
_WINDOW_LOG = 30


@dataclass(frozen=True)
class Snapshot:
    version: int
    slot: int
    payload: bytes
    base: Snapshot | None = None
    """The whole snapshot from which the payload is the difference, if it is one."""

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.payload).hexdigest()

    @cached_property
    def data(self) -> bytes:
        if self.base is None:
            return self.payload
        options = {zstd.DecompressionParameter.window_log_max: _WINDOW_LOG}
        return zstd.decompress(self.payload, self.base.as_prefix(), options)  # type: ignore[arg-type]

    def followed_by(self, version: int, data: bytes, whole: bool) -> Snapshot:
        """Return a delta, or a whole snapshot once the catalog has moved far from the last one.

        Two slots of keys alternate for each kind, so compaction keeps the last during a write.
        """
        base, parameter = self.base or self, zstd.CompressionParameter
        if not whole and len(data) >= MIN_BYTES_FOR_A_DELTA:
            options = {
                parameter.compression_level: 1,
                parameter.enable_long_distance_matching: True,
                parameter.window_log: min((2 * len(data)).bit_length(), _WINDOW_LOG),
                parameter.checksum_flag: True,
            }
            delta = zstd.compress(data, options=options, zstd_dict=base.as_prefix())  # type: ignore[arg-type]
            if 3 * len(delta) < len(data):
                return Snapshot(version, 1 - self.slot, delta, base)
        return Snapshot(version, 1 - base.slot, data)

    def as_prefix(self) -> tuple[zstd.ZstdDict, int]:
        return zstd.ZstdDict(self.payload, is_raw=True).as_prefix
