"""Files and long messages, by every way in."""

import asyncio

import openai
import pytest
from a2a import types
from a2a.utils import errors

from retinue.core.net import outbound
from retinue.core.problems import Refused
from retinue.core.settings import Settings
from retinue.serving.attachments import Offered, read_offered
from tests.support.chat_services import Slack, Telegram
from tests.support.files import data_url, encoded, png
from tests.support.memory import pdf
from tests.support.model_server import ANSWER
from tests.support.protocols import Chat, Peer, served
from tests.support.publishing import publish, publishable
from tests.support.visitors import Visitor, embed_key

PICTURE = png(7)
FEES = pdf("Parcels cost 4")
PASTED = "A line of a long contract. " * 4_000
PICTURE_PART = {"type": "image_url", "image_url": {"url": data_url(PICTURE)}}
PDF_PART = {"type": "file", "file": {"filename": "fees.pdf", "file_data": data_url(FEES, "application/pdf")}}


@pytest.fixture
def seeing(api, model_server):
    return api.add_provider(model_server, model="gpt-4o")


def got_both(model_server):
    sent = model_server.requests[-1].text
    return sent.count(data_url(PICTURE)) == sent.count("Parcels cost 4") == 1


def conversations(api, agent):
    runs = api.query("query($id: ID) { runs(agentId: $id) { nodes { conversationId } } }", id=agent["id"])["nodes"]
    return len({run["conversationId"] for run in runs})


def test_v1_takes_content_parts_and_keeps_them_through_a_later_turn_and_a_regeneration(
    server, api, seeing, model_server
):
    agent = served(api, seeing)
    chat = Chat(server, agent)
    assert chat.ask([PICTURE_PART, PDF_PART]) == ANSWER
    assert got_both(model_server)
    chat.ask("And the price?")
    assert (got_both(model_server), conversations(api, agent)) == (True, 1)
    Chat(server, agent, chat.messages[:2]).ask("And the price?")
    assert (got_both(model_server), conversations(api, agent)) == (True, 2)


def test_the_same_words_with_another_picture_are_another_conversation(server, api, seeing, model_server):
    agent = served(api, seeing)
    question = {"type": "text", "text": "What is this?"}
    Chat(server, agent).ask([question, PICTURE_PART])
    other = [question, {"type": "image_url", "image_url": {"url": data_url(png(8))}}]
    Chat(server, agent, [{"role": "user", "content": other}, {"role": "assistant", "content": ANSWER}]).ask("Go on")
    assert encoded(png(8)) in model_server.requests[-1].text
    assert encoded(PICTURE) not in model_server.requests[-1].text


def test_a_picture_that_was_refused_at_v1_does_not_block_the_next_message(server, api, model, model_server):
    chat = Chat(server, served(api, model))
    with pytest.raises(openai.BadRequestError, match="does not see pictures"):
        chat.ask([PICTURE_PART, PDF_PART])
    assert model_server.requests == []
    assert chat.ask("Then the PDF alone") == ANSWER
    assert "Parcels cost 4" in model_server.requests[0].text
    assert "Not all files of my earlier messages" in model_server.requests[0].text


def test_a_pasted_document_is_ordinary_for_a_key(server, api, model, model_server):
    agent = served(api, model)
    chat = Chat(server, agent)
    assert (len(PASTED) > 100_000, chat.ask(PASTED), Peer(server, agent).ask(PASTED)) == (True, ANSWER, ANSWER)
    chat.ask("Shorter, please")
    Chat(server, agent, chat.messages[:2]).ask("Longer, please")
    assert [request.text.count(PASTED.strip()) for request in model_server.requests] == [1] * 4


@pytest.mark.parametrize("version", ["1.0", "0.3"])
def test_a2a_takes_file_parts(server, api, seeing, model_server, version):
    peer = Peer(server, served(api, seeing), version)
    large = PICTURE + bytes(4 * 2**20)
    parts = [types.Part(raw=large, media_type="image/png"), types.Part(raw=FEES, filename="fees.pdf")]
    assert peer.ask("", parts=parts) == ANSWER
    assert data_url(large) in model_server.requests[0].text
    assert "Parcels cost 4" in model_server.requests[0].text
    with pytest.raises(errors.InvalidParamsError, match="not public"):
        peer.ask("", parts=[types.Part(url=f"{model_server.url}/cat.png")])
    assert model_server.listings == []


