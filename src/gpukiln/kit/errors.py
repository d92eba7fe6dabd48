"""The kit's one error."""

from collections.abc import Iterable


class KitError(Exception):
    """Something the user can mend. The message gives the cause and the remedy."""


def not_found(what: str, places: Iterable[object], remedy: str) -> KitError:
    """The error for a failed search, listing every place tried."""
    listing = "".join(f"\n  {place}" for place in dict.fromkeys(map(str, places)))
    return KitError(f"{what}. Looked in:{listing}\n{remedy}")
