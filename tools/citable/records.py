"""The records that the chapters left in _build/chapters, and their copies on the site."""

import json
import shutil
from functools import cache
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx


@cache
def records(root: Path, pattern: str) -> dict[Path, dict[str, Any]]:
    paths = sorted(root.glob(f"_build/chapters/*/{pattern}.json"), key=lambda p: p.stat().st_mtime)
    return {path: json.loads(path.read_text(encoding="utf-8")) for path in paths}


def published(app: Sphinx) -> dict[str, dict[str, Any]]:
    """Each figure's and table's record, by slug."""
    found = {}
    for path, record in records(Path(app.srcdir), "???-*").items():
        if (slug := record["slug"]) in found:
            raise ValueError(f"{slug} is in both {found[slug]['chapter']} and {record['chapter']}.")
        found[slug] = record | {
            "folder": path.parent,
            "page": f"book/{record['chapter']}.html#{slug}",
        }
    return found


def write_files(app: Sphinx, error: Exception | None) -> None:
    if error or app.builder.format != "html":
        return
    folder, index = Path(app.outdir, "figures"), []
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for _, record in sorted(published(app).items()):
        for name in record["files"]:
            shutil.copy(record["folder"] / name, folder)
        index.append({key: record[key] for key in ("slug", "caption", "page", "files")})
    (folder / "index.json").write_text(json.dumps(index, indent=1), encoding="utf-8")
