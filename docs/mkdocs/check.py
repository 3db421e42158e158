"""Check the built site: it shows the API that the imported package has, and loads nothing from another host.

The site is made from the source text, so this compares it with the live objects.
"""

import dataclasses
import importlib
import inspect
import pkgutil
import re
import sys
from collections import defaultdict
from html.parser import HTMLParser
from pathlib import Path

import langgraph_tigris

REMOTE = r"\s*(?:https?:)?//"


class Page(HTMLParser):
    """The remote addresses that a page loads, and the text under each heading, by the heading's id."""

    def __init__(self, path):
        super().__init__()
        self.remote, self.sections, self.heading = [], defaultdict(str), None
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        if re.fullmatch(r"h\d", tag):
            self.heading = attrs.get("id")
        loads = ["src", "srcset", "data", "poster"]
        if tag == "link" and attrs.get("rel") != "canonical":
            loads.append("href")
        self.remote += [attrs[name] for name in loads if re.match(REMOTE, attrs.get(name) or "")]

    def handle_data(self, data):
        self.sections[self.heading] += data


def public_modules(module):
    yield module
    for found in pkgutil.iter_modules(getattr(module, "__path__", [])):
        if not found.name.startswith("_"):
            yield from public_modules(importlib.import_module(f"{module.__name__}.{found.name}"))


def public_objects(module):
    for name in module.__all__:
        yield (path := f"{module.__name__}.{name}"), (value := getattr(module, name))
        if inspect.isclass(value):
            for field in dataclasses.fields(value) if dataclasses.is_dataclass(value) else ():
                if not field.name.startswith("_"):
                    yield f"{path}.{field.name}", None
            for key, member in inspect.getmembers(value):
                if not key.startswith("_") and (is_function(member) or isinstance(member, property)):
                    yield f"{path}.{key}", member


def is_function(value):
    return inspect.isfunction(value) or inspect.ismethod(value)


def letters(text):
    return re.sub(r"[\W_]", "", text)


def lacks(text, name, value):
    """What an object's section should show, and does not."""
    if is_function(value):
        signature = text.partition(f"{name}(")[2]
        if not signature:
            yield "its signature"
        for parameter in inspect.signature(value).parameters:
            if parameter != "self" and not re.search(rf"\b{parameter}\b", signature):
                yield f"the parameter {parameter}"
        if inspect.iscoroutinefunction(value) and "async" not in text.partition(f"{name}(")[0]:
            yield "the label async"
    if is_function(value) or inspect.isclass(value) or isinstance(value, property):
        summary = (value.__doc__ or "").strip().partition("\n")[0]
        # A dataclass without a docstring is given its signature as one.
        if not summary.startswith(f"{name}(") and letters(summary) not in letters(text):
            yield "its docstring"


def problems(site):
    pages = {path.relative_to(site).as_posix(): Page(path) for path in site.rglob("*.html")}
    for name, page in pages.items():
        yield from (f"{name} loads {address}" for address in page.remote)
    for path in site.rglob("*.css"):
        if re.search(rf"(?:url\(|@import)\s*['\"]?{REMOTE}", path.read_text(encoding="utf-8")):
            yield f"{path} loads from another host"
    for module in public_modules(langgraph_tigris):
        page = pages.get(f"api/{module.__name__}/index.html")
        for path, value in public_objects(module):
            if page is None or path not in page.sections:
                yield f"{path} is not on the site"
            else:
                for part in lacks(page.sections[path], path.rpartition(".")[2], value):
                    yield f"{path} is shown without {part}"


if __name__ == "__main__":
    sys.exit("\n".join(problems(Path(sys.argv[1]))) or 0)
