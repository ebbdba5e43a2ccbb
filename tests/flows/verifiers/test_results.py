import pytest

from retinue.core.crypto.sealing import REDACTED
from retinue.flows.verifiers.tries import success_in, without_echo


@pytest.mark.parametrize(
    "text",
    [
        '{"valid": "true"}',
        '{"valid": 1}',
        '{"Valid": true}',
        '{"a": {"valid": true}}',
        '[{"valid": true}]',
        "true",
        "valid: true",
        'Not {"valid": true}',
    ],
)
def test_nothing_looser_than_valid_true_is_a_success(text):
    assert success_in(None, text) is None


def test_structured_content_decides_if_it_has_a_verdict():
    assert success_in('{"valid": false}', '{"valid": true}') is None
    assert success_in('{"result": "wrapped text"}', '{"valid": true}') == {"valid": True}


def test_an_echo_of_the_code_is_removed_and_a_longer_id_is_not():
    result = {"012345": [12345, "was 012-345."], "id": "C9012345", "ok": True}
    assert without_echo(result, "012 345") == {REDACTED: [REDACTED, f"was {REDACTED}."], "id": "C9012345", "ok": True}
