"""A program written against a release keeps working. A later release adds to fixtures/api.json, and removes nothing.

`python -m tests.api.test_public_api` prints today's surface.
"""

import dataclasses
import importlib
import inspect
import json
import sys
from pathlib import Path

import typer

from langgraph_tigris._api.checkpointer import SaverOptions
from langgraph_tigris._api.connection import Options
from langgraph_tigris._api.opening import PersistenceOptions
from langgraph_tigris._api.settings import Settings
from langgraph_tigris._api.stores import StoreOptions
from langgraph_tigris._cli.main import app

PINNED = json.loads((Path(__file__).parents[1] / "fixtures" / "api.json").read_text())
MODULES = ["langgraph_tigris", "langgraph_tigris.aio", "langgraph_tigris.server", "langgraph_tigris.testing"]


def parameters(function):
    """Positional ones carry their place, and optional ones their default."""
    found = ["async"] * inspect.iscoroutinefunction(function)
    for place, each in enumerate(p for p in inspect.signature(function).parameters.values() if p.name != "self"):
        if each.kind == each.VAR_KEYWORD and "Options" in str(each.annotation):
            kinds = (SaverOptions, StoreOptions, PersistenceOptions, Options)
            options = next(kind for kind in kinds if kind.__name__ in str(each.annotation))
            found += [f"{name}=" for name in options.__annotations__]
        else:
            text = str(each.replace(annotation=each.empty))
            found.append(text if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) else f"{place}:{text}")
    return found


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("langgraph_tigris")


def members(name, cls):
    bases = [base.__name__ for base in cls.__mro__[1:-1] if not is_ours(base) or issubclass(base, Exception)]
    fields = [each.name for each in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    yield name, [each for each in bases if each not in ("Generic", "ABC", "Protocol")] + fields
    for attribute in dir(cls):
        member = getattr(cls, attribute)
        if attribute.startswith("_") and (attribute != "__init__" or fields):
            continue
        if isinstance(member, property) and is_ours(member.fget):
            yield f"{name}.{attribute}", []
        elif callable(member) and is_ours(member):
            yield f"{name}.{attribute}", parameters(member)


def commands(name, command):
    for word, inner in getattr(command, "commands", {}).items():
        if not inner.hidden:
            yield from commands(f"{name} {word}", inner)
    words = []
    for place, each in enumerate(command.params):
        spellings = each.opts if each.param_type_name == "option" else [f"{place}:{each.name}"]
        words += [word if each.required else f"{word}={each.default!r}" for word in spellings]
    yield name, words


def surface():
    found = dict(commands("langgraph-tigris", typer.main.get_command(app)))
    found["settings"] = [Settings.variable(field) for field in Settings.model_fields]
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            thing, name = getattr(module, name), f"{module.__name__}.{name}"
            if isinstance(thing, type):
                found.update(members(name, thing))
            else:
                found[name] = [] if module.__name__.endswith("testing") else parameters(thing)
    return found


def test_the_surface_is_the_pinned_one():
    assert {name: set(parts) for name, parts in surface().items()} == {
        name: set(parts) for name, parts in PINNED.items()
    }


if __name__ == "__main__":
    lines = [f" {json.dumps(name)}: {json.dumps(parts)}" for name, parts in sorted(surface().items())]
    sys.stdout.write("{\n" + ",\n".join(lines) + "\n}\n")
