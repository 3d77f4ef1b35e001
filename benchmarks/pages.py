"""Writing measured tables into the manual, between a pair of comments."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def markdown_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def replace_section(page, name, text):
    print(text, flush=True)
    path, start, end = DOCS / page, f"<!-- {name} -->", f"<!-- end of {name} -->"
    written, count = re.subn(
        f"{start}.*{end}", lambda _: f"{start}\n{text}\n{end}", path.read_text(), flags=re.DOTALL
    )
    if count != 1:
        raise ValueError(f"{path} has no section {name}")
    path.write_text(written)
