"""Directives that list the records: the gallery, the chapters' runs, the book's citation."""

from html import escape
from pathlib import Path

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

from .citations import citation, downloads, headline, raw
from .records import published, records


def chapters_in_order(app: Sphinx) -> list[str]:
    return [name.removeprefix("book/") for name in app.config.external_site_map]


def title_of(app: Sphinx, chapter: str) -> str:
    source = Path(app.srcdir, "book", f"{chapter}.py").read_text(encoding="utf-8")
    return source.partition('"""\n# ')[2].partition("\n")[0]


class Gallery(SphinxDirective):
    def run(self) -> list[nodes.Node]:
        app, parts = self.env.app, []
        for chapter in chapters_in_order(app):
            cards = []
            for record in (r for r in published(app).values() if r["chapter"] == chapter):
                text, slug = escape(headline(record)), record["slug"]
                source = f'src="../figures/{slug}.png" loading="lazy"'
                image = f'<img {source} alt="{text}" class="dark-light">'
                cards.append(
                    f'<li id="{slug}"><a href="../{record["page"]}">'
                    f"{image if slug.startswith('fig-') else ''}"
                    f"<code>{slug}</code></a> {text}.<br>{downloads(record)}</li>"
                )
            if cards:
                heading = f'<p class="rubric">{escape(title_of(app, chapter))}</p>'
                parts.append(raw(f'{heading}<ul class="gallery">{"".join(cards)}</ul>'))
        return parts


class ChapterRuns(SphinxDirective):
    def run(self) -> list[nodes.Node]:
        app = self.env.app
        runs = {run["chapter"]: run for run in records(Path(app.srcdir), "run").values()}
        lines = [
            "| Chapter | Seconds | Device | Seed | Commit | Environment |",
            "|---|--:|---|--:|---|--:|",
        ]
        environments: dict[str, int] = {}
        for run in (runs[name] for name in chapters_in_order(app) if name in runs):
            libraries = ", ".join(map(" ".join, run["libraries"].items()))
            title = title_of(app, run["chapter"])
            text = f"{run['hardware']}; uqmethods {run['version']}, {libraries}"
            number = environments.setdefault(text, len(environments) + 1)
            lines.append(
                f"| [{title}]({run['chapter']}.ipynb) | {run['seconds']:.0f} "
                f"| {run['device']} | {run['seed']} | {run['commit']} | {number} |"
            )
        lines += [
            "",
            *(f"Environment {number}: {text}.\n" for text, number in environments.items()),
        ]
        return self.parse_text_to_nodes("\n".join(lines))


class BookCitation(SphinxDirective):
    def run(self) -> list[nodes.Node]:
        *_, latest = records(Path(self.env.app.srcdir), "run").values()
        return [raw(f'<div class="citable">{citation(self.env.app, latest, part=False)}</div>')]