def test_a_callers_address_is_fetched_only_if_it_is_public(monkeypatch):
    with Telegram() as site:
        site.files["/a.png"] = PICTURE
        settings = Settings(outbound_allow=["127.0.0.1"])
        with pytest.raises(Refused, match="not public"):
            asyncio.run(read_offered(settings, Offered(source=f"{site.url}/a.png")))
        assert site.downloads == []
        monkeypatch.setattr(outbound, "is_public", lambda address: address == "127.0.0.1")
        upload = asyncio.run(read_offered(settings, Offered(source=f"{site.url}/a.png")))
        assert (upload.part.name, upload.content) == ("a.png", PICTURE)
        with pytest.raises(Refused, match="HTTP 404"):
            asyncio.run(read_offered(settings, Offered(source=f"{site.url}/b.png")))


def test_the_widget_takes_files_only_if_the_agent_says_so_and_only_from_their_sender(server, api, seeing, model_server):
    def upload(visitor):
        return visitor.request("POST", "files", params={"name": "cat.png"}, content=PICTURE)

    closed = publish(api, publishable(api, seeing))
    assert upload(Visitor(server, embed_key(api, closed))).status_code == 403
    key = embed_key(api, publish(api, publishable(api, seeing, publish={"attachments": True})))
    visitor = Visitor(server, key)
    file = upload(visitor).json()["id"]
    assert Visitor(server, key).post("turns", message="Hi", attachments=[file]).status_code == 404
    turn = visitor.settled(visitor.say("", attachments=[file]))
    assert (turn["files"], turn["answer"]) == (["cat.png"], ANSWER)
    assert data_url(PICTURE) in model_server.requests[0].text


def send(service, number, text, **attached):
    event = service.event(number, text, "1", None, None, False, False)
    event["event" if "event" in event else "message"] |= attached
    assert service.deliver(event).status_code == 200
    return service.next_reply().text


def test_slack_gives_its_files_and_its_token_goes_nowhere_else(api, seeing, model_server):
    with Slack() as slack, Slack() as elsewhere:
        slack.attach(api, publish(api, publishable(api, seeing)))
        slack.files |= {"cat.png": PICTURE, "fees.pdf": FEES}
        files = [{"id": "F1", "name": "cat.png", "url_private": f"{slack.url}/cat.png"}, {"id": "fees.pdf"}]
        assert send(slack, 1, "", subtype="file_share", files=files) == ANSWER
        assert got_both(model_server)
        external = [{"id": "F2", "name": "a.txt", "url_private": f"{elsewhere.url}/a.txt"}]
        assert send(slack, 2, "", files=external).startswith("I could not fetch a.txt.")
        assert elsewhere.downloads == []
        without_scope = [{"id": "F3", "name": "b.txt", "url_private": f"{slack.url}/b.txt"}]
        assert send(slack, 3, "It is broken", files=without_scope).startswith("I could not fetch b.txt.")
        assert slack.next_reply().text == ANSWER
        assert model_server.requests[-1].messages[-1][1].endswith("b.txt, which could not be passed on to you.)")


def test_telegram_gives_the_largest_photo_and_documents(api, seeing, model, model_server):
    photo = [{"file_id": "small", "width": 90}, {"file_id": "large", "width": 900}]
    with Telegram() as telegram, Telegram() as blind:
        telegram.attach(api, publish(api, publishable(api, seeing)))
        telegram.files = blind.files = {"large": PICTURE, "fees": FEES}
        assert send(telegram, 1, "", photo=photo, caption="Look") == ANSWER
        assert send(telegram, 2, "", document={"file_id": "fees", "file_name": "fees.pdf"}) == ANSWER
        assert got_both(model_server)
        assert "can't open attachments of that kind" in send(telegram, 3, "", voice={"file_id": "voice"})
        blind.credentials["botToken"] = "98:another"
        blind.attach(api, publish(api, publishable(api, model)))
        assert "does not see pictures" in send(blind, 1, "", photo=photo, caption="Look")
        assert len(model_server.requests) == 2


def test_the_command_attaches_files(shared, api, seeing, model_server, tmp_path):
    agent = api.create(model=seeing)
    (tmp_path / "cat.png").write_bytes(PICTURE)
    (tmp_path / "fees.pdf").write_bytes(FEES)
    options = ["--attach", str(tmp_path / "cat.png"), "--attach", str(tmp_path / "fees.pdf")]
    assert (
        shared.cli(
            "run", agent["id"], "Look", *options, env={"RETINUE_URL": api.url, "RETINUE_TOKEN": api.token}
        ).strip()
        == ANSWER
    )
    assert got_both(model_server)
