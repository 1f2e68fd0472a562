"""The paper's fitting study, with exact inference and on synthetic cohorts: its own data were not available."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.stats import entropy, ttest_ind

import zoo
from zoo import Claim, Columns, Figure, Panel, Reproduction, above, bars, below, line
from zoo.models.splitting.cohort import GROUPS, groups

RIVALS = {"splitting-integrated": 18, "splitting-split": 135, "hgf": 12.6}
"""With the paper's mean differences in BIC."""
SYNTHETIC = "On a synthetic cohort, always with exact inference."


@dataclass(frozen=True)
class Cohort:
    truth: pd.DataFrame
    estimates: pd.DataFrame
    bic: pd.DataFrame
    run: Columns

    @property
    def group(self) -> np.ndarray:
        return groups(len(self.truth))

    def by_agent(self, by_row: np.ndarray) -> np.ndarray:
        """(agent, row, person): the bad agent, then the good one."""
        return by_row.reshape(2, -1, by_row.shape[-1])

    @property
    def uncertainty(self) -> np.ndarray:
        return self.by_agent(entropy(self.run["p_internal"], axis=1)).mean(1)

    @property
    def learning_rate(self) -> np.ndarray:
        """The slope of the change in the believed badness on the error in predicting harm."""
        belief = self.by_agent(np.einsum("rsp,s->rp", self.run["predicted_internal"], np.linspace(1, 0, 11)))
        error = self.by_agent(self.run["harm"] - self.run["predicted_harm"][:, 1])[:, :-1]
        centred = error - error.mean(1, keepdims=True)
        return (centred * np.diff(belief, axis=1)).sum(1) / (centred**2).sum(1)


def fit_cohort(attempt: Reproduction, generator: str, people: int) -> Cohort:
    full = attempt.model.with_task("moral")
    models = {
        "splitting": full,
        "splitting-integrated": full.fix(psi_split=0.0, psi_bad=0.5),
        "splitting-split": full.fix(psi_split=1.0, pi_s1=0.5),
    }
    models["hgf"] = zoo.load("hgf", like=full)
    truth = models[generator].cohort(people, seed=attempt.seed)
    data = models[generator].simulate(seed=attempt.seed, **truth)
    fits = {
        name: model.fit(data, estimate="ml", profile=False, starts=attempt.size(8, 4), seed=attempt.seed).estimates
        for name, model in models.items()
    }
    columns = ("prior_rating", "rating", "harm", "p_internal", "predicted_internal", "predicted_harm")
    run = full.run(seed=attempt.seed, columns=columns, **truth) if generator == "splitting" else {}
    return Cohort(
        pd.DataFrame(truth), fits["splitting"], pd.DataFrame({name: own["bic"] for name, own in fits.items()}), run
    )


def cohort(attempt: Reproduction, generator: str = "splitting") -> Cohort:
    return attempt.by("exact").once(fit_cohort, generator, 145 if generator == "splitting" else attempt.size(145, 16))


def claims(attempt: Reproduction) -> Iterator[Claim]:
    return (replace(claim, run_under="exact") for claim in of_the_cohorts(attempt))


