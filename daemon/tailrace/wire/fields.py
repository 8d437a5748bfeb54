"""Kernels that turn one column's located fields into Arrow buffers. NULL becomes zero or empty."""

import numpy as np

from tailrace.model.arrow import MICROS_PER_DAY, ZERO_DATE, ZERO_DATETIME
from tailrace.wire.kernel import (
    Bytes,
    Ints,
    OutBytes,
    OutInts,
    copy,
    helper,
    kernel,
    load,
    load8,
    load16,
    load32,
    load_big,
    signed,
    store,
    store8,
    store32,
)
from tailrace.wire.packets import NULL, split_span

# The encodings that `read_numbers` knows.
UNSIGNED, SIGNED, BIG_ENDIAN, LOG_YEAR = range(4)
# The encodings that `read_times` knows.
RESULT_DATE, RESULT_DATETIME, RESULT_TIME, LOG_DATE, LOG_DATETIME, LOG_TIMESTAMP, LOG_TIME = range(
    7
)

_SECOND = 1_000_000
_POWERS_OF_TEN = tuple(10**power for power in range(10))
_LIMB = 0xFFFFFFFF


@kernel
def read_numbers(data: Bytes, spans: Ints, encoding: int, out: OutBytes, size: int) -> None:
    for row in range(len(spans)):
        value = 0
        if spans[row] != NULL:
            at, length = split_span(spans[row])
            value = load(data, at, length)
            if encoding == SIGNED:
                value = signed(value, length)
            elif encoding == BIG_ENDIAN:
                value = load_big(data, at, length)
            elif encoding == LOG_YEAR and value:
                value += 1900
        store(out, row * size, value, size)


@kernel
def _measure_strings(spans: Ints, padded_length: int, offsets: OutInts) -> int:
    total = offsets[0] = 0
    for row in range(len(spans)):
        if spans[row] != NULL:
            total += max(split_span(spans[row])[1], padded_length)
        offsets[row + 1] = total
    return total


@kernel
def _read_strings(data: Bytes, spans: Ints, offsets: Ints, out: OutBytes) -> None:
    for row in range(len(spans)):
        if spans[row] != NULL:
            start, length = split_span(spans[row])
            for at in range(copy(out, offsets[row], data, start, length), offsets[row + 1]):
                store8(out, at, 0)


def gather(data: Bytes, spans: Ints, padded_length: int = 0) -> tuple[Ints, Bytes]:
    """The spans' offsets and bytes, end to end. Zeros fill each to `padded_length`."""
    offsets = np.empty(len(spans) + 1, np.int64)
    out = np.empty(_measure_strings(spans, padded_length, offsets), np.uint8)
    _read_strings(data, spans, offsets, out)
    return offsets, out


@helper
def _days(year: int, month: int, day: int) -> tuple[int, bool]:
    """Days since 1970 and True, or the day number of an irregular date and False."""
    leap = year & 3 == 0 and (year % 100 != 0 or year % 400 == 0)
    last_day = (29 if leap else 28) if month == 2 else 30 + ((month + (month >> 3)) & 1)
    if year == 0 or month == 0 or day == 0 or day > last_day:
        return (year * 13 + month) * 32 + day, False
    # Counting years from March puts the leap day last.
    if month <= 2:
        year, month = year - 1, month + 12
    days = 365 * year + (year >> 2) - year // 100 + year // 400 + (153 * (month - 3) + 2) // 5
    return days + day - 719469, True


@helper
def _date(year: int, month: int, day: int) -> int:
    days, regular = _days(year, month, day)
    return days if regular else ZERO_DATE + days


@helper
def _datetime(year: int, month: int, day: int, micros: int) -> int:
    days, regular = _days(year, month, day)
    return days * MICROS_PER_DAY + micros + (0 if regular else ZERO_DATETIME)


@helper
def _clock(hours: int, minutes: int, seconds: int) -> int:
    return ((hours * 60 + minutes) * 60 + seconds) * _SECOND


@helper
def _result_clock(data: Bytes, at: int, length: int) -> int:
    if length < 3:
        return 0
    micros = load32(data, at + 3) if length > 3 else 0
    return _clock(load8(data, at), load8(data, at + 1), load8(data, at + 2)) + micros


@helper
def _result_time(data: Bytes, at: int, length: int, encoding: int) -> int:
    """Results leave out trailing parts that are zero."""
    if encoding == RESULT_TIME:
        if length == 0:
            return 0
        micros = load32(data, at + 1) * MICROS_PER_DAY + _result_clock(data, at + 5, length - 5)
        return -micros if load8(data, at) else micros
    year = month = day = 0
    if length:
        year, month, day = load16(data, at), load8(data, at + 2), load8(data, at + 3)
    if encoding == RESULT_DATE:
        return _date(year, month, day)
    return _datetime(year, month, day, _result_clock(data, at + 4, length - 4))


