"""Handing a Redis or MongoDB URL to its driver, whose own errors can quote the password."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from langgraph_tigris._errors import ConfigurationError

_ENCODE = "Percent-encode any of @ : / ? # % [ ] in the user name, the password and the options."


@contextmanager
def parsing(url: object, *errors: type[Exception]) -> Iterator[str]:
    """Gives the URL as a driver wants it, and replaces the errors that say it is malformed."""
    scheme, _, rest = str(url).strip().partition("://")
    refusal = ConfigurationError(f"The {scheme.lower()}:// URL is malformed. Check its port and its options. {_ENCODE}")
    # The driver would take a part of the password for the host, and look it up.
    if re.search(r"[/?#].*@", rest, flags=re.DOTALL):
        raise refusal
    malformed: tuple[type[Exception], ...] = (ValueError, TypeError, *errors)
    try:
        yield f"{scheme.lower()}://{rest}"
    except malformed:
        raise refusal from None
