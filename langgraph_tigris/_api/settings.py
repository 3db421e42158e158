"""Settings from the environment and `.env`, and the serializer that they ask for."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated, Any

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import (
    AliasChoices,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from langgraph_tigris._api.environment import PREFIX, Environment
from langgraph_tigris._errors import ConfigurationError, InvalidArgumentError
from langgraph_tigris._format.ciphers import KeyRing
from langgraph_tigris._format.opaque import OpaqueSerializer

LOCAL_FOLDER = "./.langgraph-tigris"


def _split(text: Any) -> Any:
    return [part.strip() for part in text.split(",") if part.strip()] if isinstance(text, str) else text


def _split_keys(text: Any) -> Any:
    """A gap is most likely a new key that a deployment left out, and data would stay under the old one."""
    if isinstance(text, str) and not all(part.strip() for part in text.removesuffix(",").split(",")):
        raise ValueError("one of the keys is empty")
    return _split(text)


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
        frozen=True,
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
    aws_region: str | None = _setting(
        "The same, but not used on Tigris.", "eu-west-1", "AWS_REGION", "AWS_DEFAULT_REGION"
    )
    aws_access_key_id: SecretStr | None = _setting("The access key's id.", "tid_...", "AWS_ACCESS_KEY_ID")
    aws_secret_access_key: SecretStr | None = _setting("Its secret.", "tsec_...", "AWS_SECRET_ACCESS_KEY")
    aws_session_token: SecretStr | None = _setting("For temporary AWS credentials.", "...", "AWS_SESSION_TOKEN")
    aws_profile: str | None = _setting("A profile in ~/.aws, in place of the keys.", "tigris", "AWS_PROFILE")
    aws_ca_bundle: str | None = _setting("The certificates of a private server.", "ca.pem", "AWS_CA_BUNDLE")
    single_region: bool | None = _setting("Accept a Global Tigris bucket: all processes run in one region.", "true")
    server_side_encryption: str | None = _setting("What a bucket policy demands: AES256 or aws:kms.", "aws:kms")
    sse_kms_key_id: str | None = _setting("The KMS key for that, if it is not the bucket's own.", "alias/agents")
    location: str | None = _setting("Where to create a missing Tigris bucket: a region, usa or eur.", "iad")
    encryption_keys: Annotated[list[SecretStr] | None, NoDecode, BeforeValidator(_split_keys)] = _setting(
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
    wait_seconds: NonNegativeFloat | None = _setting("How long a run waits for another on its thread.", "60")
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

    def serde(self, given: SerializerProtocol | None, allow: Iterable[type | str] | None) -> SerializerProtocol | None:
        """The given serializer, with the keys and the allowlist of the settings. The keywords win."""
        serde = given
        if self.encryption_keys and not isinstance(serde, EncryptedSerializer):
            ring = KeyRing(*(key.get_secret_value() for key in self.encryption_keys))
            serde = EncryptedSerializer(ring, serde or JsonPlusSerializer())
        allow = self.allow if allow is None else allow
        return serde if allow is None else allowing(serde, allow)


_KNOWN = {Settings.variable(field) for field in Settings.model_fields} | {f"{PREFIX}TRACEBACK"}


def environment() -> Environment:
    return Environment(Settings.model_config.get("env_file"))


def load() -> Settings:
    found = environment()
    found.check(_KNOWN)
    return _parsed(tuple(found.shell.items()), tuple(found.file.items()))


@lru_cache(maxsize=1)
def _parsed(shell: object, file: object) -> Settings:
    """Once for each state of the variables, since many programs open a saver for each request."""
    try:
        return Settings()
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        raise ConfigurationError(f"{PREFIX}{str(problem['loc'][0]).upper()}: {problem['msg']}.") from None


def allowing(serde: SerializerProtocol | None, allow: Iterable[type | str]) -> SerializerProtocol:
    """The serializer, with LangGraph's strict msgpack allowlist on. Names are not imported."""
    if isinstance(serde, EncryptedSerializer):
        return EncryptedSerializer(serde.cipher, allowing(serde.serde, allow))
    if isinstance(serde, OpaqueSerializer):
        # It loads no type at all.
        return serde
    if isinstance(allow, str) or not (serde is None or type(serde) is JsonPlusSerializer):
        raise InvalidArgumentError(
            f"allow, or {PREFIX}ALLOW, takes a list, and works with LangGraph's JsonPlusSerializer only."
        )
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
