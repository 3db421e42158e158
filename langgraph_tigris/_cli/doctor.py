"""`doctor` and `env`: checking the settings and the bucket."""

from typing import Any

import typer

from langgraph_tigris._cli import common, output
from langgraph_tigris._cli.common import Json, Url
from langgraph_tigris._errors import TigrisError

_STYLES = {"ok": "green", "warn": "yellow", "fail": "red", "unknown": "dim"}


def doctor(url: Url = None, as_json: Json = False) -> None:
    """Check the settings and the bucket, with a few small objects that it deletes again. Exits with 3 on a failure.

    Example: langgraph-tigris doctor --url s3://my-bucket
    """
    from langgraph_tigris._admin.doctor import Finding

    shown = _settings(url)
    findings: list[Finding] = []
    try:
        with common.opened(url) as persistence:
            places = {holder.url: holder for holder in map(_on_bucket, vars(persistence).values()) if holder}
            for holder in places.values():
                label = f"{holder.url}: " if len(places) > 1 else ""
                findings += [each._replace(check=label + each.check) for each in holder._run(_examination(holder))]
            if not (_on_bucket(persistence.checkpointer) and _on_bucket(persistence.store)):
                findings.append(Finding("database", "unknown", "It opens. Try it with `langgraph-tigris smoke`."))
    except TigrisError as error:
        findings.append(Finding("open", "fail", str(error)))
    if as_json:
        output.as_json({"settings": shown, "findings": [each._asdict() for each in findings]})
    else:
        output.table(("setting", "value"), shown.items())
        output.say("")
        output.table(Finding._fields, ((f.check, output.text(f.status, _STYLES[f.status]), f.detail) for f in findings))
    raise typer.Exit(3 if any(each.status == "fail" for each in findings) else 0)


def _on_bucket(holder: Any) -> Any:
    return holder if hasattr(holder, "_connection") else None


def _examination(holder: Any) -> Any:
    from langgraph_tigris._admin.doctor import Doctor
    from langgraph_tigris._buckets.address import is_tigris

    address, on_tigris = holder._connection.address, is_tigris(holder._connection.endpoint)
    return Doctor(holder._ctx, holder.url, address.name, address.scheme in ("file", "memory"), on_tigris).run()


def _settings(url: str | None) -> dict[str, str]:
    from langgraph_tigris._api import settings
    from langgraph_tigris._api.environment import CREDENTIALS
    from langgraph_tigris._databases import databases

    configured, shown = settings.load(), {} if url is None else {"--url": databases.masked(url)}
    for field in settings.Settings.model_fields:
        if (value := configured.reveal(field)) is not None:
            secret = field in (*CREDENTIALS, "encryption_keys")
            plain = ",".join(value) if isinstance(value, list) and not secret else value
            shown[configured.variable(field)] = "***" if secret else databases.masked(plain)
    return shown


def env() -> None:
    """Print a commented .env with every setting.

    Example: langgraph-tigris env > .env
    """
    from langgraph_tigris._api.settings import Settings

    for name, field in Settings.model_fields.items():
        print(f"# {field.description}\n# {Settings.variable(name)}={(field.examples or [''])[0]}\n")
