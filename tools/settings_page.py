"""Writes docs/settings.md from the settings' own fields: python tools/settings_page.py"""

import re
from pathlib import Path

from apex.config.descriptions import Setting, all_settings, listed
from apex.config.layers import SECTIONS

PAGE = Path(__file__).parents[1] / "docs/settings.md"

OPENING = """\
<!-- Do not edit: `python tools/settings_page.py` writes this page from the docstrings of the fields. -->
# Settings

This page lists every key. [Configuration](configuration.md) says how to set them, and
`apex config --help KEY` prints any one in the terminal.

Where algorithms have different defaults, the usual one comes first and the exceptions follow. A preset sets
values of its own, which `apex config PRESET` shows.
"""
TABLE_HEAD = "| Key | Meaning | Default | Values |\n|---|---|---|---|\n"


def page() -> str:
    tables = {"Top level": []} | {name: [] for name in SECTIONS}
    own_tables = {}  # Of the keys that only some algorithms have.
    for setting in all_settings():
        section, dot, _ = setting.key.rpartition(".")
        if setting.algorithms:
            own_tables.setdefault(listed(setting.algorithms, "and"), []).append(setting)
        else:
            tables[section if dot else "Top level"].append(setting)

    parts = [OPENING]
    for title, settings in tables.items():
        parts.append(table(f"## {title}", settings))
        if title == "algo":
            parts += [table(f"### {owners}", own) for owners, own in own_tables.items()]
    return "\n".join(parts)


def table(heading: str, settings: list[Setting]) -> str:
    return f"{heading}\n\n{TABLE_HEAD}" + "".join(map(row, settings))


def row(setting: Setting) -> str:
    meaning = re.sub(r"docs/([\w-]+\.md)(#[\w-]+)?", r"[\1](\1\2)", setting.description)
    return f"| `{setting.key}` | {meaning} | {setting.default} | {setting.values} |\n"


if __name__ == "__main__":
    PAGE.write_text(page())
