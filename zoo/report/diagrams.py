"""The diagrams that are kept in the repository, with their index: `python -m zoo.report.diagrams FOLDER`."""

import sys
from pathlib import Path

from graphs.core.files import writing_folder
from graphs.drawing.difference import difference
from graphs.drawing.panels import sketches
from graphs.drawing.render import render
from graphs.drawing.style import image_bytes
from zoo.catalogue import EXAMPLES, MODELS, VARIANTS, load


def contents() -> dict[str, str]:
    """Each file's name and text."""
    files, index = (
        {},
        [
            "# Diagrams",
            "Each is drawn from its model's declaration by `make diagrams`. `make gallery` builds the whole site.",
        ],
    )
    for heading, group in (("Models", MODELS), ("Variants", VARIANTS), ("Examples", EXAMPLES)):
        index.append(f"## {heading}")
        for name, (_, title) in group.items():
            model = load(name)
            files[f"{name}.svg"] = image_bytes(
                render(difference(model.base_at_same_values, model) if model.base else sketches(model)), "svg"
            ).decode()
            index += [f"### `{name}`: {title}", f"![The graph of {name}]({name}.svg)"]
    return files | {"README.md": "\n\n".join(index) + "\n"}


if __name__ == "__main__":
    with writing_folder(sys.argv[1]) as draft:
        for file, text in contents().items():
            Path(draft, file).write_text(text, "utf-8")
