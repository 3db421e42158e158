"""Settings from the environment and `.env`, and the serializer that they ask for."""

import os
from collections.abc import Iterable
from typing import Annotated, Any

from dotenv.parser import parse_stream
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import AliasChoices, BeforeValidator, Field, PositiveFloat, PositiveInt, SecretStr, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from langgraph_tigris._errors import ConfigurationError, InvalidArgumentError
from langgraph_tigris._format.ciphers import KeyRing

PREFIX = "LANGGRAPH_TIGRIS_"
LOCAL_FOLDER = "./.langgraph-tigris"


def _split(text: Any) -> Any:
    return [part.strip() for part in text.split(",") if part.strip()] if isinstance(text, str) else text


def _setting(about: str, example: str, *names: str, default: Any = None) -> Any:
    alias = AliasChoices(*names) if names else None
    return Field(default, description=about, examples=[example], validation_alias=alias)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=PREFIX,
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        str_strip_whitespace=True,
        extra="ignore",
    )

    # A database's URL holds its password.
    url: SecretStr | None = _setting("Where threads go: a bucket, a folder, sqlite:/// or postgresql://.", "my-bucket")
    store_url: SecretStr | None = _setting("Where the store goes, if not in the same place.", "my-bucket/memory")
    fallback_url: SecretStr | None = _setting("Where to fetch what has yet to move over.", "postgresql://host/db")
    endpoint_url: str | None = _setting(
        "The server, if it is not Tigris or AWS.",
        "http://localhost:9000",
        f"{PREFIX}ENDPOINT_URL",
        "AWS_ENDPOINT_URL_S3",
        "AWS_ENDPOINT_URL",
    )
    region_name: str | None = _setting("The bucket's region. Tigris needs none.", "eu-west-1")
    aws_access_key_id: SecretStr | None = _setting("The access key's id.", "tid_...", "AWS_ACCESS_KEY_ID")
    aws_secret_access_key: SecretStr | None = _setting("Its secret.", "tsec_...", "AWS_SECRET_ACCESS_KEY")
    aws_session_token: SecretStr | None = _setting("For temporary AWS credentials.", "...", "AWS_SESSION_TOKEN")
    location: str | None = _setting("Where to create a missing Tigris bucket: a region, usa or eur.", "iad")
    encryption_keys: Annotated[list[SecretStr] | None, NoDecode, BeforeValidator(_split)] = _setting(
        "AES keys of 16, 24 or 32 bytes, newest first: text, hex:... or base64:... Needs pycryptodome.",
        "new-key,old-key",
    )
    allow_unencrypted: bool | None = _setting("Also read what was stored before encryption was on.", "false")
    allow: Annotated[list[str] | None, NoDecode, BeforeValidator(_split)] = _setting(
        "Load only these types of your own from stored state.", "app.models:Ticket,app.models:User"
    )
    index_fields: Annotated[list[str] | None, NoDecode, BeforeValidator(_split)] = _setting(
        "Fields to find threads by, besides run_id and user_id.", "tenant_id"
    )
    thread_ttl_minutes: PositiveFloat | None = _setting("Expire threads that are idle this long.", "43200")
    spare_interrupted: bool | None = _setting("Do not expire threads that wait at an interrupt.", "true")
    store_ttl_minutes: PositiveFloat | None = _setting("Expire store items that are unused this long.", "525600")
    sweep_interval_minutes: PositiveInt | None = _setting("Sweep in the background this often.", "60")
    embed: str | None = _setting("The store's embedding model. Needs langchain.", "openai:text-embedding-3-small")
    embed_dims: PositiveInt | None = _setting("The length of its vectors.", "1536")

    @classmethod
    def variable(cls, field: str) -> str:
        alias = cls.model_fields[field].validation_alias
        return str(alias.choices[0]) if isinstance(alias, AliasChoices) else PREFIX + field.upper()

    def reveal(self, field: str) -> Any:
        value = getattr(self, field)
        return value.get_secret_value() if isinstance(value, SecretStr) else value

    def serde(self, inner: SerializerProtocol | None = None) -> SerializerProtocol | None:
        if not self.encryption_keys or isinstance(inner, EncryptedSerializer):
            return inner
        ring = KeyRing(*(key.get_secret_value() for key in self.encryption_keys))
        return EncryptedSerializer(ring, inner or JsonPlusSerializer())


def load() -> Settings:
    try:
        names = _names_in(Settings.model_config.get("env_file"))
        settings = Settings()
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        raise ConfigurationError(f"{PREFIX}{str(problem['loc'][0]).upper()}: {problem['msg']}.") from None
    except (OSError, UnicodeError) as error:
        raise ConfigurationError(f".env cannot be read ({type(error).__name__}). Save it as UTF-8.") from None
    # A misspelt name would otherwise send the state to the local folder, or leave it unencrypted.
    known = {Settings.variable(field) for field in Settings.model_fields} | {f"{PREFIX}TRACEBACK"}
    for name in map(str.upper, [*os.environ, *names]):
        if name.startswith(PREFIX) and name not in known:
            raise ConfigurationError(f"{name} is not a setting. `langgraph-tigris env` lists them.")
    return settings


def _names_in(path: Any) -> list[str]:
    """python-dotenv skips a line that it cannot parse, which must not happen to one of ours."""
    if not path or not os.path.isfile(path):
        return []
    with open(path, encoding="utf-8-sig") as file:
        bindings = list(parse_stream(file))
    for binding in bindings:
        text, line = binding.original
        if PREFIX in text.upper() and (binding.error or (binding.key is not None and binding.value is None)):
            line += text[: len(text) - len(text.lstrip())].count("\n")
            raise ConfigurationError(f".env line {line} is not NAME=value. Check its equals sign and quotes.")
    return [binding.key for binding in bindings if binding.key]


def allowing(serde: SerializerProtocol | None, allow: Iterable[type | str]) -> SerializerProtocol:
    """The serializer, with LangGraph's strict msgpack allowlist on. Names are not imported."""
    if isinstance(serde, EncryptedSerializer):
        return EncryptedSerializer(serde.cipher, allowing(serde.serde, allow))
    if isinstance(allow, str) or not (serde is None or type(serde) is JsonPlusSerializer):
        raise InvalidArgumentError("allow takes a list, and works with LangGraph's JsonPlusSerializer only.")
    allowed = [_symbol(each) for each in allow]
    if serde is not None and serde._allowed_msgpack_modules is not True:
        return serde.with_msgpack_allowlist(allowed)
    return JsonPlusSerializer(pickle_fallback=bool(serde and serde.pickle_fallback), allowed_msgpack_modules=allowed)


def _symbol(allowed: type | str) -> tuple[str, str]:
    if isinstance(allowed, type):
        return allowed.__module__, allowed.__name__
    module, _, name = str(allowed).strip().partition(":")
    if not (module and name.isidentifier()):
        raise InvalidArgumentError(f"allow takes classes, or names such as 'package.module:Class', not {allowed!r}.")
    return module, name
