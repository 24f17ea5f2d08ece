"""Reads a page's forms, and sends them as a browser without JavaScript would."""

import html
import re
from dataclasses import dataclass, field
from html.parser import HTMLParser


@dataclass
class HtmlForm:
    action: str
    controls: list[dict] = field(default_factory=list)
    """The attributes of each input and text area."""
    buttons: dict[str, dict] = field(default_factory=dict)
    """Their attributes, by their label."""

    @property
    def values(self):
        """Return what the form sends if nothing is touched, by field name."""
        sent = {}
        for control in self.controls:
            is_sent = control.get("type") not in ("checkbox", "radio") or "checked" in control
            if is_sent and "name" in control:
                sent.setdefault(control["name"], []).append(control.get("value") or "")
        return {name: values[0] if len(values) == 1 else values for name, values in sent.items()}

    def press(self, browser, label=None, **typed):
        """Press a button. Without a label, press the first one, as the Enter key does."""
        button = self.buttons[label or next(iter(self.buttons))]
        pressed = {button["name"]: button.get("value", "")} if "name" in button else {}
        return browser.post(self.action, data=self.values | typed | pressed)


class _Reader(HTMLParser):
    def __init__(self):
        super().__init__()
        self.forms, self._form, self._button, self._label = [], None, None, ""

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        if tag == "form" and attributes.get("method") == "post":
            self._form = HtmlForm(attributes["action"])
            self.forms.append(self._form)
        elif self._form and tag in ("input", "textarea"):
            self._form.controls.append(attributes)
            self._label = "" if tag == "textarea" else self._label
        elif self._form and tag == "button":
            self._button, self._label = attributes, ""
        assert not (self._form and tag == "select"), "This reader does not know <select> yet."

    def handle_data(self, data):
        self._label += data

    def handle_endtag(self, tag):
        if tag == "form":
            self._form = None
        elif self._form and tag == "textarea":
            self._form.controls[-1]["value"] = self._label.removeprefix("\n")
        elif self._form and tag == "button":
            self._form.buttons[" ".join(self._label.split())] = self._button


def forms_in(page):
    reader = _Reader()
    reader.feed(page.text)
    return reader.forms


def form_with(page, label):
    """Return the first form that has a button with this label."""
    found = [form for form in forms_in(page) if label in form.buttons]
    assert found, f"No {label} among {[list(form.buttons) for form in forms_in(page)]}"
    return found[0]


def text_of(page):
    """Return the page's text, without its tags and with single spaces."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", page.text)).split())


def error_in(page):
    [error] = re.findall(r'id="refusal"[^>]*>(.*?)</(?:p|small)>', page.text, re.DOTALL)
    return html.unescape(re.sub(r"<[^>]*>", "", error))
