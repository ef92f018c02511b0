"""Write the settings reference and the glossary's words from their sources: `make docs`."""

import tomllib
from collections.abc import Iterator
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "docs" / "reference"
GROUPS = ("pilot", "serving", "stochastic", "prefix_cache")
WRITTEN = "<!-- `make docs` writes what follows. -->\n"


def settings() -> Iterator[str]:
    sections = [*entries(ROOT / "config" / "config.yaml")]
    own = [(key, node, note) for key, node, note in sections if isinstance(node, str)]
    yield from table("The run", own)
    for key, node, note in sections:
        if isinstance(node, list):
            yield from table(f"`{key}`", node, note)
    for group in GROUPS:
        yield from table(f"`{group}`", [*entries(ROOT / "config" / group / "smoke.yaml")])


Entry = tuple[str, "str | list[Entry]", str]  # A key, its default or its own keys, its comment.


def entries(file: Path) -> Iterator[Entry]:
    text = file.read_text()
    lines = text.splitlines()

    def of(mapping: yaml.MappingNode) -> Iterator[Entry]:
        for key, value in mapping.value:
            at = key.start_mark.line
            note = lines[at].partition("  # ")[2]
            while key.start_mark.column == 0 and isinstance(value, yaml.MappingNode):
                if not lines[at := at - 1].startswith("# "):  # A section's comment may be above it.
                    break
                note = f"{lines[at][2:]} {note}".strip()
            if isinstance(value, yaml.MappingNode) and value.value:
                yield key.value, [*of(value)], note
            elif key.value not in ("defaults", "_target_"):
                yield key.value, text[value.start_mark.index : value.end_mark.index], note

    return of(yaml.compose(text))


def table(title: str, own: list[Entry], note: str = "") -> Iterator[str]:
    """Keys that have no comment follow the table, in one paragraph."""
    rows = [*flattened(own)]
    yield f"\n## {title}\n"
    if note:
        yield f"{note}\n"
    yield "| Key | Default | Meaning |\n|---|---|---|"
    for key, default, meaning in rows:
        if meaning:
            yield f"| `{key}` | {default and f'`{default}`'} | {meaning} |"
    if others := [f"`{key}={default}`" for key, default, meaning in rows if not meaning]:
        yield f"\nAlso {', '.join(others)}."


def flattened(own: list[Entry], prefix: str = "") -> Iterator[tuple[str, str, str]]:
    for key, node, note in own:
        if isinstance(node, str):
            yield prefix + key, node, note
            continue
        if note:
            yield prefix + key, "", note
        yield from flattened(node, f"{prefix}{key}.")


def words() -> Iterator[str]:
    terms = tomllib.loads((ROOT / "src" / "draftgate" / "report" / "terms.toml").read_text())
    yield "\n| Word | Meaning |\n|---|---|"
    for term in sorted(terms, key=str.lower):
        means = terms[term]["means"]
        yield f"| {term} | {means[0].upper()}{means[1:]} |"


def pages() -> dict[Path, str]:
    """Each keeps the text before its mark."""
    return {
        page: page.read_text().partition(WRITTEN)[0] + WRITTEN + "\n".join(lines) + "\n"
        for page, lines in (
            (REFERENCE / "settings.md", settings()),
            (REFERENCE / "glossary.md", words()),
        )
    }


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text)
