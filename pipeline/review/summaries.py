"""The words of a decision's summary."""

from collections.abc import Sequence

_MOST_NAMED = 5


def plural(count: int, noun: str = "image") -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(f"“{name}”" for name in names[:_MOST_NAMED]) + more


def side_effects(followers: int, emptied: Sequence[str]) -> str:
    """Return the clauses for what a decision did beyond what was asked."""
    text = f"; {plural(followers, 'look-alike')} followed" if followers else ""
    if emptied:
        text += f"; {listed(emptied)} ended"
    return text
