"""Reversal learning and checking. The agent doubts that the context stays the same from one moment to the next."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from jax.scipy.special import entr

from graphs import ActiveInference, Agent, Array, Counts, Episode, ModelError, Network, Parameter, first, previous

AFFECTS = ("neutral", "reward", "punishment")
MOST_CUES = 30


def cue_names(cues: int) -> list[str]:
    if not 2 <= cues <= MOST_CUES:
        raise ModelError(f"cues must be a whole number from 2 to {MOST_CUES}, not {cues}.")
    return [f"cue{number + 1}" for number in range(cues)]


def affect(positions: int, cues: int, p: Any) -> Array:
    """(position, context, affect). Cues follow the start; each pays best in its own context."""
    at_cue = np.isin(np.arange(positions), range(1, cues + 1))[:, None, None]
    right = np.eye(positions, cues, -1)[:, :, None]
    reward = right * p.a + (1 - right) * (1 - p.a)
    return at_cue * (reward * np.array([0, 1, -1]) + np.array([0, 0, 1])) + ~at_cue * np.array([1, 0, 0])


def network(
    name: str, steps: int, cues: Sequence[str], moves: Array, places: Mapping[str, Array], positions: Sequence[str]
) -> Network:
    """The world: every trial starts at the start, and the context stays as scheduled."""
    net = Network(name, steps=steps, a=Parameter(1.0, (0.5, 1), "probability that the right cue pays", "a", free=True))
    net.decision("move", positions, meaning="where to go")
    start = first(np.eye(len(positions))[0])
    net.chance(
        "position",
        positions,
        moves,
        parents=[previous("position"), previous("move")],
        first=start,
        meaning="where the agent is",
    )
    anywhere = first(np.full(len(cues), 1 / len(cues)))
    net.chance(
        "context", cues, np.eye(len(cues)), parents=[previous("context")], first=anywhere, meaning="which cue is right"
    )
    net.chance(
        "place",
        places,
        np.stack(list(places.values()), -1),
        parents=["position", "context"],
        observed=True,
        meaning="what is seen there",
    )
    net.chance(
        "affect",
        AFFECTS,
        lambda p: affect(len(positions), len(cues), p),
        parents=["position", "context"],
        observed=True,
        meaning="reward or punishment",
    )
    return net


def measures(trial: Episode) -> dict[str, Array]:
    policies, context = trial.detail["policy_posterior"][0], trial.beliefs["context"]
    return {
        "indecision": entr(policies).sum(0),
        "belief_shift": abs(context[1, 1] - context[0, 1]).sum(0) / 2,
        "rewards": (trial.states["affect"] == 1).sum(0),
    }


def agent(world: Network, policies: Sequence[Sequence[Hashable]], habits: bool) -> Agent:
    """The beliefs are the world's graph with doubt about the context, counts over the first step, and preferences."""
    positions, cues = (len(world.states[name]) for name in ("position", "context"))
    start = np.array([128.0] + [1.0] * (positions - 1))

    def doubt(net: Network) -> None:
        net.parameter(
            b=Parameter(
                0.99, (0.34, 0.999), "believed persistence of the context: 0.99 control, 0.7 OCD", "b", free=True
            ),
            action_precision=Parameter(
                4.0, (0.02, 1024), "how closely moves follow policies", "α", free=True, log=True
            ),
            beta=Parameter(1.0, (0.05, 20), "inverse of the expected policy precision", "β", log=True),
            habit_learning=Parameter(habits, meaning="whether chosen policies become habits"),
            habit_counts=Parameter(16.0, (0.1, 1e4), "prior counts for each policy", "e", log=True),
            preference=Parameter(6.0, (0, 20), "log preference for reward, and against punishment", "c"),
        )
        net.replace("context", table=lambda p: np.eye(cues) * p.b + (1 - np.eye(cues)) * (1 - p.b) / (cues - 1))
        net.replace("position[0]", table=start / start.sum(), learning=Counts(start.sum()))
        net.learn("context[0]", Counts(cues))
        net.utility(
            "liking", lambda p: [0, p.preference, -p.preference], parents=["affect"], meaning="reward is preferred"
        )

    mind = ActiveInference(
        {"_".join(map(str, route)): {"move": route} for route in policies},
        action_precision=lambda p: p.action_precision,
        policy_precision=lambda p: 1 / p.beta,
        habits=Counts(lambda p: len(policies) * p.habit_counts, when=lambda p: p.habit_learning),
    )
    return Agent(world, world.variant(doubt), mind, measures=measures)


def reversal(cues: int) -> Agent:
    names = cue_names(cues)
    positions, here = ["start", *names], np.eye(cues + 1)
    places = {name: here[:, [index] * cues] for index, name in enumerate(positions)}
    world = network("reversal", 2, names, here[None].repeat(cues + 1, 0), places, positions)
    world.parameter(reversal_after=Parameter(10.0, (0, np.inf), "trials before the right cue changes"))
    return agent(world, [[name] for name in names], habits=True)


def checking(cues: int) -> Agent:
    """Cues are final, and pay at every step spent there. The checking place shows the context."""
    names = cue_names(cues)
    positions, here = ["start", *names, "check"], np.eye(cues + 2)
    moves = here[None].repeat(cues + 2, 0)
    moves[1:-1] = here[1:-1, None]
    places = {name: here[:, [index] * cues] for index, name in enumerate(positions[:-1])}
    places |= {f"hint{index + 1}": np.outer(here[-1], np.eye(cues)[index]) for index in range(cues)}
    routes = [[opening, then] for opening in positions for then in ([opening] if opening in names else positions)]
    return agent(network("checking", 3, names, moves, places, positions), routes, habits=False)
