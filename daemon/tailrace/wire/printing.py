"""Kernel helpers that print a value as the server does. Each returns the offset after it."""

import numpy as np

from tailrace.wire.fields import group_size, read_group
from tailrace.wire.kernel import Bytes, OutBytes, helper, load8, store8, store16, subroutine

_BASE64 = tuple(b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/")
_BYTES_PER_LINE = 57
_POWERS_OF_TEN = tuple(10**power for power in range(19))


@subroutine
def print_digits(value: int, width: int, out: OutBytes, at: int) -> int:
    """An unsigned 64-bit number, with zeros in front to fill `width`."""
    magnitude, ten = np.uint64(value), np.uint64(10)
    count, rest = 1, magnitude // ten
    while rest:
        count, rest = count + 1, rest // ten
    end = at + max(count, width)
    for index in range(end - 1, at - 1, -1):
        store8(out, index, ord("0") + np.int64(magnitude % ten))
        magnitude //= ten
    return end


@helper
def print_signed(value: int, out: OutBytes, at: int) -> int:
    return print_digits(abs(value), 1, out, store8(out, at, ord("-")) if value < 0 else at)


@helper
def print_hex(value: int, width: int, out: OutBytes, at: int) -> int:
    while value >> 4 * width:
        width += 1
    for shift in range(4 * width - 4, -1, -4):
        digit = value >> shift & 15
        at = store8(out, at, digit + (ord("0") if digit < 10 else ord("a") - 10))
    return at


@subroutine
def print_decimal(data: Bytes, start: int, digits: int, scale: int, out: OutBytes, at: int) -> int:
    """A packed DECIMAL."""
    if load8(data, start) < 0x80:
        at = store8(out, at, ord("-"))
    first, source = at, start
    while digits > 0:
        count = (digits - scale - 1) % 9 + 1 if digits > scale else min(9, digits)
        value = read_group(data, start, source, count)
        if digits == scale:
            at = store8(out, store8(out, at, ord("0")) if at == first else at, ord("."))
        if value or at > first:
            at = print_digits(value, count if at > first else 1, out, at)
        digits, source = digits - count, source + group_size(count)
    return store8(out, at, ord("0")) if at == first else at


@subroutine
def print_date(packed: int, out: OutBytes, at: int) -> int:
    """The date of a time in the server's in-memory form."""
    months = packed >> 46
    at = store8(out, print_digits(months // 13, 4, out, at), ord("-"))
    at = store8(out, print_digits(months % 13, 2, out, at), ord("-"))
    return print_digits(packed >> 41 & 31, 2, out, at)


@subroutine
def print_clock(packed: int, hour_mask: int, out: OutBytes, at: int) -> int:
    if packed < 0:
        packed, at = -packed, store8(out, at, ord("-"))
    at = store8(out, print_digits(packed >> 36 & hour_mask, 2, out, at), ord(":"))
    at = store8(out, print_digits(packed >> 30 & 63, 2, out, at), ord(":"))
    at = store8(out, print_digits(packed >> 24 & 63, 2, out, at), ord("."))
    return print_digits(packed & 0xFFFFFF, 6, out, at)


@subroutine
def print_base64(data: Bytes, start: int, length: int, out: OutBytes, at: int) -> int:
    """Its line breaks are escaped for JSON."""
    for done in range(0, length, 3):
        if done and done % _BYTES_PER_LINE == 0:
            at = store16(out, at, ord("\\") | ord("n") << 8)
        size, bits = min(3, length - done), 0
        for index in range(size):
            bits |= load8(data, start + done + index) << 16 - 8 * index
        for index in range(4):
            at = store8(out, at, _BASE64[bits >> 18 - 6 * index & 63] if index <= size else 61)
    return at


@helper
def _print_scaled(digits: int, scale: int, out: OutBytes, at: int) -> int:
    unit: int = _POWERS_OF_TEN[min(scale, 18)]
    at = print_digits(digits // unit, 1, out, at)
    return print_digits(digits % unit, scale, out, store8(out, at, ord("."))) if scale else at


@helper
def reprint_double(text: Bytes, start: int, end: int, out: OutBytes, at: int) -> int:
    """Take the shortest digits from `text`, and lay them out as the server does in JSON."""
    digits = count = zeros = point = exponent = 0
    in_fraction = in_exponent = exponent_is_negative = False
    for index in range(start, end):
        character = load8(text, index)
        if character == ord("-") and index == start:
            at = store8(out, at, character)
        elif character < ord("0"):
            in_fraction |= character == ord(".")
            exponent_is_negative |= character == ord("-")
        elif character > ord("9"):
            in_exponent = True
        elif in_exponent:
            exponent = exponent * 10 + character - ord("0")
        elif character == ord("0") and not digits:
            point -= in_fraction
        else:
            zeros, point = zeros + 1, point + (not in_fraction)
            if character != ord("0"):
                digits = digits * _POWERS_OF_TEN[zeros] + character - ord("0")
                count, zeros = count + zeros, 0
    point += -exponent if exponent_is_negative else exponent
    if -15 < point < count:
        return _print_scaled(digits, count - point, out, at)
    if 0 <= point <= 15:
        return _print_scaled(digits * _POWERS_OF_TEN[point - count + 1], 1, out, at)
    at = store8(out, _print_scaled(digits, count - 1, out, at), ord("e"))
    return print_signed(point - 1, out, at)
