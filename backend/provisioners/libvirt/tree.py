"""XML as a tree, so that nobody's text is ever markup."""

import xml.etree.ElementTree as ET


def node(tag: str, /, *content: ET.Element | str | int | None, **attributes: object) -> ET.Element:
    """None stands for a part that is left out."""
    element = ET.Element(tag, {name: str(value) for name, value in attributes.items()})
    for part in content:
        if isinstance(part, ET.Element):
            element.append(part)
        elif part is not None:
            element.text = str(part)
    return element


def text_of(element: ET.Element) -> str:
    return ET.tostring(element, encoding="unicode")
