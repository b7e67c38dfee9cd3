"""The ways in which a request to an upstream can go wrong."""

from callgate.domain.breaker import Health
from callgate.domain.errors import Code, Failure, Reach


class UpstreamFailure(Exception):
    def __init__(self, code: Code, message: str, reach: Reach, health: Health) -> None:
        super().__init__(message)
        self.failure = Failure(code=code, message=message, reach=reach)
        self.health = health
        self.is_unauthorized = False  # it was a 401


def unreachable(server: str, reason: str, health: Health = Health.BAD) -> UpstreamFailure:
    return UpstreamFailure(Code.SERVER_UNREACHABLE, f"Could not reach {server}: {reason}.", Reach.NOT_STARTED, health)
