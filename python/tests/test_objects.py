"""A library's objects, with their fields and methods."""

import inspect
import pydoc

import pytest

import opdock


@pytest.fixture
def counter_type(showcase):
    return opdock.Type("showcase.Counter")


def test_fields_and_methods(showcase, counter_type):
    counter = counter_type("sheep")
    counter.step = 5
    assert (counter.name, counter.step, counter.tick(), counter.tick()) == ("sheep", 5, 5, 10)
    assert counter_type.anonymous().name == ""
    assert showcase.total(counter, [counter]) == 20


def test_an_object_keeps_its_identity(showcase, counter_type):
    counter = counter_type("a")
    assert {counter: 1}[showcase.echo(counter)] == 1
    assert counter != counter_type("a")
    assert isinstance(counter, counter_type)
    assert not isinstance(1, counter_type)


def test_misuse_is_explained(counter_type):
    counter = counter_type("a")
    with pytest.raises(AttributeError, match="read-only"):
        counter.name = "b"
    with pytest.raises(TypeError, match="expected int"):
        counter.step = "b"
    with pytest.raises(AttributeError, match="`tick`"):
        counter.tock()
    with pytest.raises(AttributeError, match="extra"):
        counter.extra = 1
    with pytest.raises(LookupError, match="showcase.Countr"):
        opdock.Type("showcase.Countr")


def test_introspection_tells_the_truth(counter_type):
    counter = counter_type("a")
    assert dir(counter) == ["anonymous", "name", "step", "tick"]
    assert repr(counter) == "<showcase.Counter name='a' step=1>"
    assert str(inspect.signature(counter.tick)) == "() -> int"
    assert list(inspect.signature(counter_type).parameters) == ["name"]
    assert "How much each tick adds." in pydoc.render_doc(counter)
