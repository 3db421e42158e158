"""The routes, and how a page or a failure becomes a response."""

import os
from collections.abc import Callable

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from langgraph_tigris import _errors
from langgraph_tigris._ui import forks, memories, showing, threads
from langgraph_tigris._ui.source import Source
from langgraph_tigris._ui.visit import NotFoundError, Page, Visit

_VIEWS: dict[str, Callable[[Visit], Page]] = {
    "": threads.listing,
    "thread": threads.thread,
    "step": threads.step,
    "memories": memories.listing,
    "memory": memories.item,
    "forks": forks.listing,
    "fork": forks.fork,
    "snapshot": forks.snapshot,
    "replay": forks.replay,
}
# The first that fits chooses the advice in problem.html, and the status.
_PROBLEMS: list[tuple[type[Exception], str, int]] = [
    (NotFoundError, "absent", 404),
    (_errors.InvalidArgumentError, "address", 400),
    (_errors.EncryptionError, "encrypted", 500),
    (_errors.ConfigurationError, "settings", 500),
    (_errors.UnavailableError, "unavailable", 503),
    (_errors.DamagedObjectError, "damaged", 500),
    (_errors.FormatVersionError, "newer", 500),
    (_errors.TigrisError, "other", 500),
]
_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(showing.FILTERS)
_TEMPLATES.tests.update(showing.TESTS)


def application(source: Source) -> Starlette:
    def answer(request: Request) -> Response:
        name = request.path_params["page"]
        visit = Visit(source, name)
        try:
            visit = Visit(source, name, request.scope["query_string"].decode(errors="replace"))
            if name not in _VIEWS:
                raise NotFoundError("The viewer has no such page.")
            return _respond(visit, _VIEWS[name](visit), visit.get("whole"))
        except Exception as error:
            return _respond(visit, _problem(error))

    static = Mount("/static", StaticFiles(packages=[(__package__, "static")]))
    return Starlette(routes=[static, Route("/{page:path}", answer)])


def _respond(visit: Visit, page: Page, whole: str | None = None) -> Response:
    """With `whole`, it gives the text that the page has clipped under that name."""
    clips = showing.Clips(visit)
    text = _TEMPLATES.get_template(page.template).render(page.values, visit=visit, clips=clips)
    if whole is not None and whole not in clips.wholes:
        raise NotFoundError("The page has changed, and no longer shows that text.")
    body = (text if whole is None else clips.wholes[whole]).encode(errors="backslashreplace")
    return Response(body, page.status, media_type="text/html" if whole is None else "text/plain")


def _problem(error: Exception) -> Page:
    for kind, name, status in _PROBLEMS:
        if isinstance(error, kind):
            return Page("problem.html", {"kind": name, "message": str(error)}, status)
    if os.environ.get("LANGGRAPH_TIGRIS_TRACEBACK"):
        raise error
    # Its message may quote a credential.
    message = f"Unexpected {type(error).__name__}. Start the viewer with LANGGRAPH_TIGRIS_TRACEBACK=1 to see where."
    return Page("problem.html", {"kind": "other", "message": message}, 500)
