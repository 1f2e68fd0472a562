"""Circular inference (Jardri and Denève 2013) on a chain of three causes. The participant glimpses two patches of
colour, and rates their doubt that this is a forest. Messages that come back make weak evidence look strong.
"""

import graphs
import zoo
from graphs import Parameter

YES_NO = ["yes", "no"]


def follows(p: graphs.Reader) -> list:
    return [[p.coupling, 1 - p.coupling], [1 - p.coupling, p.coupling]]


net = graphs.Network(
    "circular",
    coupling=Parameter(0.9, (0.5, 1), "how surely a cause brings the next", "w"),
)
net.input("expected", 0.5, meaning="the probability of a forest, as announced")
net.chance("forest", YES_NO, lambda p: [p.expected, 1 - p.expected], parents=["expected"], meaning="the scene")
net.chance("tree", YES_NO, follows, parents=["forest"], meaning="whether there is a tree")
net.chance("leaf", YES_NO, follows, parents=["tree"], meaning="whether there is a leaf")
for name in ("left", "right"):
    table = [[0.45, 0.35, 0.2], [0.2, 0.35, 0.45]]
    net.chance(name, ["green", "unclear", "grey"], table, parents=["leaf"], observed=True, meaning="a patch")

task = zoo.Task(
    net,
    [zoo.Rating("forest", "doubt", noise=8.0)],
    trials=120,
    design=lambda rng, p, trials: {"expected": rng.choice([0.3, 0.4, 0.5, 0.6, 0.7], trials)},
    method="circular",
    example={"left": "green", "right": "unclear", "expected": 0.5},
    traces=["p_forest_yes"],
    summarise=lambda run: {"certainty": abs(2 * run["p_forest"][:, 0] - 1).mean(0)},
)
sliders = dict.fromkeys(("ascending", "descending"), (0, 0.25, 0.5, 0.75))
model = zoo.Model("circular", {"forest": task}, source=__file__, sliders=sliders)
