from datetime import UTC, datetime, timedelta

import pytest

from retinue.core.problems import Refused
from retinue.spec.config import AgentConfig, parse_config
from retinue.spec.heartbeat import Heartbeat


def ticks(cron, start, count):
    heartbeat, moment, found = Heartbeat(cron=cron, timezone="Europe/Paris"), datetime.fromisoformat(f"{start}Z"), []
    for _ in range(count):
        moment = heartbeat.next_after(moment)
        found.append(moment.strftime("%d %H:%M"))
    return found


def test_cron_keeps_local_time_and_fires_once_on_the_days_that_clocks_change():
    assert ticks("0 9 * * *", "2027-03-27T00:00", 2) == ["27 08:00", "28 07:00"]
    # 02:30 does not exist on 28 March, and comes twice on 31 October.
    assert ticks("30 2 * * *", "2027-03-27T00:00", 3) == ["27 01:30", "28 01:00", "29 00:30"]
    assert ticks("30 2 * * *", "2027-10-30T12:00", 2) == ["31 00:30", "01 01:30"]
    assert ticks("30 2 * * *", "2027-10-31T01:10", 1) == ["01 01:30"]
    assert ticks("0 * * * *", "2027-10-30T23:30", 3) == ["31 00:00", "31 01:00", "31 02:00"]


def test_an_interval_keeps_in_step_however_late_it_is_taken():
    due = datetime(2027, 1, 1, tzinfo=UTC)
    assert Heartbeat(interval="1h").next_after(due + timedelta(hours=5, seconds=7), due) == due + timedelta(hours=6)


@pytest.mark.parametrize(
    ("heartbeat", "field", "words"),
    [
        ({"interval": "9s"}, "interval", "10s"),
        ({"enabled": True}, "interval", "needs an interval"),
        ({"interval": "1h", "cron": "* * * * *"}, "cron", "not both"),
        ({"cron": "* * * * * *"}, "cron", "five fields"),
        ({"cron": "61 * * * *"}, "cron", "Bad minute"),
        ({"cron": "0 0 30 2 *"}, "cron", "day-of-month"),
        ({"cron": "*/0 * * * *"}, "cron", "Bad minute"),
        ({"timezone": "Paris"}, "timezone", "Europe/Paris"),
    ],
)
def test_a_schedule_that_cannot_be_kept_is_refused(heartbeat, field, words):
    with pytest.raises(Refused) as refused:
        parse_config(AgentConfig, {"heartbeat": heartbeat})
    (problem,) = refused.value.problems
    assert problem.path == f"heartbeat.{field}"
    assert words in problem.message
