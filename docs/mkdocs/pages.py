"""The MkDocs hook. It adds the README, the changelog, the API and each linked source file, and completes the nav.

The Markdown is written for a git host, so links that cross the edge of docs/ are redirected here.
"""

import posixpath
import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File

ROOT = Path(__file__).parents[2]
PACKAGE = "langgraph_tigris"
# The pages that live at the root of the repository, and their names on the site.
ROOT_PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
# Code comes first, so that what looks like a link inside it is passed over.
LINK = re.compile(r"(?s:(?P<ticks>`+).*?(?P=ticks))|\]\((?P<path>[^)#:\s]+)(?=[)#\s])")


def on_files(files, config):
    def add(uri, text):
        files.append(File.generated(config, uri, content=text))

    for path, uri in ROOT_PAGES.items():
        add(uri, (ROOT / path).read_text(encoding="utf-8"))
    written = [file.src_uri for file in files.documentation_pages()]

    sources = {path.relative_to(ROOT).as_posix() for path in ROOT.glob("examples/*.py")}
    for file in files.documentation_pages():
        links = (match["path"] for match in LINK.finditer(file.content_string) if match["path"])
        sources.update(filter(is_outside, (target(file.src_uri, link) for link in links)))
    for path in sources:
        if is_text(path):
            add(site_uri(path), source_page(path))
        else:
            files.append(File.generated(config, site_uri(path), abs_src_path=str(ROOT / path)))

    api = []
    for module in public_modules(griffe.load(PACKAGE, search_paths=[ROOT], allow_inspection=False)):
        add(uri := f"api/{module.path}.md", api_page(module))
        api.append({module.path: uri})

    listed = set(leaves(config.nav))
    guide = next(entry["Guide"] for entry in config.nav if "Guide" in entry)
    guide += sorted(uri for uri in written if uri not in listed)
    examples = [{path.removeprefix("examples/"): site_uri(path)} for path in sorted(sources) if is_text(path)]
    config.nav += [{"Examples": examples}, {"API": api}]


def on_page_markdown(markdown, page, **_):
    uri = page.file.src_uri

    def redirect(match):
        if not match["path"]:
            return match[0]
        return "](" + posixpath.relpath(site_uri(target(uri, match["path"])), posixpath.dirname(uri) or ".")

    return LINK.sub(redirect, markdown)


def target(uri, link):
    """The path in the repository that a link on this page names."""
    folder = "" if uri in ROOT_PAGES.values() else posixpath.dirname(f"docs/{uri}")
    return posixpath.normpath(posixpath.join(folder, link))


def site_uri(path):
    """Where the site has a file of the repository. MkDocs reports a link to one that does not exist."""
    if path in ROOT_PAGES:
        return ROOT_PAGES[path]
    if is_outside(path) and is_text(path):
        # MkDocs leaves out names that start with a dot.
        return "source/" + re.sub(r"(^|/)\.", r"\1", path) + ".md"
    return path.removeprefix("docs/")


def is_outside(path):
    return path not in ROOT_PAGES and not path.startswith(("docs/", "../", "/")) and (ROOT / path).is_file()


def is_text(path):
    return Path(path).suffix not in (".gif", ".jpg", ".pdf", ".png", ".svg")


def source_page(path):
    code = (ROOT / path).read_text(encoding="utf-8").rstrip()
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", code))])
    return f"# {path}\n\n{fence}{Path(path).suffix.lstrip('.')}\n{code}\n{fence}\n"


def public_modules(module):
    yield module
    for name, member in sorted(module.members.items()):
        if not name.startswith("_") and not member.is_alias and member.is_module:
            yield from public_modules(member)


def api_page(module):
    reference = "The [reference](../reference.md) lists the options and settings."
    blocks = [f"# {module.path}", module.docstring.value if module.docstring else "", reference]
    return "\n\n".join(blocks + [f"::: {module.path}.{name}" for name in module.exports or ()])


def leaves(nav):
    if isinstance(nav, str):
        yield nav
    else:
        for entry in nav.values() if isinstance(nav, dict) else nav:
            yield from leaves(entry)
