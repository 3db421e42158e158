"""Serving the pages on loopback."""

import socket
import threading
import webbrowser

import uvicorn

from langgraph_tigris._errors import ConfigurationError
from langgraph_tigris._ui.app import application
from langgraph_tigris._ui.gate import Gate
from langgraph_tigris._ui.source import Source

_HOST = "127.0.0.1"


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        raise ConfigurationError(f"Port {port} cannot be used: {error.strerror}. Leave --port out.") from None


class Viewer:
    def __init__(self, source: Source, listener: socket.socket) -> None:
        self._listener, self._origin = listener, f"http://{_HOST}:{listener.getsockname()[1]}"
        self._gate = Gate(application(source))
        self.address = f"{self._origin}/{self._gate.token}/"
        config = uvicorn.Config(
            self._gate,
            # An access log would hold the token, and the words that were searched for.
            access_log=False,
            log_config=None,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            workers=1,
            timeout_graceful_shutdown=1,
        )
        self._server = uvicorn.Server(config)

    def open_a_browser(self) -> None:
        """In a thread, since a browser in the terminal returns only when it is closed."""
        address = f"{self._origin}/{self._gate.ticket()}/"
        threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()

    def run(self) -> None:
        self._server.run([self._listener])

    def stop(self) -> None:
        self._server.should_exit = True
