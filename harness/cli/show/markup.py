"""Builds a page as a tree, so that no string is ever read as markup."""

from xml.etree.ElementTree import Element

from harness.cli.terminal import printable


def tag(name: str, *children: Element | str | None, **attributes: str) -> Element:
    """`name` may be followed by classes, as in `div row wide`."""
    name, _, classes = name.partition(" ")
    attributes |= {"class": classes} if classes else {}
    element = Element(name, {key.replace("_", "-"): printable(value) for key, value in attributes.items()})
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + printable(child)
        elif child:
            element.text = (element.text or "") + printable(child)
    return element
