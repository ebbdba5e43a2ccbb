from copy import deepcopy

import pytest

from retinue.core.data.paths import parse_path
from retinue.spec.config import AgentConfig, parse_config
from retinue.spec.flows.editing import ABSENT, value_at
from retinue.web.flow.edits import act, form_of
from retinue.web.flow.inputs import Input
from tests.support.everything import every_flow_field

FLOW = every_flow_field({"provider": "p", "id": "m"})
MAPS = ("state", "verifiers", "routes")
A, B = {"slot": "email", "set": True}, {"slot": "issue", "set": False}


def values(value, path):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from values(item, (*path, key))
    else:
        yield path


def post(api, agent, page, **data):
    data = {"expected_revision": agent["revision"], "tab": "flow"} | data
    return api.http.post(f"/agents/{agent['id']}/{page}", data=data, headers={"HX-Request": "true"})


def type_in(api, agent, texts, **more):
    return post(api, agent, "draft", **{f"field:{name}": text for name, text in texts.items()}, **more)


def test_every_value_of_a_flow_has_a_control_whose_text_reads_back_as_that_value():
    inputs = [node for node in form_of(FLOW).walk() if isinstance(node, Input)]
    paths = {control.path for control in inputs if control.is_shown}
    held = [path for section in MAPS for path in values(FLOW[section], (section,))]
    lacking = [path for path in held if not any(path[:end] in paths for end in range(len(path) + 1))]
    assert lacking == [("verifiers", name, "kind") for name in FLOW["verifiers"]]  # It is chosen when one is added.
    assert [c.name for c in inputs if c.read(c.text, value_at(FLOW, c.path)) != c.value] == []
    assert len({control.id for control in inputs}) == len(inputs)


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("routes.refunds.when.all[1].any[0].eq", "42", "42"),
        ("routes.refunds.when.all[1].any[1].not.eq", " 42 ", 42),
        ("routes.refunds.when.all[1].any[1].not.eq", "", ABSENT),
        ("routes.refunds.bind.note", '"42"', {"const": "42"}),
        ("routes.refunds.bind.shop.from", "const", {"const": "shop"}),
        ("state.issue.values", "a, b\r\n\r\n c ", ["a, b", "c"]),
        ("state.email.set_by.llm", "false", []),
        ("state.amount.minimum", "1,5", "1,5"),
        ("verifiers.site.claims.customer", "id=sub\nmail = email", {"id": "sub", "mail": "email"}),
    ],
)
def test_text_is_read_as_its_control_means_it(name, text, value):
    (control,) = (node for node in form_of(FLOW).walk() if isinstance(node, Input) and node.name == name)
    assert control.read(text, ABSENT) == value


@pytest.mark.parametrize(
    ("before", "at", "op", "kind", "after"),
    [
        (None, "", "insert", "not", {"not": A}),
        (B, "", "insert", "any", {"all": [B, {"any": [A]}]}),
        ({"any": [B]}, "", "insert", "leaf", {"any": [B, A]}),
        ({"any": [A, B]}, ".any[1]", "wrap", "not", {"any": [A, {"not": B}]}),
        ({"any": [A, B]}, "", "switch", "all", {"all": [A, B]}),
        ({"not": {"not": A}}, ".not", "unwrap", "", {"not": A}),
        ({"all": [{"not": A}, B]}, ".all[0].not", "remove", "", {"all": [B]}),
        ({"all": [A]}, ".all[0]", "remove", "", {"all": []}),
        (A, "", "remove", "", None),
    ],
)
def test_the_buttons_of_a_condition(before, at, op, kind, after):
    document = deepcopy({"state": FLOW["state"], "routes": {"r": {"human": {}} | ({"when": before} if before else {})}})
    act(document, parse_path(f"routes.r.when{at}"), op, kind)
    assert document["routes"]["r"] == {"human": {}} | ({"when": after} if after else {})


def test_raising_retargeting_and_removing_a_route_keep_the_flow_valid():
    document = deepcopy(FLOW)
    act(document, ("routes", "letter"), "raise", "")
    act(document, ("routes", "refunds"), "retarget", "human")
    act(document, ("routes", "staff"), "remove", "")
    config = parse_config(AgentConfig, document)
    assert (config.router.order, config.routes["refunds"].kind) == (["refunds", "letter", "carrier"], "human")
    assert document["routes"]["refunds"]["when"] == FLOW["routes"]["refunds"]["when"]


def test_typing_merges_with_another_save_and_another_tab_unless_it_is_in_the_same_control(api):
    agent = api.create(routes={"r": {"human": {}}})
    api.update(agent, routes={"r": {"human": {}}, "theirs": {"human": {}}})

    def in_tab(writer, name, text):
        return type_in(api, agent, {name: text}, writer=writer, **{f"base:{name}": ""})

    assert in_tab("one", "routes.r.task", "Mine").status_code == 200
    assert in_tab("two", "routes.r.description", "Beside it").status_code == 200
    assert in_tab("three", "routes.r.task", "Other").json()["other"]["text"] == "Mine"
    assert type_in(api, agent, {"routes.gone.task": "x"}).status_code == 404

    saved = api.ok("saveDraft", "agent { document }", id=agent["id"], onConflict="MERGE")["agent"]["document"]
    assert saved["routes"] == {"r": {"human": {}, "task": "Mine", "description": "Beside it"}, "theirs": {"human": {}}}


def test_what_a_check_compares_follows_the_type_of_its_slot(api):
    state, when = {"n": {"type": "integer"}, "s": {"type": "string"}}, {"slot": "n", "eq": 5, "in": [5, 6]}
    agent = api.create(state=state, routes={"r": {"human": {}, "when": when}})
    type_in(api, agent, {"routes.r.when.slot": "s"})
    saved = api.ok("saveDraft", "agent { document }", id=agent["id"])["agent"]["document"]
    assert saved["routes"]["r"]["when"] == {"slot": "s", "eq": "5", "in": ["5", "6"]}


def test_a_draft_of_any_shape_is_shown_with_its_faults(api):
    agent = api.create()
    odd = {"a": 5, "b c": {"when": {"all": 1}, "bind": [], "a2a": {"auth": "x"}, "kind": [], "type": {}, "set_by": 3}}
    api.ok("editDraft", id=agent["id"], expectedRevision=1, changes=dict.fromkeys(MAPS, odd))
    page = api.http.get(f"/agents/{agent['id']}/flow")
    assert (page.status_code, page.text.count(" to correct</span>")) == (200, 6)
    assert post(api, agent, "flow/change", path='routes["b c"]', op="remove").status_code == 200
    assert post(api, agent, "flow/change", path="name", op="remove").status_code == 404


def test_a_viewer_reads_a_flow_and_cannot_change_it(api, server):
    agent, viewer = api.create(routes={"r": {"human": {}}}), server.user("viewer")
    page = viewer.http.get(f"/agents/{agent['id']}/flow").text
    assert ("r: always open. Leads to: Person." in page, "Add route" in page) == (True, False)
    assert post(viewer, agent, "flow/change", path="routes.r", op="remove").status_code == 403
    assert type_in(viewer, agent, {"routes.r.task": "x"}).status_code == 403
