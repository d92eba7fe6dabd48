"""The versions of nightlies. pip and conda must put them in the same order."""

from datetime import datetime

from packaging.version import Version

LARGEST_STAMP = 2**31 - 1  # conda's limit on a run of digits, by CEP 33


def stamp(time: datetime) -> int:
    """The year, the day of the year and the minute, as YYDDDHHMM. A month and its day would not fit."""
    return int(f"{time:%y%j%H%M}")


def version(own: Version, number: int, *, post: bool) -> str:
    """The nightly of a project whose own version is `own`.

    1.0.devN sorts below 1.0, which may have been released. With `post` it is 1.0.post0.devN: above 1.0, and below
    whatever comes next. A version such as 1.1.dev0 already names a release that is still to come.
    """
    release = own.public.partition(".dev")[0]
    if post and not own.is_devrelease:
        next_post = 0 if own.post is None else own.post + 1
        release = f"{release.partition('.post')[0]}.post{next_post}"
    return f"{release}.dev{number}"
