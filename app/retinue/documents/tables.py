"""The table of what has been applied from files."""

from sqlmodel import Field, SQLModel

from retinue.core.db.columns import JsonColumn


class AppliedRow(SQLModel, table=True):
    """One thing as it was when its files and this installation last agreed. It holds no values."""

    __tablename__ = "applied_documents"

    kind: str = Field(primary_key=True)
    id: str = Field(primary_key=True)
    identity: str
    file_set: str | None = Field(index=True)  # None if it has been pulled, and never applied.
    declared: list[str] = Field(sa_type=JsonColumn)  # The paths that the files had.
    hashes: dict[str, str] = Field(sa_type=JsonColumn)  # Of each saved value, by path.
    versions: dict[str, int] = Field(sa_type=JsonColumn)  # Of each credential's secret, by path.
