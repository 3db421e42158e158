"""The shell's variables and `.env`, side by side, for the mistakes that merging them would hide."""

import os
import re
from collections.abc import Callable, Container, Mapping
from typing import Any

from dotenv import dotenv_values
from dotenv.parser import Binding, parse_stream
from dotenv.variables import Variable, parse_variables

from langgraph_tigris._errors import ConfigurationError

PREFIX = "LANGGRAPH_TIGRIS_"
CREDENTIALS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
# Kubernetes sets these for each Service whose name starts as ours does, and images often carry a version.
_OF_THE_PLATFORM = re.compile(r".*_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT|PORT_\d+_\w+|VERSION)")
# Taking an empty one of these for unset would turn a protection off.
_PROTECTIONS = (f"{PREFIX}ENCRYPTION_KEYS", f"{PREFIX}ALLOW")


class Environment:
    def __init__(self, env_file: Any) -> None:
        self._bindings: list[Binding] = []
        self.shell, self.file = _by_name(os.environ), dict[str, str]()
        if not (env_file and os.path.isfile(env_file)):
            return
        try:
            with open(env_file, encoding="utf-8-sig") as file:
                self._bindings = list(parse_stream(file))
            self.file = _by_name(dotenv_values(env_file, encoding="utf-8-sig"))
        except (OSError, UnicodeError) as error:
            raise ConfigurationError(f".env cannot be read ({type(error).__name__}). Save it as UTF-8.") from None

    def check(self, known: Container[str]) -> None:
        """Each of these mistakes would send the state to the local folder, or leave it unencrypted."""
        for binding in self._bindings:
            self._check_line(binding)
        for name in (*self.shell, *self.file):
            if name.startswith(PREFIX) and name not in known and not _OF_THE_PLATFORM.fullmatch(name):
                raise ConfigurationError(f"{name} is not a setting. `langgraph-tigris env` lists them.")
        for name in _PROTECTIONS:
            self.refuse_if_empty(name)

    def refuse_if_empty(self, name: str) -> None:
        values = [source[name] for source in (self.shell, self.file) if name in source]
        if values and not any(values):
            raise ConfigurationError(f"{name} is set, but empty. Give it its value, or remove it.")

    def _check_line(self, binding: Binding) -> None:
        """python-dotenv skips a line that it cannot parse, and puts nothing in the place of an unset ${NAME}."""
        text, line = binding.original
        if PREFIX in text.upper() and (binding.error or (binding.key is not None and binding.value is None)):
            line += text[: len(text) - len(text.lstrip())].count("\n")
            raise ConfigurationError(f".env line {line} is not NAME=value. Check its equals sign and quotes.")
        name = (binding.key or "").upper()
        if not name.startswith(PREFIX) or self.shell.get(name):
            return
        for part in parse_variables(binding.value or ""):
            if isinstance(part, Variable) and part.default is None and not self._has(part.name):
                raise ConfigurationError(f"{name} in .env uses ${{{part.name}}}, which is not set.")

    def _has(self, name: str) -> bool:
        return bool(self.shell.get(name.upper()) or self.file.get(name.upper()))

    def credentials(self, given: Mapping[str, Any]) -> dict[str, str]:
        """From the first source that has a key. One source's token does not go with another's key."""
        if keywords := {name: given[name] for name in CREDENTIALS if name in given}:
            return _whole(keywords, lambda name: f"{name}=", "the keywords")
        for source, where in ((self.shell, "the environment"), (self.file, ".env")):
            found = {name: source[name.upper()] for name in CREDENTIALS if source.get(name.upper())}
            if found.keys() - {"aws_session_token"}:
                whole = _whole(found, str.upper, where)
                # boto3 reads the shell's itself, and again when they expire, unless it is given a profile.
                return {} if source is self.shell and not self.profile else whole
        return {}

    @property
    def profile(self) -> str | None:
        """The one in `.env`. boto3 reads the shell's itself."""
        return None if self.shell.get("AWS_PROFILE") else self.file.get("AWS_PROFILE") or None


def _by_name(variables: Mapping[str, str | None]) -> dict[str, str]:
    return {name.upper(): (value or "").strip() for name, value in variables.items()}


def _whole(credentials: dict[str, str], spell: Callable[[str], str], where: str) -> dict[str, str]:
    for name in CREDENTIALS[:2]:
        if name not in credentials:
            raise ConfigurationError(
                f"{spell(next(iter(credentials)))} is in {where}, but {spell(name)} is not. Credentials come whole "
                "from one place."
            )
    return credentials
