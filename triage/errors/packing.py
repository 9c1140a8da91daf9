"""Compression against a fingerprint's sample, so that what its failures share is stored once."""

import threading
from functools import lru_cache

import zstandard

from triage.errors.models.groups import Fingerprint

_LEVEL = 1
_thread = threading.local()  # a compressor serves one thread at a time


@lru_cache(maxsize=512)
def _dictionary(fingerprint_id: int) -> zstandard.ZstdCompressionDict:
    sample = Fingerprint.objects.values_list("sample", flat=True).get(pk=fingerprint_id)
    return zstandard.ZstdCompressionDict(bytes(sample), dict_type=zstandard.DICT_TYPE_RAWCONTENT)


def _compressor(fingerprint_id: int) -> zstandard.ZstdCompressor:
    parameters = zstandard.ZstdCompressionParameters.from_level(
        _LEVEL, hash_log=11, chain_log=11, window_log=16
    )
    return zstandard.ZstdCompressor(dict_data=_dictionary(fingerprint_id), compression_params=parameters)


def pack(data: bytes, fingerprint_id: int) -> bytes:
    if not hasattr(_thread, "compressor"):
        _thread.compressor = lru_cache(maxsize=256)(_compressor)
    packed: bytes = _thread.compressor(fingerprint_id).compress(data)
    return packed


def unpack(packed: bytes, fingerprint_id: int) -> bytes:
    if not hasattr(_thread, "decompressor"):
        _thread.decompressor = lru_cache(maxsize=256)(_decompressor)
    data: bytes = _thread.decompressor(fingerprint_id).decompress(packed)
    return data


def _decompressor(fingerprint_id: int) -> zstandard.ZstdDecompressor:
    return zstandard.ZstdDecompressor(dict_data=_dictionary(fingerprint_id))
