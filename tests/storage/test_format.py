"""The manual gives every key that a saved model can have."""

import re
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import get_args, get_type_hints

import pytest

from indexspan.inputs.sample import Schema
from indexspan.methods import METHODS, estimator_class
from indexspan.storage.kinds import kind_of
from indexspan.storage.models import result_type

PAGES = {
    page.name: page.read_text(encoding="utf-8") for page in (Path(__file__).parents[2] / "docs/format").glob("*.md")
}


def records_in(hint, found):
    hint = getattr(hint, "__value__", hint)
    if is_dataclass(hint) and hint not in found:
        found.add(hint)
        for field in fields(hint):
            records_in(get_type_hints(hint)[field.name], found)
    for argument in get_args(hint):
        records_in(argument, found)
    return found


def undocumented(hint, text):
    """The keys and kinds, of all records within this type, that the text does not have in backticks."""
    words = set(re.findall(r'`"?([\w-]+)"?`', text))
    return sorted(
        f"{record.__name__}: {word}"
        for record in records_in(hint, set())
        for word in [*(field.name for field in fields(record)), kind_of(record)]
        if word and word not in words
    )


def test_the_schema_is_documented():
    assert undocumented(Schema, PAGES["schema.md"]) == []
    assert {"Schema: design", "Transform: state", "Variable: column"} <= set(undocumented(Schema, ""))


@pytest.mark.parametrize("name", dict.fromkeys(METHODS.values()))
def test_a_result_is_documented_on_the_page_that_names_its_estimator_or_one_that_it_links(name):
    text = "\n".join(page for page in PAGES.values() if f"`{name}`" in page)
    text += "\n".join(PAGES[link] for link in re.findall(r"\]\(([\w-]+\.md)", text))
    assert undocumented(result_type(estimator_class(name)), text) == []
