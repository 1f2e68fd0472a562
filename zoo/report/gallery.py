"""The static site. Pages are built in parallel, and one whose sources have not changed is kept."""

from __future__ import annotations

import hashlib
import json
import multiprocessing
import os
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tqdm import tqdm

import graphs
import zoo
from graphs.core.errors import ModelError
from graphs.core.files import refuse_to_replace, writing, writing_folder
from graphs.core.threads import cores
from zoo.catalogue import MODELS, VARIANTS, load
from zoo.model import Model
from zoo.report.model_page import build_page, slug
from zoo.results.pages import page
from zoo.results.records import FORMAT_VERSION, write_record

MARKER, SUMMARY = "gallery.json", "page.json"
SLOWEST_FIRST = ("delusion", "splitting")


def fingerprint(spec: str, model: Model, full: bool, seed: int) -> str:
    """Of all that a page is computed from: the shared code, the models' code, and its own and its bases' files."""
    shared = [
        Path(graphs.__file__).parent,
        *(
            Path(zoo.__file__).with_name(part)
            for part in ("tasks", "simulation", "fitting", "results", "report", "models")
        ),
    ]
    files = sorted(
        path for folder in shared for path in folder.rglob("*") if path.suffix in (".py", ".md", ".html", ".css", ".js")
    )
    own: Model | None = model
    while own:
        files, own = [*files, own.source or Path(spec)], own.base
    digest = hashlib.sha256(
        repr((model.name, model.values, full, seed, *map(version, ("jax", "numpy", "matplotlib")))).encode()
    )
    for path in filter(Path.is_file, files):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def kept_summary(folder: Path, wanted: str) -> dict[str, Any] | None:
    try:
        summary = json.loads((folder / SUMMARY).read_text("utf-8"))
    except (OSError, ValueError):
        return None
    return (
        summary
        if summary.get("fingerprint") == wanted and all((folder / name).exists() for name in summary["files"])
        else None
    )


def rebuild(spec: str, folder: Path, mark: str, full: bool, seed: int) -> dict[str, Any]:
    with writing_folder(folder) as draft:
        summary = build_page(load(spec), draft, full, seed)
        summary |= {"folder": folder.name, "fingerprint": mark, "files": sorted(path.name for path in draft.iterdir())}
    with writing(folder / SUMMARY) as last:
        write_record(last, summary)
    return summary


def build(
    out: str | os.PathLike[str],
    extra: Sequence[str] = (),
    *,
    only: bool = False,
    full: bool = False,
    seed: int = 0,
    replace: bool = False,
) -> list[str]:
    """Build the zoo's pages and those of the `extra` models, or `only` the latter; returns the names computed anew."""
    site = Path(out)
    refuse_to_replace(site, replace or (site / MARKER).exists())
    specs = list(dict.fromkeys([*([] if only else [*MODELS, *VARIANTS]), *extra]))
    if not specs:
        raise ModelError("Name the models to build pages for.")
    folders: dict[Path, str] = {}
    summaries, jobs = {}, {}
    for spec in specs:
        model = load(spec)
        folder = site / slug(model.name)
        if folders.setdefault(folder, spec) != spec:
            raise ModelError(f"{spec} and {folders[folder]} would share the page '{folder.name}'. Rename one.")
        mark = fingerprint(spec, model, full, seed)
        if (summary := kept_summary(folder, mark)) is None:
            jobs[spec] = (spec, folder, mark, full, seed)
        summaries[spec] = summary
    with writing(site / MARKER) as draft:
        write_record(draft, {"format": "beliefzoo gallery", "version": FORMAT_VERSION})
    if len(jobs) == 1:
        summaries |= {spec: rebuild(*job) for spec, job in jobs.items()}
    elif jobs:
        # Processes, since tracing and drawing hold the interpreter's lock.
        pool = ProcessPoolExecutor(min(len(jobs), cores(), 8), multiprocessing.get_context("spawn"))
        try:
            order = sorted(jobs, key=lambda spec: (*SLOWEST_FIRST, spec).index(spec))
            futures = {pool.submit(rebuild, *jobs[spec]): spec for spec in order}
            for future in tqdm(as_completed(futures), "building pages", len(futures), unit="page"):
                summaries[futures[future]] = future.result()
        finally:
            pool.shutdown(cancel_futures=True)
    pages: list[Any] = list(summaries.values())
    with writing(site / "index.html") as draft:
        groups = {
            "papers": [own for own in pages if "method" in own],
            "others": [own for own in pages if "method" not in own],
        }
        draft.write_text(page("index.html", full=full, **groups), "utf-8")
    return list(jobs)
