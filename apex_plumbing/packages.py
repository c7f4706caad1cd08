"""Where apex-rl's code lies, and how to add an extra. An editable install's folder is off the import path."""

from pathlib import Path

PACKAGES = ("apex", "apex_plumbing", "actors", "learner", "replay_service")
FOLDER = Path(__file__).parents[1]


def how_to_install(extra: str) -> str:
    """The install is editable, as the README's is. A plain one would replace that with a copy."""
    return f"pip install -e '.[{extra}]' in the project's folder"
