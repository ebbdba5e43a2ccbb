"""Dialogs that add a tool's settings, a policy, a pin, a variable or a secret to the draft, without writing JSON."""

from collections.abc import Callable

from starlette.responses import Response

from retinue.agents.drafts.draft_edits import change_draft
from retinue.agents.drafts.drafts import Unparsed
from retinue.core.actor import Permission
from retinue.core.data.canonical import Document, Json
from retinue.core.data.paths import Path
from retinue.core.data.validation import Value, validate
from retinue.core.problems import Code, refusal
from retinue.spec.calls import CallPolicy, Comparator, ToolResource
from retinue.spec.environment import EnvValue, SecretRef, UserSecretRef, VariableName
from retinue.spec.fields import FIELDS
from retinue.spec.patch import Leaves, leaves
from retinue.web.editor.configure import editor_state, show_editor
from retinue.web.editor.typed_edits import seen_by
from retinue.web.framework.form_values import parse_json
from retinue.web.framework.visit import Pages, Visit

pages = Pages("/agents/{id}/rules")


class _Variable(Value):
    name: VariableName
    value: EnvValue


@pages.get("/{form}")
async def rule_dialog(visit: Visit) -> Response:
    if visit.path["form"] not in ("resource", "policy", "pin", "variable", "secret"):
        raise refusal(Code.NOT_FOUND, "There is no such dialog.")
    state = await editor_state(visit)
    return visit.dialog(f"agents/dialogs/{visit.path['form']}.html", state=state, agent=state.agent)


@pages.post("/resource")
async def add_resource(visit: Visit) -> Response:
    fields: Document = {name: text for name in ("permission", "approval_timeout") if (text := visit.text(name).strip())}
    if approver := visit.text("approver"):
        fields["asker_may_approve"] = approver == "asker"
    if argument := visit.text("argument").strip():
        source = visit.text("source")
        text = visit.text("value")
        fields["bind"] = {
            argument: f"{source}.{text.strip().removeprefix(f'{source}.')}" if source else {"const": _value(text)}
        }
    validate(ToolResource, fields)
    name = visit.text("tool").strip()

    def merged(resources: Document) -> Document:
        old = resources.get(name, {})
        bind = old.get("bind", {}) | fields.get("bind", {})
        return resources | {name: old | fields | ({"bind": bind} if bind else {})}

    return await _add(visit, ("tools", "resources"), merged)


@pages.post("/policy")
async def add_policy(visit: Visit) -> Response:
    rule: Document = {"tools": visit.text("tools").replace(",", " ").split(), "action": visit.text("action")}
    if argument := visit.text("argument").strip():
        op = visit.text("op")
        text = visit.text("value")
        rule["when"] = [{"argument": argument, "op": op, "value": text if op == Comparator.MATCHES else _value(text)}]
    if visit.text("max") or visit.text("per"):
        rule["rate"] = {"max": visit.number("max"), "per": visit.text("per").strip()}
    if reason := visit.text("reason").strip():
        rule["reason"] = reason
    validate(CallPolicy, rule)
    return await _add(visit, ("tools", "policies"), lambda rules: [*rules, rule])


@pages.post("/pin")
async def add_pin(visit: Visit) -> Response:
    pin = {visit.text("skill").strip(): visit.number("version")}
    return await _add(visit, ("skills", "pins"), lambda pins: pins | pin)


@pages.post("/variable")
async def add_variable(visit: Visit) -> Response:
    if visit.text("secret") and visit.text("value"):
        raise refusal(Code.INVALID, "Give text or choose a secret, not both.", "value")
    if visit.text("version") and not visit.text("secret"):
        raise refusal(Code.INVALID, "Only a secret has versions.", "version")
    return await _bind(
        visit, "env", _secret(visit) if visit.text("secret") or visit.text("user_secret") else visit.text("value")
    )


@pages.post("/secret")
async def add_secret(visit: Visit) -> Response:
    return await _bind(visit, "secrets", _secret(visit))


def _secret(visit: Visit) -> Document:
    if name := visit.text("user_secret").strip():
        if visit.text("secret") or visit.text("version") or visit.text("value"):
            raise refusal(Code.INVALID, "A user's own secret stands alone. Clear the other fields.", "user_secret")
        return validate(UserSecretRef, {"user_secret": name}).model_dump()
    fields = {"secret": visit.text("secret"), "version": visit.number("version") if visit.text("version") else None}
    return validate(SecretRef, fields).model_dump(exclude_defaults=True)


async def _bind(visit: Visit, field: str, value: Json) -> Response:
    visit.actor.require(Permission.ADMINISTER)
    name = validate(_Variable, {"name": visit.text("name").strip(), "value": value}).name
    return await _add(visit, ("environment", field), lambda entries: entries | {name: value})


def _value(text: str) -> Json:
    """Return the text parsed as JSON if it is JSON, and otherwise the text itself."""
    value = parse_json(text)
    return text if isinstance(value, Unparsed) else value


async def _add(visit: Visit, path: Path, change: Callable[[Json], Json]) -> Response:
    if (await editor_state(visit)).errors_at(path):
        raise refusal(Code.INVALID, "Correct the text in the field first.")

    def edit(document: Document) -> Leaves:
        return {path: change(leaves(document).get(path, FIELDS[path].default))}

    await visit.write(change_draft, visit.path["id"], seen_by(visit), edit)
    return await show_editor(visit)
