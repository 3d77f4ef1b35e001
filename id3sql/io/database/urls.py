"""A database's URL: its parts, and what may be shown of it."""

from __future__ import annotations

import re
from urllib.parse import unquote

from id3sql.core.errors import Id3SqlError
from id3sql.core.sql import literals

_SCHEME = re.compile(r"(postgres|sqlite|duckdb)(?:(?<=postgres)ql|(?<=sqlite)3)?(?:\+\w+)?:/", re.IGNORECASE)
_SERVER = re.compile(
    r"(?P<scheme>[\w+]+)://"
    r"(?:(?P<user>[^:/?]*)(?::(?P<password>(?:(?!\?\w+=)[^/])*))?@)?"
    r"(?P<hosts>(?:(?:\[[\w:.%]+\]|[\w.%-]*)(?::\d+)?(?:,|(?=[/?]|\Z)))+)"
    r"(?:/(?P<dbname>[^?@=]*))?"
    r"(?:\?(?P<query>[\w%]+=[^&]*(?:&[\w%]+=[^&]*)*)?)?"
)
_UNSAFE = re.compile(r"://|:.*@|(password|pwd)\s*=", re.IGNORECASE | re.DOTALL)
_STRING = re.compile(r"'(?:[^']|'')*'")
_PASSWORD = re.compile(
    r"(?P<before>://[^:/@\s]*:(?=[^/\s]*@)|(?:password|pwd)\s*=\s*)"
    r"(?P<password>(?<=:)[^/\s]*(?=@)|''.*?''|[^\s;&']+)",
    re.IGNORECASE,
)


def database_of(url: str) -> str | None:
    """'postgres', 'sqlite' or 'duckdb', if the text starts as such a URL."""
    match = _SCHEME.match(url)
    return match[1].lower() if match else None


def may_hold_password(text: str) -> bool:
    """Whether the text is a PostgreSQL URL, or any other URL with a password."""
    return database_of(text) == "postgres" or bool(re.match(r"[\w+]+:/+([^/]*:[^/]*@|.*[?&]password=)", text))


def shown(location: str) -> str:
    """A path or URL without any password. In a malformed URL that could be anywhere, so little is left."""
    if match := _SERVER.fullmatch(location):
        user = f"{match['user']}@" if match["user"] else ""
        return f"{match['scheme']}://{user}{match['hosts']}/{match['dbname'] or ''}"
    if _UNSAFE.search(location):
        scheme = re.match(r"[\w+]+:/", location)
        return f"{scheme[0]}/..." if scheme else "..."
    return location


def masked(sql: str, users_query: str) -> str:
    """`sql` without the passwords of the connection strings that the user's query gives, as to `dblink`."""
    for string in _STRING.findall(literals.finished(users_query)):
        sql = sql.replace(string, without_passwords(string))
    return sql


def without_passwords(text: str) -> str:
    return _PASSWORD.sub(r"\g<before>***", text)


def postgres_parameters(url: str) -> dict[str, str]:
    """libpq's keywords. It is not given the URL, because its errors quote what it cannot parse."""
    match = _SERVER.fullmatch(url)
    if match is None:
        raise malformed_url()
    addresses = [re.split(r":(?=\d+$)", address) + [""] for address in match["hosts"].split(",")]
    parameters = {
        **{name: match[name] for name in ("user", "password", "dbname")},
        "host": ",".join(address[0].strip("[]") for address in addresses),
        "port": ",".join(address[1] for address in addresses),
        **dict(pair.split("=", 1) for pair in (match["query"] or "").split("&") if pair),
    }
    return {unquote(name): unquote(value) for name, value in parameters.items() if value}


def malformed_url() -> Id3SqlError:
    return Id3SqlError(
        "The URL is malformed, or has an option that PostgreSQL does not know. Write it as "
        "postgresql://user:password@host:5432/database?sslmode=require, with %2F for a / in the password, "
        "%3F for a ? and %26 for an &."
    )
