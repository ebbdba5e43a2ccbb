"""Two short cuts for what most requests repeat: reading a query, and reading a plain attribute."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

from graphql import (
    DocumentNode,
    GraphQLError,
    GraphQLObjectType,
    GraphQLSchema,
    get_nullable_type,
    is_leaf_type,
    parse,
    validate,
)
from strawberry.extensions import SchemaExtension
from strawberry.schema.schema import StrawberryGraphQLCoreExecutionContext

from retinue_graph.framework.limits import MAX_TOKENS, over_limits

MAX_REMEMBERED = 16_000  # A longer query has its data in it, and won't come again.


def _read(schema: GraphQLSchema, query: str) -> tuple[DocumentNode, list[GraphQLError]]:
    document = parse(query, max_tokens=MAX_TOKENS)
    return document, validate(schema, document)


_remembered = lru_cache(256)(_read)


def read_query(schema: GraphQLSchema, query: str) -> tuple[DocumentNode, list[GraphQLError]]:
    return (_remembered if len(query) <= MAX_REMEMBERED else _read)(schema, query)


class Reading(SchemaExtension):
    """Parses and validates each query once, and holds each request against the limits."""

    def on_parse(self) -> Iterator[None]:
        context = self.execution_context
        schema = context.schema._schema
        document, errors = read_query(schema, context.query or "")
        context.graphql_document = document
        context.pre_execution_errors = errors or over_limits(
            schema, document, context.operation_name, context.variables or {}
        )
        yield


def _reader(attribute: str, write: Callable[[Any], Any], nullable: bool) -> Callable[[Any], Any]:
    def read(source: Any) -> Any:
        if (value := getattr(source, attribute)) is not None:
            return write(value)
        if not nullable:
            raise TypeError
        return None

    return read


@cache
def _readers(kind: GraphQLObjectType) -> dict[str, Callable[[Any], Any]]:
    """For the scalars and enums that have no resolver."""
    found = {}
    for name, field in kind.fields.items():
        definition = field.extensions.get("strawberry-definition")
        leaf = get_nullable_type(field.type)
        if definition and definition.is_basic_field and is_leaf_type(leaf):
            found[name] = _reader(definition.python_name, leaf.coerce_output_value, nullable=leaf is field.type)
    return found


class Executor(StrawberryGraphQLCoreExecutionContext):
    """When a short cut fails, the long way meets the same fault and reports it."""

    def execute_field(self, parent_type: Any, source: Any, details: Any, *rest: Any) -> Any:
        if read := _readers(parent_type).get(details[0].node.name.value):
            with suppress(Exception):
                return read(source)
        return super().execute_field(parent_type, source, details, *rest)

    def complete_list_value(self, kind: Any, details: Any, info: Any, path: Any, items: Any, position: Any) -> Any:
        item = get_nullable_type(kind.of_type)
        if isinstance(item, GraphQLObjectType) and isinstance(items, list):
            with suppress(Exception):
                asked = self.collect_subfields(item, details)[0]
                readers = _readers(item)
                plan = [(key, readers[fields[0].node.name.value]) for key, fields in asked.items()]
                return [{key: read(source) for key, read in plan} for source in items]
        return super().complete_list_value(kind, details, info, path, items, position)
