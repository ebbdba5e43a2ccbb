import asyncio

import pytest

from retinue.core.problems import Refused
from retinue.core.settings import load_settings
from retinue.main import all_routes
from retinue.web.framework.prefix import Prefix


@pytest.mark.parametrize(
    ("prefix", "path", "forwarded", "meant"),
    [
        ("/agents", "/agents/agents/general", "", "/agents/general"),
        ("/agents", "/agents/general", "/agents", "/agents/general"),
        ("/agents", "/agents", "/agents/", "/agents"),
        ("/agents", "/models", "", "/models"),
        ("/team", "/team/models", "/team", "/models"),  # Some proxies send the header although they keep the prefix.
        ("/team", "/teams", "", "/teams"),
    ],
)
def test_a_prefix_that_is_also_one_of_our_paths_is_told_apart_by_a_header(prefix, path, forwarded, meant):
    seen = []

    async def app(scope, *_):
        seen.append((scope["root_path"], scope["path"]))

    scope = {"type": "http", "path": path, "headers": [(b"x-forwarded-prefix", forwarded.encode())]}
    asyncio.run(Prefix(app, prefix, all_routes())(scope, None, None))
    assert seen == [(prefix, prefix + meant)]


@pytest.mark.parametrize(
    "url", ["https://a.example/my team", "https://u:p@a.example", "https://a.example/?a", "https://a.example//b"]
)
def test_a_public_url_that_could_not_be_served_is_refused(monkeypatch, url):
    monkeypatch.setenv("RETINUE_PUBLIC_URL", url)
    with pytest.raises(Refused) as refused:
        load_settings()
    assert [problem.path for problem in refused.value.problems] == ["RETINUE_PUBLIC_URL"]
