"""Ask the model, carry out its calls, and ask again. A replay takes the same path, from the journal."""

import json
import re
from dataclasses import dataclass, replace

from pydantic_ai.messages import InstructionPart, ModelRequest, ModelRequestPart, UserPromptPart
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.native_tools import WebSearchTool
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.tools import ToolDefinition

from retinue.catalog.entries import ToolResult
from retinue.core.canonical import Document, Json
from retinue.core.problems import Code, refusal
from retinue.core.schemas import schema_problems
from retinue.core.validation import storable
from retinue.resolver.shapes import Shape
from retinue.runtime.attempt import Attempt
from retinue.runtime.compaction import View
from retinue.runtime.recall import Recall
from retinue.runtime.toolbox import Toolbox
from retinue.runtime.transcript import reply

CORRECTIONS = 2  # How often a model may try again after an empty answer, or one that breaks the schema.
RESULT_TOOL = "final_result"


@dataclass(frozen=True)
class Answer:
    output: str
    result: Json = None


async def converse(attempt: Attempt) -> Answer:
    schema, model = attempt.run.response_schema, attempt.snapshot.model
    rounds, corrections = attempt.snapshot.agent_config.budget.rounds, 0
    single = attempt.snapshot.shape is Shape.SINGLE
    recall = await Recall.open(attempt)
    toolbox, view = await Toolbox.open(attempt, recall), View(attempt, recall)
    parameters = _parameters(attempt)
    for number in range(1, rounds + 1):
        tools = [
            ToolDefinition(name=n, description=d, parameters_json_schema=p, strict=False)
            for n, d, p in toolbox.definitions()
        ]
        response = await view.answer(f"round:{number}", replace(parameters, function_tools=tools))
        results = [call for call in response.tool_calls if schema and call.tool_name == RESULT_TOOL]
        fault = "Give the result once the other tools have answered."
        if single or len(results) == len(response.tool_calls):
            outcome = _answer(schema, results[0].args_as_json_str() if results else response.text or "")
            if isinstance(outcome, Answer):
                return outcome
            fault, corrections = outcome, corrections + 1
            if single or corrections > CORRECTIONS or response.finish_reason == "content_filter":
                wanted = "an answer that fits the schema" if schema else "an answer"
                ending = (
                    f" It stopped for {response.finish_reason}."
                    if response.finish_reason in ("length", "content_filter")
                    else ""
                )
                raise refusal(Code.UNAVAILABLE, storable(f"{model} did not give {wanted}. {fault}{ending}"))
        if number == rounds:
            break  # The model would never learn what its calls did.
        replies: list[ModelRequestPart] = []
        for index, call in enumerate(response.tool_calls):
            key = f"call:{number}:{index}"
            result = (
                ToolResult(fault, True)
                if call in results
                else await toolbox.call(key, call.tool_name, call.args_as_json_str())
            )
            replies.append(reply(call, result))
        view.work += [
            *([response] if response.parts else []),
            ModelRequest(replies or [UserPromptPart(f"{fault} Try again.")]),
        ]
    raise refusal(Code.LIMIT_EXCEEDED, f"The run needs more rounds than its {rounds:,}.", "budget.rounds")


def _parameters(attempt: Attempt) -> ModelRequestParameters:
    parameters = ModelRequestParameters(
        instruction_parts=[InstructionPart(attempt.instructions)] if attempt.instructions else None,
        native_tools=[WebSearchTool()] if attempt.snapshot.agent_config.tools.web_search else [],
    )
    if not (schema := attempt.run.response_schema):
        return parameters
    output = OutputObjectDefinition(schema, name=RESULT_TOOL)
    if attempt.snapshot.shape is Shape.SINGLE:
        return replace(parameters, output_mode="prompted", output_object=output)
    # pydantic-ai picks what the model can do: a tool call, the provider's own schema mode, or a request in words.
    tool = ToolDefinition(
        name=RESULT_TOOL,
        description="Give the final result.",
        parameters_json_schema=schema,
        kind="output",
        strict=False,
    )
    return replace(parameters, output_mode="auto", output_tools=[tool], output_object=output)


def _answer(schema: Document | None, text: str) -> Answer | str:
    """The answer, or what is wrong with it."""
    if not schema:
        return Answer(text) if text.strip() else "The answer is empty."
    try:
        value = json.loads(re.sub(r"\A\s*```\w*|```\s*\Z", "", text))
    except (ValueError, RecursionError) as error:
        return f"The answer is not JSON: {error}."
    return " ".join(map(str, schema_problems(schema, value))) or Answer(json.dumps(value, ensure_ascii=False), value)
