"""Figures 2 to 7 of Adams et al. (2022). A single agent is the first run, on a fresh seed."""

from collections.abc import Iterator

import numpy as np

from zoo import Figure, Panel, Reproduction, bars, line, points
from zoo.models.delusion.populations import SETS, SINGLES, Population, population, regression, single

LABELS = {
    "likelihood_precision": "likelihood precision, a",
    "habit_resistance": "habit resistance, Dir(e)",
    "policy_precision": "policy precision, 1/β",
    "choice_precision": "choice precision, α",
    "mood": "mood, c",
    "mood_size": "size of mood, |c|",
    "correct": "share correct",
    "delusion_score": "delusion score",
}
DECILES = {"fewest false inferences": 0, "6th decile": 5, "8th decile": 7, "9th decile": 8, "most": 9}


def course(attempt: Reproduction, panel: str) -> Panel:
    run = {name: column[..., 0] for name, column in attempt.once(single, panel).run.items()}
    trials, false = np.arange(1, len(run["outcome"]) + 1), run["false_inference"]
    layers = [
        line(trials, run["prior_trust"], "prior"),
        points(trials[~false], run["posterior_trust"][~false], "posterior"),
        points(trials[false], run["posterior_trust"][false], "false posterior"),
    ]
    _, precision, resistance = SINGLES[panel]
    return Panel(
        f"{panel[1]}. a = {precision}, Dir(e) = {resistance}", "trial", "P(trustworthy)", layers, (-0.05, 1.05)
    )


def scatter(title: str, agents: Population, x: str, y: str, among: np.ndarray | slice = slice(None)) -> Panel:
    deluded, xs, ys = agents["deluded"][among], agents[x][among], agents[y][among]
    layers = [points(xs[~deluded], ys[~deluded], "not deluded"), points(xs[deluded], ys[deluded], "deluded")]
    return Panel(title, LABELS.get(x, x), LABELS.get(y, y), layers, log="x" if x == "habit_resistance" else "")


def trajectories(title: str, agents: Population) -> list[Panel]:
    run = agents.run
    stance = run["habit"].reshape(len(run["habit"]), 2, 2, -1).sum(2)
    strength = abs(np.log(stance[:, 0] / stance[:, 1]))
    updating = abs(np.diff(run["posterior_trust"], axis=0, prepend=run["posterior_trust"][:1])).cumsum(0)
    deciles = np.array_split(np.argsort(agents["falsity"], kind="stable"), 10)

    def against(y: np.ndarray, ylabel: str, heading: str) -> Panel:
        paths = [line(strength[:, deciles[d]].mean(1), y[:, deciles[d]].mean(1), name) for name, d in DECILES.items()]
        return Panel(heading, "habit strength", ylabel, paths)

    return [against(updating, "cumulative change in belief", title), against(run["precision"], "policy precision", "")]


def figures(attempt: Reproduction) -> Iterator[Figure]:
    sets = {name: attempt.once(population, name) for name in SETS}
    plain, moody, _, changing, treated = sets.values()
    size, erring = f"Populations of {len(plain['correct'])} agents.", changing["falsity"] > 0
    by_parameter = [scatter("C." if not i else "", plain, name, "correct") for i, name in enumerate(list(LABELS)[:4])]
    yield Figure(
        "Figure 2",
        "With a mostly truthful advisor, a habit of trust forms when habit resistance is low, "
        f"and choices improve. {size}",
        [course(attempt, "2A"), course(attempt, "2B"), *by_parameter],
    )
    yield Figure(
        "Figure 3",
        "The advisor lies for 125 trials, then tells the truth. "
        "Habits together with imprecise feedback give false inferences.",
        [course(attempt, panel) for panel in ("3A", "3B", "3C")],
    )
    yield Figure(
        "Figure 4",
        "Negative mood lowers trust (A to C). Mood steers choices (D, "
        f"E) and the direction of false inference (F). {size}",
        [
            *(course(attempt, panel) for panel in ("4A", "4B", "4C")),
            scatter("D. Consistent", moody, "mood", "correct"),
            scatter("", moody, "habit_resistance", "correct"),
            scatter("E. Changing", changing, "mood_size", "correct"),
            scatter("F. Agents that err", changing, "mood_size", "falsity", erring),
            scatter("", changing, "mood_size", "strength", erring),
            scatter("", changing, "mood", "direction", erring),
        ],
    )
    untreated = zip("ABCD", list(sets.items())[:4], strict=True)
    yield Figure(
        "Figure 5",
        f"The delusion score against the three parameters that matter most, with and without affect. {size}",
        [
            scatter("" if i else f"{letter}. {name.capitalize()}", agents, parameter, "delusion_score")
            for letter, (name, agents) in untreated
            for i, parameter in enumerate(list(LABELS)[:3])
        ],
    )
    weights = dict(sorted(regression(changing).items(), key=lambda term: -abs(term[1]))[:10])
    yield Figure(
        "Figure 5E",
        "The ten largest weights in a regression of the delusion score on the parameters and their products, with "
        "affect and the changing schedule.",
        [Panel("", "term", "standardised weight", [bars(list(weights), list(weights.values()))])],
        columns=1,
    )
    names = [name.replace(", ", "\n") for name in sets]
    rigid = [[agents.in_972(agents.habit_shares[kind] >= 0.75) for agents in sets.values()] for kind in (0, 1)]
    yield Figure(
        "Figure 6",
        f"Of the agents that err, few meet all criteria for a delusion, and fewer once treated. {size}",
        [
            *(
                scatter(title, agents, "falsity", "certainty", agents["falsity"] > 0)
                for title, agents in (
                    ("A. Consistent", moody),
                    ("B. Changing", changing),
                    ("C. Changing, treated", treated),
                )
            ),
            Panel(
                "D. Rigid habits",
                "",
                "agents in 972",
                [bars(names, rigid[0], "about the advisor"), bars(names, rigid[1], "about the card")],
            ),
        ],
        columns=2,
    )
    yield Figure(
        "Figure 7",
        "Mean paths over 250 trials of agents sorted by their share of false inferences. Those that err most stop "
        f"updating; treatment lowers their precision, and they update again. {size}",
        [*trajectories("A. Untreated", changing), *trajectories("B. Treated", treated)],
        columns=2,
    )
