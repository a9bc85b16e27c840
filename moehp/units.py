"""Numbers as people type them, and as people like to read them."""

import math
import re
import unicodedata
from contextlib import suppress
from typing import Any

from moehp.errors import MoehpError, quote

_SUFFIXES = {"": 1.0, "k": 1e3, "m": 1e6, "b": 1e9, "g": 1e9, "t": 1e12}
_PLAIN = re.compile(r"[0-9]+(?:\.[0-9]*)?(?:e[+-]?[0-9]+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?:[, '\u2019]\d{3})+(?![\d,])")
_DECIMAL = re.compile(r"([+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?) ?([kmbgt]?)")
_POWER = re.compile(r"(?:(\d+(?:\.\d+)?) ?[x*\u00d7] ?)?(\d+)(?:\^|\*\*)([+-]?\d+(?:\.\d+)?)")
_SUPERSCRIPT = re.compile("[\u207b\u2070\u00b9\u00b2\u00b3\u2074-\u2079]+")
_LARGEST = 1e40


def parse_number(text: str) -> float:
    """Read 159e9, 159B, 2T, 2^20, 159_000_000_000, 159,000,000,000 or 1/64."""
    if _PLAIN.fullmatch(text) and math.isfinite(value := float(text)):  # most cells of a table
        return value
    # NFKC alone would turn a superscript exponent into more digits.
    clean = unicodedata.normalize("NFKC", _SUPERSCRIPT.sub(r"^\g<0>", text))
    top, slash, bottom = clean.lower().replace("\u2212", "-").partition("/")
    try:
        value = _term(top) / _term(bottom) if slash else _term(top)
    except (ValueError, ArithmeticError):
        value = math.nan
    if not math.isfinite(value):
        raise MoehpError(
            f"{quote(text)} is not a finite number. Write it like 0.25, 3e-4, 159B, 2^20 or 1/64."
        )
    return value


def _term(text: str) -> float:
    text = text.strip().replace("_", "")
    if grouped := _GROUPED.match(text):
        text = re.sub(r"[^\d+-]", "", grouped[0]) + text[grouped.end() :]
    if match := _DECIMAL.fullmatch(text):
        return float(match[1]) * _SUFFIXES[match[2]]
    if match := _POWER.fullmatch(text):
        return float(match[1] or 1) * math.pow(float(match[2]), float(match[3]))
    raise ValueError(text)


def parse_positive(value: str | float) -> float:
    number = parse_number(str(value))
    if number <= 0:
        raise MoehpError(f"{quote(value)} is not positive. Give a number above zero.")
    if not 1 / _LARGEST < number < _LARGEST:
        raise MoehpError(f"{quote(value)} is beyond any training run. Check its exponent.")
    return number


def parse_whole(value: str | float) -> int:
    """A count that has to be exact, so 4k (4000 or 4096?) is refused."""
    number = parse_positive(value)
    if str(value).strip()[-1].isalpha():
        raise MoehpError(
            f"{quote(value)} could count in 1000s or in 1024s. Write it out, like 4096 or 2^12."
        )
    if not number.is_integer():
        raise MoehpError(f"{quote(value)} is not a whole number. Give a count, like 8.")
    return int(number)


def as_counts(value: Any) -> Any:
    """A config's 768.0 or "768" as 768, in a list too. Any other value stays as it is."""

    def count(entry: object) -> object:
        with suppress(ValueError):
            if isinstance(entry, float | str) and float(entry).is_integer():
                return int(float(entry))
        return entry

    return list(map(count, value)) if isinstance(value, list) else count(value)


def parse_share(value: str | float) -> float:
    """A share of a whole, as 0.25% or 0.0025."""
    text = str(value).strip()
    number = parse_number(text[:-1]) / 100 if text.endswith("%") else parse_number(text)
    if not 0 <= number <= 1:
        raise MoehpError(f"{quote(value)} is not between 0 and 1. Write it like 10% or 0.1.")
    return number


def format_count(value: float) -> str:
    """324M, 12.2B, 2T: three significant digits."""
    value = float(f"{value:.3g}")
    if value >= 1e15:
        return format_scientific(value)
    for suffix, size in (("T", 1e12), ("B", 1e9), ("M", 1e6), ("K", 1e3)):
        if value >= size:
            return f"{value / size:.3g}{suffix}"
    return f"{value:.3g}"


def format_scientific(value: float, digits: int = 3) -> str:
    """6.92e-4. The point is always there, so that YAML reads it as a number."""
    mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
    return f"{mantissa}e{int(exponent)}"


def format_ratio(value: float) -> str:
    return "1" if value == 1 else f"1/{1 / value:.4g}" if value <= 0.5 else f"{value:.3g}"


def format_factor(value: float) -> str:
    """A ratio of two quantities, as 0.946x or 1,240x."""
    return f"{value:,.0f}x" if 100 <= value < 1e9 else f"{value:.3g}x"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def rounded(value: float, digits: int = 7) -> float:
    """To significant digits, for files that people read."""
    return float(f"{value:.{digits}g}")
