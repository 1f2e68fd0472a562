"""The explore-exploit task of Smith, Friston and Whyte (2022), under active inference. One of two slot machines pays
more often. The agent can play at once, or first ask for a hint about which, and then win only half as much.
"""

import numpy as np

import graphs
import zoo
from graphs import Parameter, first, previous

SIDES, PLACES = ["left", "right"], ["start", "hint", "left", "right"]
ROUTES = [["start", "start"], ["hint", "left"], ["hint", "right"], ["left", "start"], ["right", "start"]]


def machines(p: graphs.Reader) -> dict:
    nothing, better, worse = [1, 0, 0], [0, 1 - p.win_rate, p.win_rate], [0, p.win_rate, 1 - p.win_rate]
    return {"start": [nothing] * 2, "hint": [nothing] * 2, "left": [better, worse], "right": [worse, better]}


world = graphs.Network("hint", steps=3, win_rate=Parameter(0.8, (0.5, 1), "how often the better machine pays"))
world.decision("go", PLACES, meaning="where to go")
world.chance("better", SIDES, np.eye(2), parents=[previous("better")], first=first([0.5, 0.5]))
world.chance("place", PLACES, [np.eye(4)] * 4, parents=[previous("place"), previous("go")], first=first([1, 0, 0, 0]))
hints = np.eye(3)[[[0, 0], [1, 2], [0, 0], [0, 0]]]
world.chance("hint", ["none", *SIDES], hints, parents=["place", "better"], observed=True)
world.chance("reward", ["none", "loss", "win"], machines, parents=["place", "better"], observed=True)
world.chance("seen_place", PLACES, np.eye(4), parents=["place"], observed=True)

beliefs = world.copy()
beliefs.parameter(
    win=Parameter(4.0, (0, 12), "preference for an immediate win", "rs", free=True),
    loss=Parameter(1.0, (0, 12), "aversion to a loss", "la"),
    alpha=Parameter(32.0, (0.5, 128), "how closely moves follow policies", "α", free=True, log=True),
    eta=Parameter(0.5, (0, 1), "learning rate for which machine is better", "η"),
)
beliefs.learn("better[0]", graphs.Counts(scale=0.5, rate=lambda p: p.eta))
beliefs.input("share", [0, 1, 0.5], meaning="how much of the prize a win is worth at each step")
beliefs.utility("prize", lambda p: [0, -p.loss * (p.share > 0), p.win * p.share], parents=["reward", "share"])

policies = {"_".join(route): {"go": route} for route in ROUTES}
mind = graphs.ActiveInference(policies, action_precision=lambda p: p.alpha, scheme=graphs.Marginal(tau=12, erp=1))
task = zoo.Task(
    graphs.Agent(world, beliefs, mind),
    [zoo.Recorded("choice", "go", 0), zoo.Recorded("second_choice", "go", 1)],
    design={"better": ["left"] * 4 + ["right"] * 28},
    example={"go[0]": "hint", "hint": ["none", "left", None]},
    traces=["p_choice_hint", "p_choice_left", "p_choice_right"],
    summarise=lambda run: {"hint_rate": (run["choice"] == PLACES.index("hint")).mean(0)},
)
model = zoo.Model("hint", {"reversal": task}, source=__file__)
