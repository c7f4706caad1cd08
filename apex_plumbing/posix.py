"""Refuses a system that lacks the locks and signals which a run needs. That system is Windows."""

from apex_plumbing.sections import ConfigError


def require_posix() -> None:
    try:
        import fcntl  # noqa: F401
    except ImportError:
        raise ConfigError(
            "apex-rl needs Linux or macOS; on Windows, install it inside WSL (`wsl --install`)"
        ) from None