def of_the_cohorts(attempt: Reproduction) -> Iterator[Claim]:
    own = cohort(attempt)
    with np.errstate(all="ignore"):
        others = ", ".join(
            f"{name} {np.corrcoef(scale(own.truth[name]), scale(own.estimates[name]))[0, 1]:.2f}"
            for name, scale in (("pi_o1", np.log), ("pi_s1", np.log), ("psi_ext", np.array))
        )
    for name, paper in (("psi_bad", 0.64), ("psi_split", 0.74)):
        found = own.truth[name].corr(own.estimates[name])
        yield Claim(
            f"Recovery of {name}",
            f"It is recovered with r = {paper}.",
            "Pearson's r over 145 people",
            found,
            above(paper),
            above(0.5),
            note=f"{SYNTHETIC} The others recover poorly: {others}.",
        )
    for rival, paper in RIVALS.items():
        note = f"{SYNTHETIC} The full model made these data, so this shows the direction and is no test."
        yield Claim(
            f"BIC against {rival}",
            f"The full model is better by {paper}.",
            "difference in BIC",
            own.bic[rival] - own.bic["splitting"],
            above(0),
            note=note,
            is_test=False,
        )
    tables = {name: cohort(attempt, name).bic for name in ("splitting", *RIVALS)}
    picked = ", ".join(f"{name} {(bic.idxmin(axis=1) == name).sum()} of {len(bic)}" for name, bic in tables.items())
    right = sum(bic.mean().idxmin() == name for name, bic in tables.items())
    yield Claim(
        "Model recovery",
        "The models can be told apart.",
        "cohorts of four whose mean BIC picks their generator",
        right,
        above(4),
        above(3),
        note=f"{SYNTHETIC} By person: {picked}.",
    )
    for name in ("psi_bad", "psi_split"):
        test = ttest_ind(*(own.estimates[name][own.group == number] for number in (1, 0)))
        claim = Claim(
            f"Fig. 11b, {name}",
            "It is higher in BPD.",
            "t of the estimates, BPD against non-BPD",
            test.statistic,
            above(1.98),
            above(0),
        )
        yield replace(
            claim,
            caveat="The difference is built into the synthetic cohort, "
            "and with 20 patients a test finds it only sometimes.",
        )
    extra = own.uncertainty[0] - own.uncertainty[1]
    means = [extra[own.group == number].mean() for number in (0, 1)]
    yield Claim(
        "Fig. 11c",
        "A bad agent is judged with more uncertainty than a good one.",
        "entropy for the bad minus the good agent, non-BPD",
        means[0],
        above(0.05),
        note=SYNTHETIC,
    )
    yield Claim(
        "Fig. 11c, BPD",
        "That effect is weaker in BPD.",
        "the same difference, BPD minus non-BPD",
        means[1] - means[0],
        below(0),
        note=SYNTHETIC,
    )


def figures(attempt: Reproduction) -> Iterator[Figure]:
    own, bins = cohort(attempt), np.arange(0, 101, 10)
    members = {name: own.group == number for number, name in enumerate(GROUPS)}

    def histogram(title: str, ratings: np.ndarray) -> Panel:
        shares = {
            name: np.bincount(given := ratings[:, who][ratings[:, who] >= 0], minlength=11) / len(given)
            for name, who in members.items()
        }
        return Panel(title, "rating", "share", [bars(bins, share, name) for name, share in shares.items()])

    def by_group(title: str, ylabel: str, labels: list[str], values: np.ndarray) -> Panel:
        layers = [
            bars(labels, values[:, who].mean(1), name, values[:, who].std(1) / who.sum() ** 0.5)
            for name, who in members.items()
        ]
        return Panel(title, "", ylabel, layers)

    agents, psis = ["bad agent", "good agent"], ["psi_bad", "psi_split"]
    yield Figure(
        "Figure 11, synthetic",
        "An analogue on a synthetic cohort of 145, not on patients: prior ratings, fitted parameters, uncertainty and "
        "learning rate by group, with standard errors.",
        [
            histogram("a. Prior ratings", own.run["prior_rating"]),
            by_group("b. Estimates", "estimate", psis, own.estimates[psis].to_numpy().T),
            by_group("c. Uncertainty", "entropy (nats)", agents, own.uncertainty),
            by_group("d. Learning rate", "learning rate", agents, own.learning_rate),
        ],
        columns=2,
    )
    panels = []
    for letters, agent, ratings in zip(("ab", "cd"), agents, own.by_agent(own.run["rating"]), strict=True):
        asked = np.flatnonzero(ratings[:, 0] >= 0)
        means = [line(asked + 1, 10 * ratings[asked][:, who].mean(1), name) for name, who in members.items()]
        panels += [
            histogram(f"{letters[0]}. Ratings of the {agent}", ratings),
            Panel(f"{letters[1]}. Over time", "choices seen", "mean rating", means, (0, 100)),
        ]
    yield Figure(
        "Figure 12, synthetic",
        "An analogue on the same synthetic cohort: ratings of each agent by group.",
        panels,
        columns=2,
    )
