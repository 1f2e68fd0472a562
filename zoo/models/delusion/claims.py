"""The claims of Adams et al. (2022), on fresh seeds and cards.

The paper reports single draws. One agent's figure must lie among those of our runs; for a population, the tolerance
is the range in which fresh ones fall, and holds the paper's value.
"""

from collections.abc import Iterator

import numpy as np

from zoo import Claim, Range, Reproduction, above, below, covers, near
from zoo.models.delusion.populations import PAPER_SIZE, Population, population, regression, single

SYMBOLS = {
    "likelihood_precision": "likelihood precision",
    "habit_resistance": "habit resistance",
    "policy_precision": "policy precision",
    "choice_precision": "choice precision",
    "mood": "mood",
    "mood_size": "the size of mood",
    "initial_consistency": "initial consistency",
}
# A pair is the paper's correlation, from its one draw, and the mean of twenty fresh populations.
TABLE_1 = {
    # The deluded agents with their tolerance, then the score's correlations with a, Dir(e), 1/β and one other.
    "no affect, consistent": (
        0,
        Range(0, 1),
        [(-0.54, -0.535), (-0.40, -0.415), (0.32, 0.318)],
        "choice_precision",
        (0.022, 0.022),
    ),
    "affect, consistent": (
        13,
        Range(1, 17),
        [(-0.63, -0.648), (-0.20, -0.225), (0.47, 0.458)],
        "mood_size",
        (-0.008, 0.002),
    ),
    "no affect, changing": (
        10,
        Range(3, 23),
        [(-0.44, -0.456), (-0.38, -0.359), (0.34, 0.337)],
        "initial_consistency",
        (-0.034, -0.015),
    ),
    "affect, changing": (
        31,
        Range(15, 44),
        [(-0.64, -0.648), (-0.20, -0.205), (0.48, 0.463)],
        "initial_consistency",
        (-0.032, -0.003),
    ),
    "affect, changing, treated": (
        5,
        Range(0, 13),
        [(-0.63, -0.638), (-0.20, -0.207), (0.47, 0.457)],
        "initial_consistency",
        (-0.036, -0.002),
    ),
}
FIGURE_2C = {
    "habit_resistance": (-0.69, -0.66),
    "choice_precision": (0.42, 0.43),
    "policy_precision": (0.17, 0.17),
    "likelihood_precision": (0.09, 0.11),
}
MAIN_EFFECTS = ("likelihood_precision", "habit_resistance", "policy_precision")
FALSE, CORRECT = "share of trials with a false inference", "share of choices called correct"


def single_agents(attempt: Reproduction) -> Iterator[Claim]:
    def agent(panel: str) -> Population:
        return attempt.once(single, panel)

    def prior(panel: str, first: int, last: int) -> tuple[str, np.ndarray]:
        return f"prior trust, trials {first} to {last}", agent(panel).run["prior_trust"][first - 1 : last].mean(0)

    yield Claim(
        "Fig. 2A, choices",
        "Without habits, 53.6% of choices are correct.",
        CORRECT,
        agent("2A")["correct"],
        covers(0.536),
    )
    yield Claim("Fig. 2B, choices", "With habits, 72% are correct.", CORRECT, agent("2B")["correct"], covers(0.72))
    yield Claim("Fig. 2B, prior", "The prior on trust rises to about 0.8.", *prior("2B", 201, 250), Range(0.79, 0.84))
    yield Claim(
        "Fig. 3A, distrust", "The prior falls to about 0.2 by trial 125.", *prior("3A", 116, 125), near(0.2, 0.03)
    )
    yield Claim("Fig. 3A, recovery", "It returns to about 0.5.", *prior("3A", 241, 250), near(0.47, 0.03))
    yield Claim(
        "Fig. 3B, false inferences",
        "Lower precision makes 41.2% of inferences false.",
        FALSE,
        agent("3B")["falsity"],
        covers(0.412),
    )
    yield Claim(
        "Fig. 3B, no delusion",
        "Those false inferences are not a delusion.",
        "share of runs that are deluded",
        agent("3B")["deluded"],
        below(0.1),
        partly=below(0.6),
        note="It holds for the paper's one run, but depends on the seed.",
    )
    yield Claim("Fig. 3C, prior", "Without habits the prior stays near 0.5.", *prior("3C", 1, 250), near(0.49, 0.02))
    yield Claim("Fig. 4A, prior", "Negative mood holds the prior below 0.5.", *prior("4A", 1, 250), below(0.45))
    yield Claim("Fig. 4B, prior", "With habits too, it falls near 0 by trial 125.", *prior("4B", 116, 125), below(0.15))
    for panel in ("2A", "3A", "3C", "4A", "4B"):
        some = agent(panel)["falsity"] > 0
        note = f"Deluded: {agent(panel)['deluded'].mean():.0%}."
        yield Claim(
            f"Fig. {panel}, accuracy",
            "This agent makes no false inference.",
            "share of runs with any",
            some,
            below(0.03),
            note=note,
        )
    yield Claim(
        "Fig. 4C, false inferences",
        "With lower precision, 45.2% of inferences are false.",
        FALSE,
        agent("4C")["falsity"],
        covers(0.452),
    )
    yield Claim(
        "Fig. 4C, delusion", "That is a delusion.", "share of runs that are deluded", agent("4C")["deluded"], above(0.6)
    )


