"""Reading a request's query before Strawberry executes it."""

from collections.abc import Iterator
from functools import lru_cache

from graphql import DocumentNode, GraphQLError, GraphQLSchema, parse, validate
from strawberry.extensions import SchemaExtension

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
        schema = context.schema._schema  # Strawberry has no other way to graphql-core's schema.
        document, errors = read_query(schema, context.query or "")
        context.graphql_document = document
        context.pre_execution_errors = errors or over_limits(
            schema, document, context.operation_name, context.variables or {}
        )
        yield
