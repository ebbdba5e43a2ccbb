import json
from decimal import Decimal
from types import SimpleNamespace

import pytest

from retinue.catalog.providers.model import Provider, ProviderKind
from retinue.resolver.voice import OPENAI_MODELS, resolve_audio
from retinue.runtime.spending import ledger
from retinue.serving.callers import get_published
from retinue.serving.widget.voice import AudioMeter
from tests.support.client import faults
from tests.support.publishing import publish, publishable, try_publish
from tests.support.visitors import HEARD, Visitor, audio_provider, embed_key, embedded, knock, wav
from tests.support.work import act


@pytest.fixture
def audio(api):
    with audio_provider(api) as site:
        yield site


def dictate(visitor, recording):
    return visitor.request("POST", "transcriptions", content=recording)


def test_a_recording_is_measured_transcribed_counted_and_not_kept(shared, server, api, audio):
    agent, key = embedded(api, audio.model, publish={"voice": {"input": True}, "rateLimits": {"visitor": {"max": 2}}})
    visitor, minute = Visitor(server, key), wav(60)
    assert knock(server, key, route="appearance").json()["voice"] == {"input": True, "output": False}
    too_much = [wav(60.1), wav(61, 8_000), wav(30, 48_000)]
    not_sound = [b"", b"\x1aE\xdf\xa3 WebM", wav(0), minute[:30], minute[:24] + bytes(4) + minute[28:]]
    assert [dictate(visitor, sent).status_code for sent in too_much + not_sound] == [413] * 3 + [400] * 5
    assert audio.requests == []

    assert dictate(visitor, minute + b"UNMEASURED").json() == {"text": HEARD}
    (request,) = audio.requests
    assert (minute in request.body, b"UNMEASURED" in request.body) == (True, False)
    assert (b"gpt-transcribe" in request.body, "audio-key" in request.headers["Authorization"]) == (True, True)
    files = [file for file in shared.data.rglob("*") if file.is_file()]
    assert [file for file in files if b"MARK" * 8 in file.read_bytes()] == []

    audio.pages["/v1/audio/transcriptions"] = (500, {}, b"Trouble with " + request.headers["Authorization"].encode())
    assert [dictate(visitor, wav(1)).status_code for _ in range(2)] == [502, 429]
    assert ("Trouble" in visitor.seen, "Trouble" in server.output, "audio-key" in server.output) == (False, True, False)
    publish(api, api.update(agent, publish={"voice": {"input": False}}))
    assert dictate(Visitor(server, key), wav(1)).status_code == 403


def test_only_a_stored_answer_is_spoken_in_parts(server, api, model, model_server, audio):
    policy = {"voice": audio.voice | {"voice": "sage"}, "rateLimits": {"visitor": {"max": 3}}}
    visitor = Visitor(server, embedded(api, model, publish=policy)[1])
    model_server.reply("**Yes.** " + "It-ships-on-a-Monday. " * 40)
    speech = f"turns/{visitor.ask()['id']}/speech"
    for spoken in (visitor.post(speech), visitor.post(speech, part=1)):
        assert (spoken.content, spoken.headers["speech-parts"]) == (wav(0.1), "2")
    first, second = (json.loads(request.body) for request in audio.requests)
    assert (first["model"], first["voice"], first["input"][-7:]) == ("tts-1", "sage", "Monday.")
    assert f"{first['input']} {second['input']}" == "Yes." + " It-ships-on-a-Monday." * 40

    model_server.reply("No", status=400)
    failed = visitor.post(f"turns/{visitor.ask()['id']}/speech")
    refused = [visitor.post(speech, part=2), visitor.post(speech, text="My own words"), failed]
    assert ([response.status_code for response in refused], len(audio.requests)) == ([404, 400, 409], 2)
    audio.pages["/v1/audio/speech"] = (200, {}, bytes(2**21 + 1))
    assert [visitor.post(speech).status_code for _ in range(2)] == [502, 429]


def test_a_provider_without_audio_stops_publishing_and_a_lost_one_turns_voice_off(
    server, api, model, model_server, audio
):
    agent = publishable(api, api.add_provider(model_server, "ANTHROPIC"), publish={"voice": {"output": True}})
    assert faults(agent["readiness"]["warnings"]) == [("MISSING_REFERENCE", "publish.voice.speech_model")]
    assert "no OpenAI-style audio" in try_publish(api, agent)["problems"][0]["message"]
    agent = api.update(agent, model=model)
    assert "does not list gpt-4o-mini-tts" in agent["readiness"]["warnings"][0]["message"]

    agent = publish(api, api.update(agent, publish={"voice": audio.voice}))
    assert agent["readiness"]["warnings"] == []
    provider, key = audio.model["provider"], embed_key(api, agent)
    found = api.query("query($id: ID!) { provider(id: $id) { usedBy { id } } }", id=provider)
    assert found["usedBy"] == [{"id": agent["id"]}]
    api.ok("deleteProvider", id=provider, expectedRevision=1)
    assert knock(server, key, route="appearance").json()["voice"] == {"input": False, "output": False}
    assert Visitor(server, key).ask()["status"] == "succeeded"


def test_voice_is_refused_once_the_monthly_ceiling_is_reached(shared, server, api, model, audio):
    agent, key = embedded(api, model, publish={"voice": audio.voice}, budget={"monthlyTokens": 100_000})
    visitor = Visitor(server, key)
    turn = visitor.ask()
    with shared.database() as database, database.writing() as session:
        ledger.charge(session, ledger.Payers({get_published(session, agent["id"]).agent.key: None}), 100_000, None)
    refused = [visitor.post(f"turns/{turn['id']}/speech"), dictate(visitor, wav(1))]
    assert ([response.status_code for response in refused], audio.requests) == ([429, 429], [])
    assert "ceiling" not in visitor.seen


def test_voice_is_in_the_ledger_at_list_prices_and_a_cost_ceiling_needs_one(server, api, model, model_server, audio):
    def spent():
        return api.agent(agent["id"], "spending { cost tokens }")["spending"]

    agent, key = embedded(api, model, publish={"voice": audio.voice})
    visitor = Visitor(server, key)
    model_server.reply("x" * 800, usage=(1, 1))
    speech = f"turns/{visitor.ask()['id']}/speech"
    assert dictate(visitor, wav(60)).status_code == 200  # At $0.36 an hour.
    assert (Decimal(spent()["cost"]), spent()["tokens"]) == (Decimal("0.006"), 2 + 1_450)
    assert visitor.post(speech).status_code == 200  # At $15 for a million characters.
    audio.pages["/v1/audio/speech"] = (400, {}, b"No")
    assert (visitor.post(speech).status_code, Decimal(spent()["cost"])) == (502, Decimal("0.018"))
    act(api, "terminate", agent)
    assert dictate(visitor, wav(1)).status_code == 503

    own = {"output": True, "speechModel": model}
    capped = publishable(api, audio.model, publish={"voice": own}, budget={"monthlyCost": "5"})
    assert "has no price" in try_publish(api, capped)["problems"][0]["message"]


@pytest.mark.parametrize("model_id", [name for names in OPENAI_MODELS.values() for name in names])
def test_each_of_openais_audio_models_has_a_list_price(model_id):
    provider = Provider("openai", 1, ProviderKind.OPENAI, None, None, {})
    model = resolve_audio(SimpleNamespace(providers={"openai": provider}), provider.ref(model_id))
    meter = AudioMeter.speaking(model, 800) if "tts" in model_id else AudioMeter.hearing(model, 60)
    assert Decimal("0.002") < meter.most.cost < Decimal("0.03")  # A minute.
