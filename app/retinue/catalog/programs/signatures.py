"""A function as a model sees it: a description and a JSON Schema, from its signature and docstring.

The docstring may be in the Google, NumPy or Sphinx style.
"""

import inspect
import re
from collections.abc import Callable
from typing import Annotated, Any, get_type_hints

from pydantic import ConfigDict, Field, create_model
from pydantic.json_schema import GenerateJsonSchema

from retinue.catalog.programs.context import CallContext
from retinue.core.data.canonical import Document
from retinue.core.data.validation import validate

_SECTION = re.compile(
    r"^(?:(?:Args|Arguments|Parameters|Returns|Raises|Yields)(?::[ \t]*$|\n-{3,})|:(?:param|returns?|raises)\b)", re.M
)


def summary(docstring: str) -> str:
    paragraphs = re.split(r"\n\s*\n", _SECTION.split(docstring, maxsplit=1)[0].strip())
    return "\n\n".join(re.sub(r"\n(?=\w)", " ", paragraph) for paragraph in paragraphs)


def parameter_description(docstring: str, name: str) -> str | None:
    section = _SECTION.search(docstring)
    deeper = r"(?:\n(?P=indent)[ \t]+\S.*)"
    styles = (
        rf"(?P<indent>[ \t]+){name}(?: \(.*?\))?:(?P<text>.*{deeper}*)",
        rf"(?P<indent>):param (?:[^:\n]* )?{name}:(?P<text>.*{deeper}*)",
        rf"(?P<indent>){name}(?: ?:.*)?(?P<text>{deeper}+)",
    )
    for style in styles:
        if section and (found := re.search(f"^{style}", docstring[section.start() :], re.M)):
            return " ".join(found["text"].split())
    return None


class _Untitled(GenerateJsonSchema):
    """Generates schemas without titles, which only repeat their properties' names and cost tokens."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def _type_of(parameter: inspect.Parameter) -> Any:
    if parameter.default is None:
        return str | None
    return str if parameter.default is parameter.empty else type(parameter.default)


class Signature:
    def __init__(self, function: Callable[..., Any], needs_types: bool = True) -> None:
        """Read the function's signature.

        Unless `needs_types` is set, a parameter with no type takes that of its default, or else is text.
        """
        self.function = function
        inner = inspect.unwrap(function)
        docstring = inspect.getdoc(function) or ""
        if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
            raise TypeError(f"{function.__name__} must return its result, not yield it.")
        hints = get_type_hints(function, include_extras=True)
        self._context = [name for name, hint in hints.items() if hint is CallContext]
        fields: dict[str, Any] = {}
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f'The parameter "{name}" of {function.__name__} must be a plain named one.')
            if name not in hints:
                if needs_types:
                    raise TypeError(f'The parameter "{name}" of {function.__name__} needs a type.')
                hints[name] = _type_of(parameter)
            if name not in self._context:
                default = ... if parameter.default is parameter.empty else parameter.default
                # The prefix keeps names such as "json" and "copy" clear of BaseModel's own.
                fields[f"p_{name}"] = (Annotated[hints[name], Field(alias=name)], default)
        self._model = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
        self.description = summary(docstring)
        self.parameters: Document = self._model.model_json_schema(schema_generator=_Untitled)
        del self.parameters["title"]
        for name, schema in self.parameters["properties"].items():
            if name.isidentifier() and (description := parameter_description(docstring, name)):
                schema.setdefault("description", description)

    def keywords(self, context: CallContext, arguments: Document) -> dict[str, Any]:
        """Return what to call the function with: the arguments, checked and converted to their types."""
        checked = {name.removeprefix("p_"): value for name, value in validate(self._model, arguments)}
        return checked | dict.fromkeys(self._context, context)
