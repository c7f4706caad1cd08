"""Where apex-rl's own code lies. In an editable install, that folder is not on the import path."""

from pathlib import Path

PACKAGES = ("apex", "apex_plumbing", "actors", "learner", "replay_service")
FOLDER = Path(__file__).parents[1]
