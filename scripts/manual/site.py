"""Builds the README and docs/ into a searchable site, in site/. `make docs` runs it with the path of Zensical.

The pages are written for a git host, so a copy of them is adapted first.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
_LINK = re.compile(r"\[([^\[\]]+)\]\(([^()\s]+)\)")


def navigation(readme: str) -> dict[str, dict[str, str]]:
    """The pages in the tables of the README's section "Docs", each with its title, in groups.

    A row's first cell names the group. If that cell is itself a link, the table's first header does.
    """
    section = readme.partition("\n## Docs\n")[2].partition("\n## ")[0]
    groups: dict[str, dict[str, str]] = {}
    for table in re.findall(r"(?m)(?:^\|.*\n?)+", section):
        header, _, *rows = table.splitlines()
        for row in rows:
            first = row.split("|")[1]
            group = header.split("|")[1] if _LINK.search(first) else first
            for title, target in _LINK.findall(row):
                if target.endswith(".md"):
                    groups.setdefault(group.strip(), {})[target] = title[0].upper() + title[1:]
    return groups


def adapted(text: str, page: Path) -> str:
    """A page as the site needs it. `page` is its path from the repository's root."""

    def keep_if_on_site(found: re.Match[str]) -> str:
        target = found[2].partition("#")[0]
        path = (ROOT / page.parent / target).resolve()
        is_on_site = ":" in target or not target or path == ROOT / "README.md" or path.is_relative_to(ROOT / "docs")
        return found[0] if is_on_site else found[1]

    parts = re.split(r"(?ms)(^ *```.*?^ *```)", text)
    for index in range(0, len(parts), 2):
        prose = _LINK.sub(keep_if_on_site, parts[index])
        # In a table, a git host needs a bar in code escaped, and Zensical would show the backslash.
        parts[index] = re.sub(r"`[^`\n]*`", lambda code: code[0].replace(r"\|", "|"), prose)
    return "".join(parts)


def build(zensical: Path, target: Path) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        project = Path(temporary)
        shutil.copytree(ROOT / "docs", project / "pages/docs")
        shutil.copy(Path(__file__).with_name("site.css"), project / "pages")
        for page in (ROOT / "README.md", *ROOT.glob("docs/**/*.md")):
            name = page.relative_to(ROOT)
            (project / "pages" / name).write_text(adapted(page.read_text("utf-8"), name), "utf-8")
        config = Path(__file__).with_name("zensical.toml").read_text("utf-8")
        (project / "zensical.toml").write_text(config.replace("nav = []", f"nav = {_navigation_as_toml()}"), "utf-8")
        subprocess.run([zensical.absolute(), "build", "--strict"], cwd=project, check=True)
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(project / "site", target)


def _navigation_as_toml() -> str:
    def entry(title: str, value: str) -> str:
        return f"{{ {json.dumps(title, ensure_ascii=False)} = {value} }}"

    entries = [entry("Home", '"README.md"')]
    for heading, pages in navigation((ROOT / "README.md").read_text("utf-8")).items():
        inner = ", ".join(entry(title.replace("`", ""), json.dumps(page)) for page, title in pages.items())
        entries.append(entry(heading, f"[{inner}]"))
    return f"[{', '.join(entries)}]"


if __name__ == "__main__":
    build(Path(sys.argv[1]), ROOT / "site")
    print("To read it, run: python3 -m http.server --bind 127.0.0.1 --directory site")
