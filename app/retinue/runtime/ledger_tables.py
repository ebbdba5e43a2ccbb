from datetime import datetime

from sqlalchemy import BigInteger
from sqlmodel import Field, SQLModel


class Reservation(SQLModel, table=True):
    """The most that a request which is under way may cost. Its process renews it, so a dead one's lapses."""

    __tablename__ = "spending_reservations"

    request_id: str = Field(primary_key=True)
    agent_key: int = Field(primary_key=True, foreign_key="agents.key", index=True)
    tokens: int = Field(sa_type=BigInteger)
    micro_dollars: int = Field(sa_type=BigInteger)
    expires_at: datetime
