"""A browser tab on the editor, without a browser. It sends what `static/js/draft.js` sends, from the pages it gets."""

from bs4 import BeautifulSoup

from tests.support.installation import unique

_HTMX = {"HX-Request": "true"}


def text_of(control):
    """HTML drops a line end that comes straight after the opening tag."""
    return control.get_text().removeprefix("\n") if control.name in ("textarea", "pre") else control.get("value", "")


class EditorTab:
    def __init__(self, client, agent_id, name="advanced"):
        self.client = client
        self.url = f"/agents/{agent_id}"
        self.writer = unique("tab")
        self.unsent = {}
        self.bases = {}
        self.texts = {}  # What each box shows.
        self.answers = {}
        self.open(name)

    def open(self, name=None):
        """Reload, or go to another of the editor's tabs. Unsent text stays, as it does in sessionStorage."""
        self.name = name or self.name
        response = self.client.http.get(f"{self.url}/{self.name}", headers=_HTMX)
        if response.status_code == 200:
            self._draw(response)

    def type(self, name, text, answer_is_lost=False):
        """Returns the server's question, if it asks one."""
        self.texts[name] = self.unsent[name] = text
        return self.flush(answer_is_lost)

    def flush(self, answer_is_lost=False, **answers):
        if not self.unsent:
            return None
        self.answers |= answers
        form = {"expected_revision": self.seen[0], "draft_stamp": self.seen[1], "tab": self.name, "writer": self.writer}
        form |= {f"field:{name}": text for name, text in self.unsent.items()}
        form |= {f"base:{name}": self.bases[name] for name in self.unsent}
        response = self.client.http.post(f"{self.url}/draft", data=form | self.answers, headers=_HTMX)
        assert response.status_code in (200, 404, 409), response.text
        if answer_is_lost:
            return None
        if response.status_code != 200:
            return response.json()
        sent, self.unsent, self.answers = self.unsent, {}, {}
        self.bases |= {name: text for name, text in sent.items() if name != response.headers.get("Keep-Base")}
        if "HX-Retarget" in response.headers:
            self._draw(response)
        else:
            self._follow(response)
        return None

    def drop_unsent(self):
        self.unsent = {}
        self.open()

    def press(self, action, **form):
        """A button. Returns the dialog that it opens, if it does."""
        form = {"expected_revision": self.revision, "draft_stamp": self.stamp, "writer": self.writer} | form
        response = self.client.http.post(f"{self.url}/{action}", data=form | {"tab": self.name}, headers=_HTMX)
        assert response.status_code in (200, 400, 404, 409), response.text
        self.status = response.status_code
        if response.headers.get("HX-Retarget") == "#editor":
            self._draw(response)
        return Dialog(response.text) if response.headers.get("HX-Retarget") == "#dialog" else None

    def dialog(self, name):
        response = self.client.http.get(f"{self.url}/dialogs/{name}", headers=_HTMX)
        return Dialog(response.text) if response.status_code == 200 else None

    def _draw(self, response):
        page = BeautifulSoup(response.text, "html.parser")
        editor = page.find(id="editor")
        self.name = editor["data-tab"]
        self.revision = int(editor["data-revision"])
        self.stamp = editor["data-stamp"]
        if not self.unsent:
            self.seen = [self.revision, self.stamp]
            self.answers = {}
        self.texts = {}
        self._show(page)

    def _follow(self, response):
        page = BeautifulSoup(response.text, "html.parser")
        if self.stamp == self.seen[1]:
            self.stamp = response.headers["Draft-Stamp"]
        self.seen[1] = response.headers["Draft-Stamp"]
        self._show(page)

    def _show(self, page):
        self.changes = int(page.find(id="footer")["data-changes"])
        rendered = {
            box["name"]: text_of(box) for box in page.find_all(["textarea", "input"], attrs={"data-field": True})
        }
        bases = dict(rendered)
        if yaml := page.find(id="yaml-text"):
            rendered["yaml"] = yaml["data-text"]
            bases["yaml"] = yaml.get("data-base", yaml["data-text"])
        self.texts |= {name: self.unsent.get(name, text) for name, text in rendered.items()}
        self.bases |= {name: text for name, text in bases.items() if name not in self.unsent}


class Dialog:
    def __init__(self, html):
        self.page = BeautifulSoup(html, "html.parser")
        self.title = self.page.find(id="dialog-title").get_text()
        self.form = {field["name"]: field["value"] for field in self.page.find_all("input", type="hidden")}

    def lines(self, tag):
        """`ins` for the lines that it shows as added, and `del` for those removed."""
        return [line.get_text() for line in self.page.find_all(tag)]

    @property
    def choices(self):
        """The text of each side, by the name of each choice."""
        found = {}
        for radio in self.page.find_all("input", type="radio"):
            shown = radio.find_parent("div").find(["pre", "textarea"])
            found.setdefault(radio["name"], {})[radio["value"]] = text_of(shown) if shown else ""
        return found
