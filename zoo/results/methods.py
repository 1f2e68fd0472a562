"""A methods paragraph, written from a fit's record alone."""

from collections.abc import Mapping
from typing import Any

from graphs.core.errors import listing


def estimation(settings: Mapping[str, Any]) -> str:
    estimate = settings["estimate"]
    if estimate in ("ml", "map"):
        aim = "maximum likelihood" if estimate == "ml" else "the posterior mode on the unbounded scale"
        return f"Each person was fitted by {aim}, with Fisher scoring from {settings['starts']} starting points."
    if estimate == "posterior":
        return (
            "Each person's posterior was computed on its own by adaptive importance sampling, to at least "
            f"{settings['effective_points']} effective points. Estimates are medians, with central 95% intervals."
        )
    references = settings.get("reference", {})
    factors = [*settings["groups"], *([settings["condition"]] if settings["condition"] else [])]
    terms = [f"{name} (reference: {references[name]})" if name in references else name for name in factors]
    scales = {
        name: " by mean {mean:.4g} and SD {sd:.4g}".format(**own)
        for name, own in settings.get("covariate_scales", {}).items()
    }
    terms += [f"{name} (standardised{scales.get(name, '')})" for name in settings["covariates"]]
    crossed = ", with their interactions" if len(terms) > 1 and settings.get("interactions") else ""
    text = "People were fitted together, with each parameter Gaussian over people on its unbounded scale"
    text += f", and a mean that depends on {listing(terms)}{crossed}." if terms else "."
    if "chains" in settings or "reference" not in settings:
        return f"{text} The posterior was {'sampled' if 'chains' in settings else 'approximated by a Gaussian'}."
    text += " The prior for effects applied to the contrasts with the reference cell." * bool(terms)
    text += " A person's sessions varied around their own mean." * bool(settings["condition"])
    return (
        f"{text} People's parameters were integrated out by importance sampling, and the population's posterior was "
        f"refined towards {settings['draws']} effective draws of every quantity."
    )


def methods(record: Mapping[str, Any]) -> str:
    model, settings, versions = record["model"], record["settings"], record["versions"]
    free = settings["free"]
    fixed = [f"{name} = {value}" for name, value in (model["options"] | model["values"]).items() if name not in free]
    host = model.get("like")
    sentences = [
        f"We fitted the model '{model['name']}'"
        + (
            f", on the task of '{host['name']}',"
            if host
            else f" (task '{model['task']}')" * (model["task"] != "default")
        )
        + f" to {record['data'][0]}, with beliefzoo {versions['beliefzoo']} and JAX {versions['jax']}.",
        *(f"{line}." for line in record["data"][1:] if line.startswith(("Beliefs", "Rows:"))),
        f"The free parameters were {listing(free)}." if free else "No parameter was free.",
        *([f"The others were held at {listing(fixed)}."] if fixed else []),
        f"The agent's inference was by the method '{settings['method']}'.",
        estimation(settings),
        *(f"The prior for {name} was {prior}." for name, prior in settings.get("priors", {}).items()),
        f"The seed was {settings['seed']}.",
    ]
    return " ".join(sentences)
