from sqlmodel import Field, SQLModel


class WrongTries(SQLModel, table=True):
    __tablename__ = "verifier_tries"

    # The visitor's. A sub-agent gets a new conversation of its own each time, which would reset the count.
    conversation_id: str = Field(primary_key=True, foreign_key="conversations.id", ondelete="CASCADE")
    verifier: str = Field(primary_key=True)  # <agent key>:<verifier id>
    wrong: int = 0