@helper
def _log_time(data: Bytes, at: int, length: int, encoding: int) -> int:
    if encoding == LOG_DATE:
        packed = load(data, at, 3)
        return _date(packed >> 9, packed >> 5 & 15, packed & 31)
    whole_size = 5 if encoding == LOG_DATETIME else 4 if encoding == LOG_TIMESTAMP else 3
    fraction_size = length - whole_size
    unit: int = _POWERS_OF_TEN[6 - 2 * fraction_size]
    if encoding == LOG_TIME:
        # One biased number, so that a negative time borrows across the point.
        biased = load_big(data, at, length) - (1 << (8 * length - 1))
        whole, fraction = abs(biased) >> 8 * fraction_size, abs(biased) & ~(-1 << 8 * fraction_size)
        micros = _clock(whole >> 12 & 1023, whole >> 6 & 63, whole & 63) + fraction * unit
        return -micros if biased < 0 else micros
    whole = load_big(data, at, whole_size)
    micros = load_big(data, at + whole_size, fraction_size) * unit
    if encoding == LOG_TIMESTAMP:
        return whole * _SECOND + micros if whole else ZERO_DATETIME
    months = whole >> 22 & 0x1FFFF
    micros += _clock(whole >> 12 & 31, whole >> 6 & 63, whole & 63)
    return _datetime(months // 13, months % 13, whole >> 17 & 31, micros)


@kernel
def read_times(data: Bytes, spans: Ints, encoding: int, out: OutBytes, size: int) -> None:
    for row in range(len(spans)):
        value = 0
        if spans[row] != NULL:
            at, length = split_span(spans[row])
            if encoding < LOG_DATE:
                value = _result_time(data, at, length, encoding)
            else:
                value = _log_time(data, at, length, encoding)
        store(out, row * size, value, size)


@helper
def append_digits(out: OutBytes, start: int, size: int, digits: int, count: int) -> None:
    """Append up to nine decimal digits to the little-endian number in `out[start:start + size]`."""
    carry, factor = digits, _POWERS_OF_TEN[count]
    for at in range(start, start + size, 4):
        carry += load32(out, at) * factor
        store32(out, at, carry)
        carry >>= 32


@helper
def negate(out: OutBytes, start: int, size: int) -> None:
    carry = 1
    for at in range(start, start + size, 4):
        carry += load32(out, at) ^ _LIMB
        store32(out, at, carry)
        carry >>= 32


@kernel
def read_text_decimals(data: Bytes, spans: Ints, scale: int, out: OutBytes, size: int) -> bool:
    """`out` starts as zeros. False if a value's digits after the point aren't `scale`."""
    for row in range(len(spans)):
        if spans[row] == NULL:
            continue
        start, length = split_span(spans[row])
        digits = count = found_scale = 0
        for at in range(start, start + length):
            character = load8(data, at)
            if character >= ord("0"):
                digits, count = digits * 10 + character - ord("0"), count + 1
                if count == 9:
                    append_digits(out, row * size, size, digits, count)
                    digits = count = 0
            elif character == ord("."):
                found_scale = start + length - at - 1
        if found_scale != scale:
            return False
        append_digits(out, row * size, size, digits, count)
        if load8(data, start) == ord("-"):
            negate(out, row * size, size)
    return True


@helper
def group_size(digits: int) -> int:
    return min((digits + 1) // 2, 4)


@helper
def read_group(data: Bytes, start: int, at: int, digits: int) -> int:
    """One group of the packed DECIMAL at `start`."""
    length = group_size(digits)
    value = load_big(data, at, length)
    # The top bit is set on a positive number. A negative one has every bit inverted.
    if at == start:
        value ^= 0x80 << 8 * (length - 1)
    return value ^ ~(-1 << 8 * length) if load8(data, start) < 0x80 else value


@kernel
def read_packed_decimals(data: Bytes, spans: Ints, groups: Ints, out: OutBytes, size: int) -> None:
    """`groups` comes from `decimal_groups`, and `out` starts as zeros."""
    for row in range(len(spans)):
        if spans[row] == NULL:
            continue
        start = at = split_span(spans[row])[0]
        for group in range(len(groups)):
            digits = read_group(data, start, at, groups[group])
            append_digits(out, row * size, size, digits, groups[group])
            at += group_size(groups[group])
        if load8(data, start) < 0x80:
            negate(out, row * size, size)


def decimal_groups(precision: int, scale: int) -> list[int]:
    """The digits in each group of a packed DECIMAL: nine at a time, outwards from the point."""
    whole = precision - scale
    groups = [whole % 9, *[9] * (whole // 9 + scale // 9), scale % 9]
    return [digits for digits in groups if digits]
