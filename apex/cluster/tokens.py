"""Finds, makes and keeps the secret that admits a node or a client to a cluster."""

import os
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from apex.cluster import record
from apex_plumbing.sections import ConfigError


@dataclass(frozen=True)
class Token:
    secret: str = field(repr=False)
    source: str  # A variable or a file, to name in messages.

    def __post_init__(self) -> None:
        if not (self.secret and self.secret.isascii() and self.secret.isprintable()):
            raise ConfigError(f"{self.source} should hold a token: one line of ASCII text")


def is_disabled() -> bool:
    return os.environ.get("RAY_AUTH_MODE", "").lower() == "disabled"


def find(head: str | None = None) -> Token | None:
    """Look where Ray does, and also at the token of the node here, if that belongs to `head`."""
    if is_disabled():
        return None
    if secret := os.environ.get("RAY_AUTH_TOKEN"):
        return Token(secret.strip(), "RAY_AUTH_TOKEN")
    if path := os.environ.get("RAY_AUTH_TOKEN_PATH"):
        return _read(Path(path))
    if (node := record.load()) and node.head == head:
        return _read(node_file())
    return _read(_rays_file()) if _rays_file().exists() else None


def make() -> Token:
    """A new token, put where Ray's own commands find it too."""
    store(Token(secrets.token_hex(32), "a new token"), _rays_file())
    return _read(_rays_file())


def store(token: Token, path: Path) -> None:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            file.write(token.secret)
    except OSError as error:
        raise ConfigError(f"cannot write the token to {path}: {error.strerror}") from None


def node_file() -> Path:
    return record.folder() / "token"


def refusal(token: Token | None, address: str) -> ConfigError:
    problem = f"refused the token from {token.source}" if token else "needs a token, and none was given"
    return ConfigError(f"the cluster at {address} {problem}; set RAY_AUTH_TOKEN to the head's token")


def _rays_file() -> Path:
    return Path.home() / ".ray" / "auth_token"


def _read(path: Path) -> Token:
    try:
        return Token(path.read_text(errors="replace").strip(), str(path))
    except OSError as error:
        raise ConfigError(f"cannot read the token in {path}: {error.strerror}") from None
