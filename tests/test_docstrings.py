"""`help()` is enough: each public callable names its parameters, and says what it returns."""

import inspect
import re
from pathlib import Path
from typing import Protocol

import pytest

import embedbank as eb
from embedbank.sklearn import EmbeddingTransformer


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").startswith("embedbank")


def public_callables():
    """What `embedbank` exports, and the methods that those classes offer to autocompletion."""
    internals = set(dir(eb.Store.__base__))
    for thing in [*(getattr(eb, name) for name in eb.__all__), EmbeddingTransformer]:
        yield thing.__name__, thing
        if inspect.isclass(thing):
            for name, method in inspect.getmembers(thing, inspect.isroutine):
                hidden = name.startswith("_") or (thing is eb.Store and name in internals)
                if is_ours(method) and callable(method) and not hidden:
                    yield f"{thing.__name__}.{name}", method


def made_by_users(cls):
    """Classes that only the library constructs need not document their constructors."""
    abstract = issubclass(cls, Exception) or Protocol in cls.__bases__
    return not abstract and cls.__name__ not in ("Embedding", "Model", "Report", "TrainingSet")


def parameters(thing):
    for name, parameter in inspect.signature(thing).parameters.items():
        if name in ("self", "cls") or name.startswith("_") or parameter.annotation is eb.Store.__base__:
            continue
        if name == "embedding" and parameter.annotation == "Embedding":  # A method that is written as a function.
            continue
        if name == "store" and parameter.annotation == eb.Store.__base__ | None:
            continue
        yield name


CALLABLES = dict(public_callables())


def test_the_search_finds_lazy_and_returned_methods():
    assert {"Store.fit", "Store.create", "Embedding.neighbours", "Model.predict", "run"} <= set(CALLABLES)


@pytest.mark.parametrize("name", CALLABLES)
def test_the_docstring_names_each_parameter_and_the_result(name):
    thing = CALLABLES[name]
    text = thing.__doc__ or ""
    assert text, "There is no docstring."
    if inspect.isclass(thing) and not made_by_users(thing):
        return
    # An entry of Args or Attributes, alone or in a group such as "key, time: ...".
    entries = re.findall(r"^\s+([\w*, ]+):\s", text, re.MULTILINE)
    listed = {word for entry in entries for word in re.findall(r"\w+", entry)}
    assert [one for one in parameters(thing) if one not in listed] == []
    if not inspect.isclass(thing) and inspect.signature(thing).return_annotation not in (None, "None"):
        assert "Returns:" in text or "Yields:" in text


def test_autocompletion_of_a_store_offers_only_what_the_reference_documents(store):
    reference = (Path(__file__).parents[1] / "docs" / "python.md").read_text()
    offered = {name for name in dir(store) if not name.startswith("__")}
    assert {name for name in offered if not re.search(rf"[`.]{name}\(", reference)} == {"root"}
    assert "fit" in offered
