"""MkDocs hooks. The pages are written to be read in the repository, and these make a site of them."""

import logging
import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
OUTSIDE_DOCS = {"README.md": "index.md", "CONTRIBUTING.md": "contributing.md", "CHANGELOG.md": "changelog.md"}
RELATIVE_LINK = re.compile(r"\[([^\]]*)\]\((?!\w+:|#)([^)#\s]+)(#[^)\s]*)?\)")
FROM_ANOTHER_HOST = re.compile(r'<(?:script|link|img|iframe)\b[^>]*\b(?:src|href)="((?:https?:)?//[^"]*)')

log = logging.getLogger("mkdocs.hooks")  # A warning fails a strict build.


def on_files(files, config):
    """Add the README, CONTRIBUTING.md, the changelog and the examples as pages."""
    for source, name in OUTSIDE_DOCS.items():
        files.append(File.generated(config, name, content=(ROOT / source).read_text()))
    examples = sorted((ROOT / "examples").glob("*.py"))
    sections = [f"## {path.stem}\n\n```python\n{path.read_text()}```\n" for path in examples]
    opening = "# Examples\n\nThese are the files in the repository's `examples/` folder.\n"
    files.append(File.generated(config, "examples.md", content="\n".join([opening, *sections])))


def on_page_markdown(markdown, page, **_):
    """Point each link at the site's copy of its file. A file that the site lacks is only named."""
    folder = "" if page.file.src_uri in OUTSIDE_DOCS.values() else "docs"

    def relinked(link):
        text, target, anchor = link.groups("")
        path = posixpath.normpath(posixpath.join(folder, target))
        if not (ROOT / path).exists():
            log.warning(f"{page.file.src_uri} links to {target}, which does not exist")
        elif path.startswith("docs/"):
            return f"[{text}]({path.removeprefix('docs/')}{anchor})"
        elif path in OUTSIDE_DOCS:
            return f"[{text}]({OUTSIDE_DOCS[path]}{anchor})"
        elif path == "examples":
            return f"[{text}](examples.md)"
        elif path.startswith("examples/"):
            return f"[{text}](examples.md#{Path(path).stem})"
        return text

    return RELATIVE_LINK.sub(relinked, markdown)


def on_post_page(output, page, **_):
    """A reader's browser should talk to no host but the site's."""
    for address in FROM_ANOTHER_HOST.findall(output):
        log.warning(f"{page.file.src_uri} loads {address} from another host")
