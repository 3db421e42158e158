"""Who may see a page, and what a browser may do with it.

The token is the first segment of every path. A cookie would not do, since a browser sends it to every other port of
the host too.
"""

import re
import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port, since a tunnel may change it. A site that points its own name at 127.0.0.1 still sends that name.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:[0-9]+)?")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_NO_TOKEN = "Open the address that `langgraph-tigris ui` printed. It holds a token, which changes with every start."


class Gate:
    def __init__(self, app: ASGIApp) -> None:
        self._app, self.token = app, secrets.token_urlsafe(24)
        self._ticket: str | None = None

    def ticket(self) -> str:
        """Leads to the token, once. It is for a browser's command line, which other users can read."""
        self._ticket = secrets.token_urlsafe(24)
        return self._ticket

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await self._answerer(scope)({**scope, "root_path": f"/{self.token}"}, receive, send_with_headers)

    def _answerer(self, scope: Scope) -> ASGIApp:
        if not _LOOPBACK.fullmatch(Headers(scope=scope).get("host", "")):
            return PlainTextResponse("The viewer answers only to 127.0.0.1 and localhost.", 403)
        given, slash, _ = scope["path"][1:].partition("/")
        if _is(given, self._ticket):
            self._ticket = None
        elif not _is(given, self.token):
            return PlainTextResponse(_NO_TOKEN, 403)
        elif slash:
            return self._app
        return RedirectResponse(f"/{self.token}/")


def _is(given: str, secret: str | None) -> bool:
    return secret is not None and given.isascii() and secrets.compare_digest(given, secret)
