"""The blockers and warnings that say whether a config can run."""

from dataclasses import dataclass, field

from retinue.core.problems import Code, Problem, Refused


@dataclass
class Readiness:
    blockers: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    # False where only `ready` is shown, so that the checks which can only warn are left out.
    wants_warnings: bool = field(default=True, compare=False, repr=False)

    @property
    def ready(self) -> bool:
        return not self.blockers

    def block(self, code: Code, message: str, path: str | None) -> None:
        self.blockers.append(Problem(code, message, path))

    def warn(self, code: Code, message: str, path: str | None) -> None:
        self.warnings.append(Problem(code, message, path))

    def require(self) -> None:
        if self.blockers:
            raise Refused(*(Problem(Code.NOT_READY, blocker.message, blocker.path) for blocker in self.blockers))
