"""The first promise, under any order of what two people with two tabs each, and their programs, can do.

Every text carries a marker. A marker leaves the head or a draft only after someone was shown it and replaced it.
"""

import json
import os
import re
import sys
from itertools import count
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from tests.support.editor_tab import EditorTab

pytestmark = [pytest.mark.heavy, pytest.mark.own_catalog, pytest.mark.timeout(3600)]

EXAMPLES = int(os.environ.get("EDITING_EXAMPLES", "15"))
SAVED = "saved"
FILE = 'workspace.files["a.md"]'
BROKEN = "\n{broken"

TABS = st.integers(0, 3)
USERS = st.integers(0, 1)
# Most typing is in one prompt, and near its start, so that people get in each other's way.
BOXES = st.sampled_from(["system_prompt", "system_prompt", "system_prompt", FILE, "metadata"])
CHANGES = st.tuples(st.integers(0, 3), st.sampled_from(["add", "extend", "replace"]))
SIDES = st.sampled_from(["mine", "saved", "written"])


class Lost(AssertionError):
    pass


def markers(value):
    return set(re.findall(r"mark\d+x", value if isinstance(value, str) else json.dumps(value)))


class Editing(RuleBasedStateMachine):
    def __init__(self, api, users):
        super().__init__()
        self.api = api
        self.users = users
        self.numbers = count()
        self.where = {}  # For each marker that must not vanish: SAVED, or the user whose draft has it.
        self.left_behind = {user: set() for user in users}  # In their drafts of deleted agents.
        self.replaced = {user: set() for user in [*users, api]}  # What each saw, and chose to do without.
        self.actor = api
        files = {"a.md": "\n".join(self.marker() for _ in range(3))}
        prompt = "\n".join(self.marker() for _ in range(3))
        self.id = api.create(systemPrompt=prompt, workspace={"files": files})["id"]
        self.tabs = [EditorTab(users[number % 2], self.id) for number in range(4)]
        self.dialogs = {}  # By tab.
        self.read = {client: self.read_by(client) for client in self.replaced}
        self.saved = {}  # The head's markers, by revision.

    def marker(self):
        return f"mark{next(self.numbers)}x"

    def changed(self, user, text, change):
        """The text with a new marker in it, and that marker."""
        (line, how), marker = change, self.marker()
        lines = text.split("\n") if text else []
        line = min(line, len(lines))
        if how == "replace":
            self.replaced[user] |= markers(lines[line : line + 1])
        new = " ".join([*lines[line : line + 1], marker]) if how == "extend" else marker
        lines[line : line + (how != "add")] = [new]
        return "\n".join(lines), marker

    def tab(self, number):
        """The tab, with all its typing sent, as before any button."""
        tab = self.tabs[number]
        self.actor = tab.client
        self.settle(tab, tab.flush(), "mine")
        return tab

    def settle(self, tab, question, side):
        """Answer what the server asks about typing, until it has taken it."""
        typed = markers(list(tab.unsent.values()))
        asked = []
        while question:
            assert question not in asked, f"An answer leads back to the same question: {question}"
            asked.append(question)
            if other := question.get("other"):
                side = "saved" if side == "saved" else "mine"
                self.replaced[tab.client] |= markers(other["text"]) if side == "mine" else typed
                question = tab.flush(**{f"keep_{side}:{other['path']}": other["stamp"]})
            else:
                assert "is gone, and another has its id" in question["problems"][0]["message"]
                question = tab.flush(carry_over=True)
                self.carried_over(tab.client)

    def carried_over(self, user):
        self.where |= dict.fromkeys(self.left_behind[user] - self.where.keys(), user)
        self.replaced[user] |= markers(user.agent(self.id, "setAside { value }"))
        self.left_behind[user] = set()

    # The browser

    @rule(number=TABS, box=BOXES, change=CHANGES, side=SIDES, answer_is_lost=st.sampled_from([False, False, True]))
    def type(self, number, box, change, side, answer_is_lost):
        tab = self.tabs[number]
        self.actor = tab.client
        self.dialogs.pop(tab, None)
        box = box if box in tab.texts else "description" if "description" in tab.texts else "system_prompt"
        if box == "metadata":
            entries = json.loads(tab.texts[box] or "{}")
            entries[f"k{change[0]}"], marker = self.changed(tab.client, entries.get(f"k{change[0]}", ""), change)
            text = json.dumps(entries)
        else:
            text, marker = self.changed(tab.client, tab.texts[box], change)
        self.typed(tab, box, text, marker, side, answer_is_lost)

    @rule(number=TABS, change=CHANGES, side=SIDES, breaks=st.booleans())
    def edit_yaml(self, number, change, side, breaks):
        tab = self.tab(number)
        self.dialogs.pop(tab, None)
        if "yaml" in tab.texts:
            document = yaml.safe_load(tab.texts["yaml"].removesuffix(BROKEN))
            prompt, marker = self.changed(tab.client, document["spec"].get("system_prompt") or "", change)
            document["spec"]["system_prompt"] = prompt
            self.typed(tab, "yaml", yaml.safe_dump(document) + BROKEN * breaks, marker, side)

    def typed(self, tab, box, text, marker, side, answer_is_lost=False):
        self.where[marker] = tab.client
        self.settle(tab, tab.type(box, text, answer_is_lost), side)
        if not (tab.unsent or tab.changes):
            head = self.api.agent(self.id)["document"]
            for name in tab.texts.keys() & {"system_prompt", "description"}:
                assert tab.texts[name] == head.get(name, ""), "It says No changes beside a box that differs"

    @rule(number=TABS, name=st.sampled_from([None, None, "advanced", "general"]))
    def reload_or_switch_tab(self, number, name):
        tab = self.tabs[number]
        self.dialogs.pop(tab, None)
        tab.open(name)
        self.tab(number)

    @rule(number=TABS, side=SIDES, at_once=st.booleans())
    def save(self, number, side, at_once):
        tab = self.tab(number)
        self.dialogs[tab] = tab.press("save")
        if at_once:
            self.confirm(tab, side)

    @rule(number=TABS, change=CHANGES, side=SIDES, reloads=st.booleans())
    def type_and_save(self, number, change, side, reloads):
        if reloads:
            self.reload_or_switch_tab(number, "advanced")
        self.type(number, "system_prompt", change, side, False)
        self.no_marker_has_vanished()
        self.save(number, side, True)

    @rule(number=TABS, other=TABS, first=CHANGES, theirs=CHANGES, second=CHANGES, side=SIDES, reloads=st.booleans())
    def type_around_another_save(self, number, other, first, theirs, second, side, reloads):
        """Single steps would seldom fall in this order, which is where most can go wrong."""
        self.type(number, "system_prompt", first, side, False)
        self.no_marker_has_vanished()
        self.type_and_save(other, theirs, side, True)
        self.no_marker_has_vanished()
        self.type_and_save(number, second, side, reloads)

    @rule(number=TABS, name=st.sampled_from(["review", "discard"]))
    def open_dialog(self, number, name):
        tab = self.tab(number)
        self.dialogs[tab] = tab.dialog(name)

    @precondition(lambda self: any(self.dialogs.values()))
    @rule(data=st.data(), side=SIDES)
    def confirm_dialog(self, data, side):
        waiting = [number for number, tab in enumerate(self.tabs) if self.dialogs.get(tab)]
        self.confirm(self.tab(data.draw(st.sampled_from(waiting))), side)

    def confirm(self, tab, side):
        dialog, user = self.dialogs.pop(tab, None), tab.client
        if dialog is None:
            return
        if dialog.title.startswith("Discard"):
            held = self.held_text(user) if "Text that has a problem" in dialog.lines("ins") else ""
            self.replaced[user] |= markers([dialog.lines("ins"), held])
            self.dialogs[tab] = tab.press("discard", **dialog.form)
            return
        form, not_kept = dict(dialog.form), set()
        for name, sides in dialog.choices.items():
            form[name] = side if side in sides else "mine"
            form[name.replace("keep:", "written:", 1)] = sides.get("written", "")
            self.replaced[user] |= markers(list(sides.values())) - markers(sides[form[name]])
            not_kept |= markers(sides["mine"]) - markers(sides[form[name]])
        before = self.api.agent(self.id)
        self.dialogs[tab] = tab.press("save", **form)
        after = self.api.agent(self.id)
        if after["revision"] != before["revision"]:
            assert not_kept <= markers(user.agent(self.id, "setAside { value }")), "The other side can't be got back"
            if dialog.title.startswith("Review"):
                shown = markers(dialog.lines("ins")) - markers(dialog.lines("del"))
                assert markers(after["document"]) - markers(before["document"]) == shown, "Review showed otherwise"

    @rule(number=TABS)
    def remove_or_add_the_file(self, number):
        tab = self.tab(number)
        if tab.name == "advanced":
            self.replaced[tab.client] |= markers(tab.texts.get(FILE, ""))
            tab.press("files/remove" if FILE in tab.texts else "files/add", path="a.md")

    @rule(number=TABS, back=st.integers(1, 3))
    def restore_a_revision(self, number, back):
        tab = self.tab(number)
        self.replaced[tab.client] |= self.saved[tab.revision]
        tab.press("restore", revision=tab.revision - back)

    @rule(user=USERS)
    def carry_the_draft_over(self, user):
        self.actor = self.users[user]
        if self.left_behind[self.actor]:
            assert self.actor.agent(self.id, "hasDraftToCarryOver") == {"hasDraftToCarryOver": True}
            self.actor.ok("carryOverDraft", id=self.id)
            self.carried_over(self.actor)

    # Programs

    def read_by(self, client):
        agent = client.agent(self.id, "revision document draft { changes { path after } }")
        drafted = {change["path"]: change["after"] for change in (agent["draft"] or {"changes": []})["changes"]}
        return agent["revision"], (agent["document"] | drafted).get("system_prompt") or ""

    @rule(change=CHANGES, reads=st.booleans())
    def update_with_merge(self, change, reads):
        self.actor = self.api
        revision, prompt = self.read_by(self.api) if reads else self.read[self.api]
        prompt, marker = self.changed(self.api, prompt, change)
        payload = self.api.try_update(
            {"id": self.id, "revision": revision}, {"systemPrompt": prompt}, onConflict="MERGE"
        )
        if not payload["problems"]:
            self.where[marker] = SAVED
            self.read[self.api] = self.read_by(self.api)

    @rule(user=USERS, change=CHANGES, reads=st.booleans(), saves=st.booleans())
    def edit_draft(self, user, change, reads, saves):
        client = self.actor = self.users[user]
        revision, prompt = self.read_by(client) if reads else self.read[client]
        prompt, marker = self.changed(client, prompt, change)
        payload = client.send("editDraft", id=self.id, expectedRevision=revision, changes={"systemPrompt": prompt})
        if not payload["problems"]:
            self.where[marker] = client
            self.read[client] = revision, prompt
            if saves:
                self.no_marker_has_vanished()
                client.send("saveDraft", id=self.id, onConflict="MERGE")

    @rule(then=st.sampled_from(["restore", "import", "create"]))
    def delete(self, then):
        self.actor = self.api
        head = self.api.agent(self.id, "name revision document")
        self.api.ok("deleteAgent", id=self.id, expectedRevision=head["revision"])
        if then == "restore":
            self.api.ok("restoreAgent", id=self.id)
            return
        prompt = head["document"].get("system_prompt", "") if then == "import" else self.marker()
        self.api.ok("createAgent", id=self.id, name=head["name"], changes={"systemPrompt": prompt})
        # The deleted agent keeps what was saved, and what was sent to its drafts.
        unsent = markers([list(tab.unsent.values()) for tab in self.tabs])
        for user in self.users:
            self.left_behind[user] |= {marker for marker, place in self.where.items() if place is user} - unsent
        self.where = {marker: place for marker, place in self.where.items() if place != SAVED and marker in unsent}

    # The promise

    def held_text(self, user):
        return EditorTab(user, self.id).texts["yaml"]

    @invariant()
    def no_marker_has_vanished(self):
        head = self.api.agent(self.id, "revision document")
        saved = self.saved[head["revision"]] = markers(head["document"])
        self.where |= dict.fromkeys(saved, SAVED)
        for marker in [marker for marker, place in self.where.items() if place == SAVED and marker not in saved]:
            self.let_go(marker, self.actor, "the head")
        for user in self.users:
            missing = {marker for marker, place in self.where.items() if place is user}
            missing -= markers([list(tab.unsent.values()) for tab in self.tabs if tab.client is user])
            if missing:
                missing -= markers(user.agent(self.id, "draft { changes { after } }"))
            if missing:
                missing -= markers(self.held_text(user))
            for marker in missing:
                self.let_go(marker, user, "a draft")

    def let_go(self, marker, who, place):
        if marker not in self.replaced[who]:
            raise Lost(f"{marker} has vanished from {place}, and nobody chose so")
        del self.where[marker]


def run(server, examples):
    users = [server.user("editor") for _ in range(2)]
    limits = settings(
        max_examples=examples, stateful_step_count=30, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
    )
    run_state_machine_as_test(lambda: Editing(server.api, users), settings=limits)


def test_no_marker_vanishes_unless_someone_was_shown_it_and_replaced_it(server):
    run(server, EXAMPLES)


def test_it_finds_a_base_that_moves_without_its_author_being_shown_the_other_text(installation):
    installation.command = [sys.executable, "-m", "tests.support.moving_base"]
    installation.env["PYTHONPATH"] = str(Path(__file__).resolve().parents[2])
    installation.forks = False
    with pytest.raises(Lost, match="vanished from the head"):
        run(installation.serve(), 40)
