"""The beads task. Beads come from one of two jars, each mostly of its own colour. After each bead the participant
names a jar or pays to see another, up to ten. A high cost of drawing is one account of jumping to conclusions.
"""

import numpy as np

import graphs
import zoo
from graphs import Parameter, first, previous

JARS, ACTS = ["red", "blue"], ["red", "blue", "draw"]

net = graphs.Network(
    "beads",
    steps=10,
    majority=Parameter(0.8, (0.5, 1), "share of a jar's beads that have its colour", "q"),
    cost=Parameter(0.5, (0.01, 10), "cost of drawing one more bead", "C_S", free=True, log=True),
    penalty=Parameter(20.0, (0, 1000), "cost of naming the wrong jar, or none", "C_W"),
)
net.chance("jar", JARS, [0.5, 0.5], once=True, meaning="the jar that the beads come from")
net.chance(
    "bead",
    JARS,
    lambda p: [[p.majority, 1 - p.majority], [1 - p.majority, p.majority]],
    parents=["jar"],
    observed=True,
    meaning="the colour drawn",
)
net.decision("act", ACTS, sees=["bead"], recalls=True, meaning="name a jar, or draw again")

goes_on = np.eye(2)[[[1, 1, 0], [1, 1, 1]]]
parents = [previous("phase"), previous("act")]
net.chance("phase", ["open", "over"], goes_on, parents=parents, first=first([1, 0]), meaning="whether a jar was named")
net.input("last", [0] * 9 + [1], meaning="1 at the tenth bead, when none is left to draw")


def payoff(p: graphs.Reader) -> dict:
    draw = -p.cost - p.last * p.penalty
    return {"open": {"red": [0, -p.penalty, draw], "blue": [-p.penalty, 0, draw]}, "over": np.zeros((2, 3))}


net.utility("payoff", payoff, parents=["phase", "jar", "act", "last"], meaning="the cost of a draw or of an error")

task = zoo.Task(
    net,
    trials=300,
    until={"act": JARS},
    example={"bead": ["red", "blue", "red"], "act": ["draw", "draw"]},
    traces=["p_act_draw", "p_jar_red"],
    summarise=lambda run: {"draws_to_decision": run["present"].sum(0) / run["present"][::10].sum(0)},
)
model = zoo.Model("beads", {"beads": task}, source=__file__, sliders={"cost": [0.05, 0.2, 0.5, 2, 5]})
