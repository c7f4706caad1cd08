"""The configs that ship with the package. A file's first line is its description."""

from pathlib import Path


def paths() -> dict[str, Path]:
    return dict(sorted((path.stem, path) for path in Path(__file__).parent.glob("*.yaml")))


def descriptions() -> dict[str, str]:
    return {
        name: path.read_text("utf-8").partition("\n")[0].removeprefix("# ") for name, path in paths().items()
    }
