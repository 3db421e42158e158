"""The viewer without a socket, and what its pages hold."""

from contextlib import contextmanager
from html.parser import HTMLParser
from urllib.parse import urlencode

from starlette.testclient import TestClient

from langgraph_tigris._ui import source
from langgraph_tigris._ui.app import application
from langgraph_tigris._ui.gate import Gate


class Page(HTMLParser):
    def __init__(self, response):
        super().__init__()
        self.response, self.tags, self.links, self._pieces, self._link = response, [], [], [], None
        self.feed(response.text if "html" in response.headers["content-type"] else "")
        self.text = " ".join("".join(self._pieces).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "a":
            self.links.append(["", dict(attributes)["href"]])
            self._link = self.links[-1]

    def handle_endtag(self, tag):
        self._link = None if tag == "a" else self._link
        if tag in ("p", "span"):
            self._pieces.append(" ")

    def handle_data(self, data):
        self._pieces.append(data)
        if self._link:
            self._link[0] += data

    def links_to(self, page):
        return [link for _, link in self.links if link.startswith(f"./{page}?")]

    def link(self, words):
        return next((link for text, link in self.links if words in text), None)


class Visitor:
    def __init__(self, shown):
        self.source, self.gate = shown, Gate(application(shown))
        self.saver = shown.bundle.checkpointer
        self.client = TestClient(self.gate, f"http://127.0.0.1:8000/{self.gate.token}/")

    def __call__(self, link="./", /, code=200, **query):
        link += "?" + urlencode(query, doseq=True, errors="surrogatepass") if query else ""
        page = Page(self.client.get(link.removeprefix("./")))
        assert page.response.status_code == code, (link, page.text)
        return page

    def everything(self):
        """Each page that links lead to, by its link. Of the filters, it takes each by itself."""
        pages, ahead = {}, ["./", "./?q=the", "./memories?q=the"]
        while ahead:
            if (link := ahead.pop().partition("#")[0]) and link not in pages:
                pages[link] = self(link)
                ahead += [each for _, each in pages[link].links if not (each.startswith("./?") and "&" in each)]
        return pages


@contextmanager
def visiting(url):
    with source.opened(url) as shown:
        yield Visitor(shown)
