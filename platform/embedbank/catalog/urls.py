"""The URL of a PostgreSQL catalog, in which `${NAME}` reads the environment."""

import os
import re

import sqlalchemy as sa

from embedbank.errors import InputError

DRIVER = "postgresql+psycopg"
_PASSWORD = re.compile(r"(?P<user>[^:/]+://[^:/]*):(?P<password>.*?)(?P<place>@[^@?]*(\?.*)?)", re.DOTALL)
"""A password lasts until the last @ before any options."""
_VARIABLE = re.compile(r"\$\{(\w+)\}")


def parse_url(text: str) -> sa.URL:
    """Parse a user's URL. A password that is read from the environment is taken as it is, with no percent-decoding.

    >>> parse_url("postgres://ann:p@ss%21@db/shop").password
    'p@ss!'
    """
    unset = [name for name in _VARIABLE.findall(text) if name not in os.environ]
    if unset:
        raise InputError(f"The catalog's URL reads the environment variable {unset[0]}, which is not set.")
    rest, variable = split_password_variable(text)
    try:
        url = sa.make_url(escape_password(os.path.expandvars(rest)))
    except (sa.exc.ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("postgresql", "postgres"):
        raise InputError("The catalog must be a URL such as postgresql://user@host/database, or left out for SQLite.")
    return url.set(drivername=DRIVER, password=variable and os.path.expandvars(variable))


def split_password_variable(text: str) -> tuple[str, str | None]:
    """If the password is a variable that is set, return the URL without it, and the variable. Else the URL and None."""
    parts = _PASSWORD.fullmatch(text)
    if parts is None or os.path.expandvars(parts["password"]) == parts["password"]:
        return text, None
    return parts["user"] + parts["place"], parts["password"]


def escape_password(text: str) -> str:
    """Percent-encode any @ in the password, which SQLAlchemy would take for the start of the host."""
    parts = _PASSWORD.fullmatch(text)
    return text if parts is None else f"{parts['user']}:{parts['password'].replace('@', '%40')}{parts['place']}"


def printable(url: sa.URL) -> str:
    """The URL for a message: without its password, or the options, among which a password may be too."""
    return url.set(query={}).render_as_string(hide_password=True)
