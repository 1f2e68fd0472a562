"""The split hidden Markov model: a person is Bad, Integrated or Good, and behaviour has inner and outer causes."""

from collections.abc import Hashable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.nn import softmax
from jax.scipy.special import erf

from graphs import Array, Counts, Network, Parameter, first, previous

PERSONS = ("Bad", "Integrated", "Good")
INTENTIONS = ("bad", "poor", "neutral", "fair", "good")
CIRCUMSTANCES = ("very_unfavourable", "unfavourable", "neutral", "favourable", "very_favourable")
BEHAVIOURS = tuple(level / 10 for level in range(11))
SPLIT_PRECISION = 3.0

PARAMETERS = {
    "pi_o1": Parameter(0.25, (0.02, 4), "how closely behaviour follows its causes", "π_o1", free=True, log=True),
    "pi_s1": Parameter(0.5, (0.01, 3), "precision of the Integrated disposition", "π_s1", free=True, log=True),
    "psi_bad": Parameter(1.0, (0, 1), "share of the split prior that is Bad", "ψ_Bad", free=True),
    "psi_split": Parameter(0.0, (0, 1), "prior probability that a person is all Bad or all Good", "ψ_Split", free=True),
    "psi_ext": Parameter(0.6, (0, 1), "prior probability that circumstances matter", "ψ_Ext", free=True),
    "learn_split_priors": Parameter(False, meaning="whether the Bad and Good dispositions are learned too"),
    "epsilon": Parameter(0.05, (0, 1), "chance that a state changes between epochs", "ε"),
    "count_scale": Parameter(10.0, (1e-6, np.inf), "observations that the priors are worth", "N"),
    "situation_weight": Parameter(1.0, (1e-6, np.inf), "factor on N for the priors over circumstances"),
    "retention": Parameter(0.9, (0, 1), "share of the counts kept from trial to trial", "w"),
    "person_retention": Parameter(0.0, (0, 1), "the same for the person's counts", "w₃"),
    "person_floor": Parameter(0.002, (0, 1), "share of the initial person prior added on each trial", "λ"),
}


def bell(levels: int, centre: Array | float, precision: Array | float) -> Array:
    """A Gaussian shape over the levels 0, 1, ..., on a new last axis."""
    return softmax(-precision * (np.arange(levels) - jnp.asarray(centre)[..., None]) ** 2 / 2)


def sticky(levels: int, p: Any) -> Array:
    return np.eye(levels) * (1 - p.epsilon) + (1 - np.eye(levels)) * p.epsilon / (levels - 1)


def dispositions(levels: int, p: Any) -> list[Array]:
    top = levels - 1
    return [bell(levels, 0, SPLIT_PRECISION), bell(levels, top / 2, p.pi_s1), bell(levels, top, SPLIT_PRECISION)]


def situations(p: Any) -> list[list[Array]]:
    """A Bad person has no excuses, and a Good one no ulterior motives."""
    e = p.psi_ext
    return [[0, 0, 1 - e, e / 2, e / 2], [e / 4, e / 4, 1 - e, e / 4, e / 4], [e / 2, e / 2, 1 - e, 0, 0]]


def fading(rate: Any = 1.0, scale: Any = lambda p: p.count_scale) -> Counts:
    return Counts(scale, lambda p: p.retention, lambda p: 1 - p.retention, rate)


def disposition(net: Network, name: str, states: Sequence[Hashable], meaning: str) -> None:
    learning = fading(lambda p: [p.learn_split_priors, True, p.learn_split_priors])
    start = first(lambda p: dispositions(len(states), p), ["person"], learning=learning)
    net.chance(name, states, lambda p: sticky(len(states), p), parents=[previous(name)], first=start, meaning=meaning)


def hidden_causes(intentions: Sequence[Hashable], epochs: int, **parameters: Parameter) -> Network:
    net = Network("splitting", steps=epochs, **PARAMETERS, **parameters)
    net.chance(
        "person",
        PERSONS,
        lambda p: [p.psi_bad * p.psi_split, 1 - p.psi_split, (1 - p.psi_bad) * p.psi_split],
        learning=Counts(retention=lambda p: p.person_retention, inflow=lambda p: p.person_floor),
        once=True,
        meaning="what kind of person the other is",
    )
    disposition(net, "internal", intentions, "the other's intention, from bad to good")
    net.chance(
        "external",
        CIRCUMSTANCES,
        lambda p: sticky(5, p),
        parents=[previous("external")],
        first=first(situations, ["person"], learning=fading(scale=lambda p: p.count_scale * p.situation_weight)),
        meaning="the other's circumstances",
    )
    return net


def typical_behaviour(p: Any) -> Array:
    """The most likely behaviour, from 0 to 10, for each intention and circumstance."""
    push = np.arange(5) - 2
    gain = jnp.where(push < 0, p.gain_unfavourable, p.gain_favourable)
    return jnp.clip(1 + 2 * np.arange(5)[:, None] + 2 * gain * push, 1, 9)


def impressions() -> Network:
    """The paper's simulations: graded behaviour, and a cue to the circumstances."""
    net = hidden_causes(
        INTENTIONS,
        epochs=2,
        pi_o2=Parameter(0.001, (0, 10), "how reliable the cue is", "π_o2"),
        gain_unfavourable=Parameter(1.0, (0, 4), "how far bad circumstances worsen behaviour"),
        gain_favourable=Parameter(1.0, (0, 4), "how far good circumstances improve it"),
    )
    net.chance(
        "cue",
        CIRCUMSTANCES,
        lambda p: bell(5, np.arange(5), p.pi_o2),
        parents=["external"],
        observed=True,
        meaning="news of the circumstances",
    )
    net.chance(
        "behaviour",
        BEHAVIOURS,
        lambda p: bell(11, typical_behaviour(p), p.pi_o1),
        parents=["internal", "external"],
        observed=True,
        meaning="how well the other behaves",
    )
    return net


def harm_table(threshold: Array | float, p: Any) -> Array:
    """Harm follows when the other's aversion to it, a Gaussian cut to (0, 1), falls below the threshold."""
    means, sd = np.linspace(0, 1, 11), 0.1 / jnp.sqrt(p.pi_o1)
    lowest, below, highest = (erf((edge - means) / sd / np.sqrt(2)) for edge in (0, threshold, 1))
    harm = 1e-6 + (1 - 2e-6) * (below - lowest) / (highest - lowest)
    aversion = np.clip(np.arange(11)[:, None] + 2 * (np.arange(5) - 2), 0, 10)
    return harm[aversion][..., None] * np.array([-1, 1]) + np.array([1, 0])


def moral_inference() -> Network:
    """The fitted model: the other may take more money at the price of more shocks for someone else."""
    net = hidden_causes(range(11), epochs=3)
    net.input("money", 10.0, meaning="the extra money that the harmful option pays")
    net.input("shocks", 10.0, meaning="the extra shocks that it gives")
    net.chance(
        "harm",
        [0, 1],
        lambda p: harm_table(p.money / (p.money + p.shocks), p),
        parents=["internal", "external", "money", "shocks"],
        observed=True,
        meaning="1 if the other chose the harmful option",
    )
    return net


def binary_behaviour() -> Network:
    """The same for any task in which the other simply behaves well or badly, once a trial."""
    net = hidden_causes(range(11), epochs=1)
    meaning = "1 if the other behaved badly"
    net.chance(
        "harm", [0, 1], lambda p: harm_table(0.5, p), parents=["internal", "external"], observed=True, meaning=meaning
    )
    return net
