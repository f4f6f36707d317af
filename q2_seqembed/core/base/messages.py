"""Formatting of counts and lists for error messages and reports."""

from collections import Counter
from collections.abc import Iterable
from itertools import islice


def format_examples(names: Iterable[object], max_count: int = 3) -> str:
    """Quote the first `max_count` of `names`: `'a', 'b', 'c', ...`."""
    quoted_names = [repr(str(name)) for name in islice(names, max_count + 1)]
    return ", ".join(
        [*quoted_names[:max_count], "..."] if len(quoted_names) > max_count else quoted_names
    )


def format_count(quantity: int, noun: str, plural: str = "") -> str:
    """Format `quantity` with the singular or plural of `noun`: `1 sample`, `1,200 samples`."""
    return f"{quantity:,} {noun if quantity == 1 else plural or noun + 's'}"


def format_value_counts(values: Iterable[str]) -> str:
    """Format the frequency of each value, in descending order: `too short (12), no reads (1)`."""
    return ", ".join(
        f"{value} ({frequency:,})" for value, frequency in Counter(values).most_common()
    )
