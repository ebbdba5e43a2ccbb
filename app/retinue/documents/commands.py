"""What an agent's document can ask to have done once, beside its fields."""

from collections import Counter
from collections.abc import Iterable, Iterator

from pydantic import Field, JsonValue, StrictBool, StrictInt

from retinue.agents.proposals.decisions import Decided
from retinue.auth.tables import KeyScope
from retinue.core.data.canonical import Document, Json
from retinue.core.data.paths import Path, format_path
from retinue.core.data.validation import Identifier, Name, Value, validate
from retinue.core.problems import Code, Problem, Refused
from retinue.documents.channel_commands import CHANNEL_CREDENTIALS, OPERATIONS, ChannelOperations
from retinue.documents.credentials import misplaced_masks
from retinue.documents.kinds.agent_channels import CHANNELS
from retinue.documents.kinds.agent_tests import TESTS
from retinue.spec.environment import SecretName, VariableName
from retinue.spec.units import Duration

MAX_COMMANDS = 200
SECTIONS = ("secrets", "api_keys", "revisions", OPERATIONS)
CREDENTIALS: tuple[Path, ...] = (
    ("secrets", "create", "*", "secret", "value"),
    ("secrets", "rotate", "*", "input", "value"),
    ("secrets", "proposals", "*", "value"),
    CHANNEL_CREDENTIALS,
)


class NewSecret(Value):
    name: SecretName
    value: str = Field(repr=False)
    description: str = ""


class Bindings(Value):
    env: list[VariableName] = Field(default=[], description="Variables of environment.env that get it.")
    api: list[VariableName] = Field(default=[], description="Aliases of environment.secrets that get it.")


class SecretCreation(Value):
    secret: NewSecret
    bind: Bindings = Bindings()


class NewValue(Value):
    value: str = Field(repr=False)


class SecretRotation(Value):
    id: SecretName
    input: NewValue


class SecretChanges(Value):
    description: str | None = None
    enabled: StrictBool | None = None


class SecretUpdate(Value):
    id: SecretName
    input: SecretChanges


class SecretCommands(Value):
    create: list[SecretCreation] = Field(default=[], max_length=MAX_COMMANDS)
    rotate: list[SecretRotation] = Field(default=[], max_length=MAX_COMMANDS)
    update: list[SecretUpdate] = Field(default=[], max_length=MAX_COMMANDS)
    proposals: list[Decided] = Field(default=[], max_length=MAX_COMMANDS)


class NewKey(Value):
    name: Name
    scope: KeyScope = KeyScope.INVOKE
    expires_in: Duration | None = None


class KeyCommands(Value):
    create: list[NewKey] = Field(default=[], max_length=MAX_COMMANDS)
    revoke: list[str] = Field(default=[], max_length=MAX_COMMANDS, description="Names or ids.")


class RevisionCommands(Value):
    restore: StrictInt | None = Field(default=None, description="It must be the only change of its save.")


class PresetCommand(Value):
    """In place of a name in tools.presets: selects the preset, and creates or changes it."""

    id: Identifier
    definition: dict[str, JsonValue] = Field(description="The fields of a Preset document.")
    update_shared_definition: StrictBool = Field(
        default=False, description="Needed to change a preset that other agents use."
    )


class _Tools(Value):
    presets: list[PresetCommand | None] = Field(default=[])  # None stands where the document has a plain name.


class Commands(Value):
    secrets: SecretCommands = Field(default=SecretCommands(), description="Done once, and gone after the save.")
    api_keys: KeyCommands = Field(default=KeyCommands(), description="A new key's token is shown once.")
    revisions: RevisionCommands = RevisionCommands()
    channel_operations: ChannelOperations = ChannelOperations()
    tools: _Tools = _Tools()

    def repeated(self) -> list[str]:
        """Return the paths of the commands that would do something again if the same document were applied again."""
        given = {
            "secrets.create": self.secrets.create,
            "secrets.rotate": self.secrets.rotate,
            "secrets.proposals": self.secrets.proposals,
            "api_keys.create": self.api_keys.create,
            "api_keys.revoke": self.api_keys.revoke,
            "revisions.restore": self.revisions.restore is not None,
            OPERATIONS: self.channel_operations != ChannelOperations(),
        }
        return [path for path, value in given.items() if value]


def split_commands(fields: Document) -> tuple[Document, Document]:
    """Split an agent's document into its own fields and its commands. Neither is validated."""
    own = {name: value for name, value in fields.items() if name not in SECTIONS}
    commands = {name: fields[name] for name in SECTIONS if _asks(fields.get(name))}
    presets = own["tools"].get("presets") if isinstance(own.get("tools"), dict) else None
    if isinstance(presets, list) and any(isinstance(entry, dict) for entry in presets):
        commands["tools"] = {"presets": [entry if isinstance(entry, dict) else None for entry in presets]}
        own["tools"] = own["tools"] | {"presets": [e.get("id") if isinstance(e, dict) else e for e in presets]}
    return own, commands


def with_commands(fields: Document, commands: Document) -> Document:
    """Join an agent's fields and its commands into one document, which reverses `split_commands`."""
    whole = fields | {name: commands[name] for name in SECTIONS if name in commands}
    if defined := _definitions(commands):
        tools = fields.get("tools", {})
        names = dict.fromkeys([*(tools.get("presets") or ()), *defined])
        whole["tools"] = tools | {"presets": with_definitions(names, commands)}
    return whole


def with_definitions(presets: Iterable[str], commands: Document) -> list[Json]:
    defined = _definitions(commands)
    return [defined.get(name, name) for name in presets]


def _definitions(commands: Document) -> Document:
    return {entry["id"]: entry for entry in commands.get("tools", {}).get("presets", ()) if entry}


def parse_commands(document: Document) -> Commands:
    """Validate and return the commands.

    A draft keeps changed tests and channels with its commands, but they are fields and are skipped here.
    """
    commands = validate(Commands, {name: value for name, value in document.items() if name not in (TESTS, CHANNELS)})
    problems = [*misplaced_masks(document.get("secrets"), (), ("secrets",)), *_repeats(commands)]
    if problems:
        raise Refused(*problems)
    return commands


def _asks(section: Json) -> bool:
    is_empty = isinstance(section, dict) and all(value in (None, []) for value in section.values())
    return section is not None and not is_empty


def _repeats(commands: Commands) -> Iterator[Problem]:
    secrets = commands.secrets
    keys = commands.api_keys
    lists: list[tuple[Path, list[str]]] = [
        (("secrets", "create"), [entry.secret.name for entry in secrets.create]),
        (("secrets", "create"), [name for entry in secrets.create for name in entry.bind.env]),
        (("secrets", "create"), [name for entry in secrets.create for name in entry.bind.api]),
        (("secrets", "rotate"), [entry.id for entry in secrets.rotate]),
        (("secrets", "update"), [entry.id for entry in secrets.update]),
        (("secrets", "proposals"), [entry.id for entry in secrets.proposals]),
        (("api_keys", "create"), [entry.name for entry in keys.create]),
        (("api_keys", "revoke"), keys.revoke),
        (("tools", "presets"), [entry.id for entry in commands.tools.presets if entry]),
    ]
    for path, names in lists:
        for name, times in Counter(names).items():
            if times > 1:
                yield Problem(Code.INVALID, f'"{name}" is named twice.', format_path(path))
