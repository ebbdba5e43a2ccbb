"""Joins the SDK's OAuth client to the stored grant. Imports the SDK."""

from mcp.client.auth import OAuthClientProvider
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientInformationFull, OAuthClientMetadata, OAuthToken

from retinue.catalog.mcp.grants import Grant, Signer, save_grant
from retinue.catalog.mcp.target import Target
from retinue.core.db import Database


class Credentials:
    """The SDK's `TokenStorage`. With a signer it starts empty, so that the server asks for a sign-in."""

    def __init__(self, database: Database, target: Target, signer: Signer | None) -> None:
        self._database = database
        self._target = target
        self._signer = signer
        self.grant = None if signer else target.grant
        self._client = self.grant.client if self.grant else None

    def provider(self) -> OAuthClientProvider | None:
        if self._signer:
            callbacks = [self._signer.callback_url]
        elif self._client:
            callbacks = self._client.get("redirect_uris", [])
        else:
            return None
        return OAuthClientProvider(
            self._target.address,
            OAuthClientMetadata.model_validate({"client_name": "Retinue", "redirect_uris": callbacks or None}),
            self,
            redirect_handler=self._signer.send_to if self._signer else None,
            callback_handler=self._answer if self._signer else None,
        )

    async def _answer(self) -> AuthorizationCodeResult:
        assert self._signer
        return AuthorizationCodeResult.model_validate(await self._signer.answer())

    async def get_tokens(self) -> OAuthToken | None:
        return OAuthToken.model_validate(self.grant.tokens) if self.grant else None

    async def set_tokens(self, tokens: OAuthToken) -> None:
        assert self._client
        self.grant = Grant(self._client, tokens.model_dump(mode="json", exclude_none=True))
        actor = self._signer.actor if self._signer else None
        await self._database.write(save_grant, actor, self._target.id, self._target.settings.url, self.grant)

    async def get_client_info(self) -> OAuthClientInformationFull | None:
        return OAuthClientInformationFull.model_validate(self._client) if self._client else None

    async def set_client_info(self, client_info: OAuthClientInformationFull) -> None:
        self._client = client_info.model_dump(mode="json", exclude_none=True)
