"""A synthetic cohort with the paper's group sizes. The means of ψ_Bad are the paper's; the rest is assumed."""

import numpy as np

GROUPS = {"non-BPD": (102, 0.30, 0.25), "BPD": (20, 0.47, 0.39), "treated": (23, 0.40, 0.25)}
"""Each group's size and its means of ψ_Bad and ψ_Split."""


def groups(people: int) -> np.ndarray:
    """Each person's group, in the paper's proportions."""
    sizes = np.cumsum([size for size, *_ in GROUPS.values()])
    return np.searchsorted(sizes / sizes[-1], (np.arange(people) + 0.5) / people)


def cohort(rng: np.random.Generator, people: int) -> dict[str, np.ndarray]:
    def beta(mean: np.ndarray, sd: float) -> np.ndarray:
        strength = mean * (1 - mean) / sd**2 - 1
        return rng.beta(mean * strength, (1 - mean) * strength).clip(0.001, 0.999)

    _, bad, split = np.array(list(GROUPS.values()))[groups(people)].T
    return {
        "psi_bad": beta(bad, 0.33),
        "psi_split": beta(split, 0.25),
        "psi_ext": rng.uniform(0.1, 0.9, people),
        "pi_o1": np.exp(rng.uniform(np.log(0.1), 0, people)),
        "pi_s1": np.exp(rng.uniform(np.log(0.05), np.log(0.5), people)),
    }