def populations(attempt: Reproduction) -> Iterator[Claim]:
    sets = {name: attempt.once(population, name) for name in TABLE_1}
    plain, moody, _, changing, treated = sets.values()
    slack = (PAPER_SIZE / len(plain["correct"])) ** 0.5

    def correlation(
        name: str, what: str, parameter: str, pair: tuple[float, float], found: float, tolerance: float
    ) -> Claim:
        statement = f"{what} correlates with {SYMBOLS[parameter]} at {pair[0]:g}."
        return Claim(
            f"{name}, {SYMBOLS[parameter]}",
            statement,
            "Spearman's ρ",
            found,
            near(pair[1], round(tolerance * slack, 3)),
        )

    def count(paper: float, allowed: Range) -> Range:
        return Range(
            max(0, round(paper - (paper - allowed.low) * slack)), round(paper + (allowed.high - paper) * slack)
        )

    yield Claim(
        "Fig. 2C, worst",
        "The worst agent is correct on 41% of trials.",
        f"lowest {CORRECT}",
        plain["correct"].min(),
        Range(0.25, 0.47),
    )
    yield Claim(
        "Fig. 2C, best", "The best is correct on 86%.", f"highest {CORRECT}", plain["correct"].max(), Range(0.80, 0.89)
    )
    for parameter, pair in FIGURE_2C.items():
        yield correlation("Fig. 2C", "Being correct", parameter, pair, plain.rho("correct", parameter), 0.08)
    for parameter, pair, tolerance in (("mood", (0.85, 0.856), 0.03), ("habit_resistance", (-0.15, -0.135), 0.08)):
        yield correlation("Fig. 4D", "Being correct", parameter, pair, moody.rho("correct", parameter), tolerance)
    largest = max(abs(changing.rho("correct", name)) for name in (*MAIN_EFFECTS, "choice_precision", "mood_size"))
    yield Claim(
        "Fig. 4E",
        "On the changing schedule no parameter matters much for choices.",
        "largest |ρ| with being correct",
        largest,
        below(round(0.18 * slack, 2)),
    )
    erring = changing["falsity"] > 0
    for measure, pair, tolerance in (("falsity", (0.14, 0.12), 0.10), ("strength", (0.22, 0.17), 0.12)):
        what = f"Among agents that err, the {measure} of their inferences"
        yield correlation(
            f"Fig. 4F, {measure}", what, "mood_size", pair, changing.rho(measure, "mood_size", erring), tolerance
        )
    signed = erring & (abs(changing["mood"]) > 1e-9)
    agrees = np.sign(changing["direction"][signed]) == np.sign(changing["mood"][signed])
    yield Claim(
        "Fig. 4F, direction",
        "False inferences almost always lean the way of the mood.",
        "share of erring agents for whom they do",
        agrees,
        above(0.86),
        above(0.7),
    )
    weights = regression(changing)
    interactions = ("a × |c|", "a × Dir(e)", "a × 1/β", "Dir(e) × 1/β")
    yield Claim(
        "Fig. 5E",
        "Likelihood precision interacts with mood, habit resistance and policy precision, "
        "and the last two with each other.",
        "smallest of those four standardised weights, in size",
        min(abs(weights[term]) for term in interactions),
        above(0.04),
        partly=above(0),
        note=", ".join(f"{term}: {weights[term]:.2f}" for term in (*interactions, "|c|")) + ".",
    )
    for figure, agents, paper, allowed in (("6A", moody, 433, Range(405, 465)), ("6B", changing, 407, Range(370, 430))):
        statement = (
            f"With affect and the {agents.setting.schedule} schedule, {paper} of 972 agents make false inferences."
        )
        yield Claim(
            f"Fig. {figure}",
            statement,
            "such agents in 972",
            agents.in_972(agents["falsity"] > 0),
            count(paper, allowed),
        )
    stance, colour = (int((share >= 0.75).sum()) for share in changing.habit_shares)
    yield Claim(
        "Fig. 6D",
        "With affect, rigid habits concern the advisor more than the card.",
        "ratio of such agents",
        stance / max(colour, 1),
        above(2),
        note=f"{stance} against {colour}.",
    )
    for name, (paper, allowed, effects, other, slight) in TABLE_1.items():
        agents = sets[name]
        wider, narrower = (agents.in_972(agents.scored(threshold)["deluded"]) for threshold in (0.6, 0.7))
        note = f"At thresholds of 60% and 70%: {wider:.0f} and {narrower:.0f}."
        note += " The paper's draw is a high one." if name == "affect, consistent" else ""
        yield Claim(
            f"Table 1, {name}, deluded",
            f"{paper} of 972 agents are deluded.",
            "deluded agents in 972",
            agents.in_972(agents["deluded"]),
            count(paper, allowed),
            note=note,
        )
        for parameter, pair in zip((*MAIN_EFFECTS, other), (*effects, slight), strict=True):
            yield correlation(
                f"Table 1, {name}", "The delusion score", parameter, pair, agents.rho("delusion_score", parameter), 0.07
            )
    ratio = treated["deluded"].sum() / changing["deluded"].sum() if changing["deluded"].any() else np.nan
    yield Claim(
        "Fig. 6C",
        "Lowering policy precision removes most delusions.",
        "deluded agents, treated over untreated",
        ratio,
        below(0.5),
    )


def claims(attempt: Reproduction) -> Iterator[Claim]:
    yield from single_agents(attempt)
    yield from populations(attempt)
