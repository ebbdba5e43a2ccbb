from dataclasses import dataclass


@dataclass(frozen=True)
class Message:
    text: str  # Plain, and partly from users.
    link: str
    seconds: int  # For how long it is of use.
