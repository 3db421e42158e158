"""Keeping credentials out of a checkpoint's metadata, to which LangGraph copies all of `configurable`."""

import functools
import re
from typing import Any

_ENDINGS = "password|passwd|pwd|passphrase|secret|credentials?|authorization|auth|bearer|jwt|cookies?|dsn|pat"
_KEYS = "api|access|secret|private|encryption|signing|auth|license|subscription|account|service|master|admin|ssh"
_PROVIDERS = "openai|anthropic|azure|google|gemini|mistral|cohere|groq|tavily|langsmith|stripe"
_NAME = re.compile(
    rf"(^|_)({_ENDINGS}|({_KEYS}|{_PROVIDERS})_?keys?|access_key_id|auth(orization)?_header|conn(ection)?_string)(_\d+)?$"
    r"|(^|_)api_?key_(?!id|name|env|header)"
    r"|(?<!page_)(?<!next_)(?<!stop_)(?<!eos_)(?<!pad_)(?<!continuation_)token(_\d+)?$"
)
_URL_WITH_A_PASSWORD = re.compile(r"[\w+.-]{1,32}://[^/@:\s]*:[^/@\s]+@")


def without_credentials(config: Any) -> Any:
    configurable = config.get("configurable") or {}
    secrets = {name: value for name, value in configurable.items() if _is_credential(name, value)}
    if not secrets:
        return config
    # Some releases of LangChain have already copied them to the config's metadata. What the caller put there stays.
    metadata = config.get("metadata") or {}
    return {
        "configurable": {name: value for name, value in configurable.items() if name not in secrets},
        "metadata": {name: value for name, value in metadata.items() if name not in secrets or secrets[name] != value},
    }


def _is_credential(name: str, value: object) -> bool:
    return isinstance(value, str) and (_names_a_credential(name) or bool(_URL_WITH_A_PASSWORD.match(value)))


@functools.lru_cache(1024)
def _names_a_credential(name: str) -> bool:
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|\W", "_", name).lower()
    return bool(_NAME.search(words))
