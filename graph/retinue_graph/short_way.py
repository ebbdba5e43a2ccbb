"""A valid query or mutation, without the hooks and the negotiation that take a third of a small request's time.

Whatever is unusual or refused goes Strawberry's way, so each of those answers is written once.
"""

from inspect import isawaitable
from typing import Any

from graphql import OperationType, execute, get_operation_ast
from strawberry.execution import optimized_is_awaitable

from retinue_graph.framework.context import Context
from retinue_graph.framework.execution import Executor, read_query
from retinue_graph.framework.limits import over_limits
from retinue_graph.schema import masked, schema


async def answer(body: object, context: Context) -> dict[str, Any] | None:
    """None if nothing has been done."""
    if not isinstance(body, dict) or body.get("extensions") is not None:
        return None
    query = body.get("query")
    variables = body.get("variables")
    name = body.get("operationName")
    if not (isinstance(query, str) and isinstance(variables, dict | None) and isinstance(name, str | None)):
        return None
    try:
        document, errors = read_query(schema._schema, query)
        if errors or over_limits(schema._schema, document, name, variables or {}):
            return None
        operation = get_operation_ast(document, name)
        if operation is None or operation.operation is OperationType.SUBSCRIPTION:
            return None
        options: dict[str, Any] = {"executor_class": Executor, "is_awaitable": optimized_is_awaitable}
        begun = execute(schema._schema, document, None, context, variables, name, **options)
    except Exception:  # Whatever changes something is a coroutine, and none has been awaited yet.
        return None
    result = await begun if isawaitable(begun) else begun
    if not result.errors:
        return {"data": result.data}
    schema.process_errors(result.errors)
    return {"data": result.data, "errors": [masked(error).formatted for error in result.errors]}
