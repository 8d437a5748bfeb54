"""Applies the changes that MySQL logs in place of a JSON value under PARTIAL_JSON."""

import json
import re
from typing import NamedTuple

from tailrace.wire.json_text import INT32, LARGE_ARRAY, LARGE_OBJECT, LITERAL, OPAQUE, STRING
from tailrace.wire.packets import parse_length
from tailrace.wire.rows import Malformed

_REPLACE, _INSERT, _REMOVE = range(3)
_LEG = re.compile(r'\.("(?:\\.|[^"\\])*"|[^.\["]+)|\[(last)?-?(\d*)\]', re.DOTALL)
_SCALAR_SIZES = {4: 1, 5: 2, 6: 2, 7: 4, 8: 4, 9: 8, 10: 8, 11: 8}
_MISFIT = "a partial JSON update doesn't fit the value before it"


class _Value(NamedTuple):
    """In binary JSON. A container's offsets count from its own start, so it can be moved."""

    type: int
    body: bytes


def apply_diffs(document: bytes, diffs: bytes) -> bytes:
    root, at = _Value(document[0], document[1:]), 0
    while at < len(diffs):
        operation, value = diffs[at], root
        size, at = parse_length(diffs, at + 1)
        path, at = diffs[at + 1 : at + size].decode(), at + size  # Less its "$".
        if operation != _REMOVE:
            size, at = parse_length(diffs, at)
            value, at = _Value(diffs[at], diffs[at + 1 : at + size]), at + size
        root = _edit(root, path, operation, value) if path else value
    return bytes([root.type]) + root.body


def _edit(container: _Value, path: str, operation: int, value: _Value) -> _Value:
    leg, is_object = _LEG.match(path), container.type <= LARGE_OBJECT
    if not leg or container.type > LARGE_ARRAY or is_object != bool(leg[1]) or operation > _REMOVE:
        raise Malformed(_MISFIT)
    keys, values = _unpack(container)
    if is_object:
        key = (json.loads(leg[1]) if leg[1][0] == '"' else leg[1]).encode()
        index = sum((len(other), other) < (len(key), key) for other in keys)
        exists = keys[index : index + 1] == [key]
    else:
        index = len(values) - 1 - int(leg[3] or 0) if leg[2] else int(leg[3])
        exists = 0 <= index < len(values)
    rest = path[leg.end() :]
    if operation == _INSERT and not rest and not (is_object and exists):
        values.insert(max(index, 0), value)
        keys[index:index] = [key] if is_object else []
    elif not exists:
        raise Malformed(_MISFIT)
    elif operation == _REMOVE and not rest:
        del values[index], keys[index : index + 1]
    else:
        values[index] = _edit(values[index], rest, operation, value) if rest else value
    return _pack(keys, values, is_object)


def _number(data: bytes, at: int, size: int) -> int:
    if at + size > len(data):
        raise Malformed(_MISFIT)
    return int.from_bytes(data[at : at + size], "little")


def _is_inline(type: int, width: int) -> bool:
    return LITERAL <= type < INT32 + (2 if width == 4 else 0)


def _unpack(container: _Value) -> tuple[list[bytes], list[_Value]]:
    body, width = container.body, 4 if container.type & 1 else 2
    count, at, keys, values = _number(body, 0, width), 2 * width, [], []
    for _ in range(count if container.type <= LARGE_OBJECT else 0):
        start = _number(body, at, width)
        keys.append(body[start : start + _number(body, at + width, 2)])
        at += width + 2
    for entry in range(at, at + count * (width + 1), width + 1):
        type = body[entry]
        start = entry + 1 if _is_inline(type, width) else _number(body, entry + 1, width)
        values.append(_Value(type, body[start : _end_of(type, body, start)]))
    return keys, values


def _end_of(type: int, data: bytes, start: int) -> int:
    if type <= LARGE_ARRAY:
        width = 4 if type & 1 else 2
        return start + _number(data, start + width, width)
    if type not in (STRING, OPAQUE):
        return start + _SCALAR_SIZES[type]
    at, size, shift = start + (type == OPAQUE), 0, 0
    while data[at] & 0x80:
        size, shift, at = size | (data[at] & 0x7F) << shift, shift + 7, at + 1
    return at + 1 + (size | data[at] << shift)


def _pack(keys: list[bytes], values: list[_Value], is_object: bool) -> _Value:
    """Always in the large form, which holds anything."""
    entries, contents = bytearray(), bytearray()
    base = 8 + 6 * len(keys) + 5 * len(values)
    for key in keys:
        entries += (base + len(contents)).to_bytes(4, "little") + len(key).to_bytes(2, "little")
        contents += key
    for type, body in values:
        if _is_inline(type, 4):
            entries += bytes([type]) + body.ljust(4, b"\0")[:4]
        else:
            entries += bytes([type]) + (base + len(contents)).to_bytes(4, "little")
            contents += body
    header = len(values).to_bytes(4, "little") + (base + len(contents)).to_bytes(4, "little")
    return _Value(LARGE_OBJECT if is_object else LARGE_ARRAY, header + entries + contents)
