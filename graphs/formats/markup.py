"""XML in and out, for the formats built on it."""

from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import defusedxml.ElementTree
from defusedxml import DefusedXmlException

from graphs.core.errors import ModelError

PRINTABLE = r"\S([^\x00-\x1f]*\S)?"


def parse(path: Path, root: str) -> Element:
    try:
        element = defusedxml.ElementTree.fromstring(path.read_bytes().lstrip())
    except DefusedXmlException:
        raise ModelError("It declares XML entities, which are never resolved. Write their text in place.") from None
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise ModelError(f"It is not well-formed XML ({error}).") from None
    for part in element.iter():
        part.tag, part.attrib = part.tag.lower(), {key.lower(): value for key, value in part.attrib.items()}
    if element.tag != root:
        raise ModelError(f"Its outer element is <{element.tag}>, but this format's is <{root}>.")
    return element


def texts(element: Element, *tags: str) -> list[str]:
    return [(child.text or "").strip() for child in element if child.tag in tags]


def add(parent: Element, tag: str, text: str | None = None, **attributes: str) -> Element:
    child = ElementTree.SubElement(parent, tag, attributes)
    child.text = text
    return child


def document(root: Element) -> str:
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'
