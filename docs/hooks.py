"""Pages of the site that are made from the repository: the README, the API, and linked sources."""

import importlib
import inspect
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent
PUBLIC = ("", ".agents", ".agents.functions", ".agents.exploration", ".wrappers", ".diagnostics")
RETURNED = (  # public, though only ever handed to the user
    "fedgym.agents.base.Agent",
    "fedgym.agents.base.Member",
    "fedgym.agents.team.Team",
    "fedgym.experiments.comparing.comparison.Comparison",
    "fedgym.experiments.offline.estimators.Estimate",
    "fedgym.service.site.RemoteAgent",
    "fedgym.service.decisions.Decision",
    "fedgym.service.decisions.Ranking",
)
SOURCE_LINK = re.compile(r"\]\(\.\./([^)]+)\)")


def on_files(files, config):
    def add(name, content):
        files.append(File.generated(config, name, content=content))

    for name, page in (("README.md", "index.md"), ("CHANGELOG.md", "CHANGELOG.md")):
        add(page, (ROOT / name).read_text("utf-8").replace("](docs/", "]("))
    add(
        "api.md",
        "# API\n\n" + "".join(map(_reference, PUBLIC)) + _section("Returned objects", RETURNED),
    )
    pages = ROOT.glob("docs/*.md")
    for name in {name for page in pages for name in SOURCE_LINK.findall(page.read_text("utf-8"))}:
        code = (ROOT / name).read_text("utf-8")
        add(f"source/{name}.md", f"# {name}\n\n```{Path(name).suffix[1:]}\n{code}```\n")


def on_page_markdown(markdown, **_):
    return SOURCE_LINK.sub(r"](source/\1.md)", markdown)


def _reference(suffix):
    module = importlib.import_module(f"fedgym{suffix}")
    things = [getattr(module, name) for name in module.__all__]
    defined = [each for each in things if inspect.isclass(each) or inspect.isfunction(each)]
    return _section(module.__name__, [f"{each.__module__}.{each.__name__}" for each in defined])


def _section(title, paths):
    return f"## {title}\n\n" + "".join(f"::: {path}\n\n" for path in paths)
