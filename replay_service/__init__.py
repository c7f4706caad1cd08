"""The episode data model and its storage: what happened, stored once, drawn by a rule."""
