"""A two-armed bandit as a plain network. Its table is how the arms really pay. The learner starts from flat counts,
adds each outcome to those of the arm that it pulled, and lets old ones fade, so it can follow a reversal.
"""

import numpy as np

import graphs
import zoo
from graphs import Parameter

net = graphs.Network(
    "bandit",
    left_pays=Parameter(0.8, (0, 1), "probability that the left arm wins"),
    right_pays=Parameter(0.2, (0, 1), "probability that the right arm wins"),
    retention=Parameter(0.9, (0.3, 1), "share of the counts kept from trial to trial", "ω", free=True),
    choice_precision=Parameter(5.0, (0.1, 50), "how reliably the better arm is chosen", "β", free=True, log=True),
)
net.decision("choice", ["left", "right"], meaning="the arm that is pulled")

# What fades flows back in from the prior, so an arm that is left alone becomes uncertain again.
fading = graphs.Counts(prior=1, retention=lambda p: p.retention, inflow=lambda p: 1 - p.retention)
net.chance(
    "outcome",
    ["win", "loss"],
    lambda p: {"left": [p.left_pays, 1 - p.left_pays], "right": [p.right_pays, 1 - p.right_pays]},
    parents=["choice"],
    observed=True,
    learning=fading,
    meaning="whether it pays",
)
net.utility("reward", {"win": 1, "loss": 0}, parents=["outcome"], meaning="a win is worth 1")


def reversals(rng: np.random.Generator, p: graphs.Reader, trials: int) -> dict[str, np.ndarray]:
    """The arms swap their probabilities every 40 trials."""
    is_swapped = np.arange(trials) // 40 % 2 == 1
    left = np.where(is_swapped, p.right_pays, p.left_pays)
    return {"left_pays": left, "right_pays": np.where(is_swapped, p.left_pays, p.right_pays)}


task = zoo.Task(
    net, trials=160, design=reversals, example={"outcome": "win"}, traces=["p_choice_left", "utility_choice_left"]
)
model = zoo.Model("bandit", {"reversals": task}, source=__file__)
