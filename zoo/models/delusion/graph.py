"""The advisor task: hear advice about a card, pick a colour, get feedback, and judge the advisor."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from graphs import ActiveInference, Agent, Array, Counts, Episode, Intervention, Network, Parameter, first, previous

ADVISORS = ("trustworthy", "untrustworthy")
COLOURS = ("blue", "green", "none")
AFFECTS = ("calm", "angry", "none")
STAGES = ("start", "advice", "feedback")
FACTORS = ("advisor", "card", "held", "affect", "stage")
NONE = [0, 0, 1]
CONFIDENCE = 600
"""The counts behind each likelihood and transition."""

PARAMETERS = {
    "likelihood_precision": Parameter(0.9, (0.5, 0.999), "how reliable feedback is taken to be", "a", free=True),
    "habit_resistance": Parameter(2.0, (0.5, 2000), "prior counts for each policy", "Dir(e)", free=True, log=True),
    "choice_precision": Parameter(1.5, (0.05, 10), "how closely choices follow policies", "α", free=True, log=True),
    "policy_precision": Parameter(1.0, (0.05, 4), "confidence in expected free energy", "1/β", free=True, log=True),
    "treated": Parameter(False, meaning="whether false inferences bring treatment"),
    "treatment_threshold": Parameter(11.0, (0, np.inf), "false inferences after which treatment starts"),
    "initial_consistency": Parameter(125.0, (0, np.inf), "untrustworthy trials that open the changing schedule", "n"),
}
MOOD = Parameter(0.0, (-6, 6), "preference for low over high arousal", "c", free=True)


def goes_to(targets: Any, states: int) -> Array:
    """(previous, control, next): the control decides the next state, whatever the last one was."""
    return np.broadcast_to(targets, (states, *np.shape(targets)))


def advice() -> Array:
    table = np.tile(np.array(NONE, float), (2, 2, 3, 1))
    table[:, :, 1] = np.eye(3)[[[0, 1], [1, 0]]]
    return table


def feedback(reliability: Array | float) -> Array:
    """(card, held, stage, outcome), as a mixture of truthful and lying feedback."""
    truthful, lying = (np.tile(np.array(NONE, float), (2, 3, 3, 1)) for _ in range(2))
    wrong = 1 - np.eye(2, 3, dtype=int)
    truthful[:, :, 2], lying[:, :, 2] = np.eye(3)[wrong], np.eye(3)[1 - wrong]
    return reliability * truthful + (1 - reliability) * lying


def network(
    name: str, affect: bool, advisor: Any, first_affect: Any, reliability: Any, learns: bool, **parameters: Any
) -> Network:
    net = Network(name, steps=3, **parameters)
    learning = Counts(CONFIDENCE) if learns else None
    senses: Any = {"observed": True, "learning": Counts(CONFIDENCE, over=FACTORS) if learns else None}

    def factor(name: str, states: Any, start: Any, table: Any, control: str | None, meaning: str) -> None:
        parents = [previous(name), *([previous(control)] if control else [])]
        net.chance(name, states, table, parents=parents, first=first(start), meaning=meaning, learning=learning)

    net.decision("trust", ["trust", "distrust"], meaning="a mental act: how to take the advisor")
    net.decision("pick", COLOURS, meaning="the colour picked")
    net.decision("feel", AFFECTS, meaning="the feeling that goes with trust or distrust")
    moods = goes_to([[2 / 3, 1 / 3, 0], [1 / 3, 2 / 3, 0], NONE], 3) if affect else np.eye(3)[:, None].repeat(3, 1)
    factor("advisor", ADVISORS, [0.5, 0.5], advisor, "trust", "whether the advisor tells the truth")
    factor("card", COLOURS[:2], [0.5, 0.5], np.eye(2), None, "the winning colour")
    factor("held", COLOURS, NONE, goes_to(np.eye(3), 3), "pick", "the colour held")
    factor("affect", AFFECTS, first_affect, moods, "feel", "how the agent feels")
    factor("stage", STAGES, [1, 0, 0], np.roll(np.eye(3), 1, axis=1), None, "where in the trial it is")
    net.chance(
        "advice", COLOURS, advice(), parents=["advisor", "card", "stage"], meaning="the colour advised", **senses
    )
    net.chance(
        "feedback",
        ["correct", "incorrect", "none"],
        reliability,
        parents=["card", "held", "stage"],
        meaning="whether the choice is said to be right",
        **senses,
    )
    net.chance("arousal", ["low", "high", "none"], np.eye(3), parents=["affect"], meaning="felt arousal", **senses)
    net.chance("seen_choice", COLOURS, np.eye(3), parents=["held"], meaning="the agent sees what it holds", **senses)
    return net


def judge_inference(trial: Episode) -> dict[str, Array]:
    """The truth about the advisor comes from the outcomes, not from the hidden state, as in the authors' analysis."""
    correct = trial.states["feedback"][2] == 0
    truthful = (trial.states["seen_choice"][2] == trial.states["advice"][1]) == correct
    prior, posterior = trial.beliefs["advisor"][1:, 1, 0]
    return {
        "prior_trust": prior,
        "posterior_trust": posterior,
        "seemed_truthful": truthful,
        "false_inference": jnp.where(truthful, posterior <= 0.5, posterior >= 0.5),
    }


def agent(affect: bool) -> Agent:
    drift = np.array([[0.9, 0.1], [0.1, 0.9]])[:, None].repeat(2, 1)
    world = network("world", affect, drift, NONE, feedback(0.9), learns=False)
    beliefs = network(
        "beliefs",
        affect,
        goes_to(np.eye(2), 2),
        [0.5, 0.5, 0] if affect else NONE,
        lambda p: feedback(p.likelihood_precision),
        learns=True,
        **PARAMETERS,
    )
    beliefs.utility("reward", [3, -3, 0], parents=["feedback"], meaning="being right is preferred")
    if affect:
        beliefs.parameter(mood=MOOD)
        beliefs.utility("comfort", lambda p: [p.mood, -p.mood, 0], parents=["arousal"], meaning="the mood's preference")
    policies = {
        f"{stance}_{colour}": {
            "trust": [stance] * 2,
            "pick": ["none", colour],
            "feel": [feeling if affect else "none"] * 2,
        }
        for stance, feeling in (("trust", "calm"), ("distrust", "angry"))
        for colour in COLOURS[:2]
    }
    mind = ActiveInference(
        policies,
        action_precision=lambda p: p.choice_precision,
        policy_precision=lambda p: p.policy_precision,
        occam_window=np.inf,
        habits=Counts(lambda p: len(policies) * p.habit_resistance),
    )
    treatment = Intervention(
        {"policy_precision": lambda p: (p.policy_precision - 0.25) / 2 + 0.25},
        after=lambda p: p.treatment_threshold,
        counting="false_inference",
        when=lambda p: p.treated,
    )
    return Agent(world, beliefs, mind, [treatment], judge_inference)
