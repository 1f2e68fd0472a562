"""The sweeps of marginal message passing (Parr, Markovic, Kiebel and Friston 2019), numerically as in SPM12."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from jaxtyping import Bool, Float

from graphs.core.arrays import (
    Array,
    Numeric,
    folded,
    largest_change,
    namespace,
    normalise,
    product,
    repeat,
    softmax,
    sum_of,
    total,
)
from graphs.core.compiling import positive_log, stored, stored_with_slope
from graphs.inference.discrete.sum_product import Factor, expect

FLOOR = 1e-16
SKIP_BELOW = math.exp(-8)
MOST_MULTIPLIED = 8
EARLY_SWEEPS = 4
ALWAYS_RUN = 2
"""Of the early sweeps, this many are never skipped."""

Block = Sequence[Factor]
"""Likelihoods over separate variables, whose expectations are multiplied before the floor is added."""


class HiddenVariable(NamedTuple):
    """One hidden variable and the sources of its messages."""

    variable: Any
    forward: Factor
    backward: Sequence[Factor] = ()
    evidence: Sequence[Block] = ()
    shared: float = 0.0
    """The share of the log likelihood that other sites also count in the free energy."""
    listening: Sequence[Bool[Array, " #case"]] | None = None
    """For each backward message, the cases that use it; None for all."""


def floored_log(array: Array) -> Array:
    return positive_log(array + FLOOR)


def averaged(beliefs: Mapping[Any, Array], variable: Any, block: Block) -> Float[Array, " state *case"]:
    """A block's message to one variable."""
    return stored_with_slope(product(expect(factor, beliefs, [variable]) for factor in block))


def root(array: Array, degree: Numeric) -> Array:
    xp = namespace(array)
    return xp.sqrt(xp.sqrt(array)) if isinstance(degree, int) and degree == 4 else array ** (1 / degree)


class _Progress(NamedTuple):
    """The state of the early sweeps."""

    beliefs: list[Float[Array, " state *case"]]
    sweeps: int
    energy: Float[Array, " *case"]
    gain: Float[Array, " *case"]


@dataclass(frozen=True)
class MessagePassing:
    """Beliefs are a list with one array a site, in the order in which sites are visited."""

    sweeps: int = 16
    tau: Numeric = 4
    erp: Numeric = 4
    skip: bool = True

    def flatten(self, beliefs: Sequence[Float[Array, " state *case"]]) -> list[Float[Array, " state *case"]]:
        return [normalise(root(belief + FLOOR, self.erp)) for belief in beliefs]

    def moved(self, belief: Array, target: Array, messages: Numeric) -> Array:
        """`belief · (target / belief^messages)^(1/tau)`, which at SPM's `tau` needs no division."""
        if isinstance(self.tau, int) and self.tau == 4:
            return root(target * belief ** (4 - messages), 4)
        return belief * root(target / belief**messages, self.tau)

    def sweep(
        self, sites: Sequence[HiddenVariable], old: Sequence[Float[Array, " state *case"]], scored: bool
    ) -> tuple[list[Float[Array, " state *case"]], Float[Array, " *case"]]:
        """Visit each site once. The negative free energy is summed only if `scored`."""
        beliefs = {site.variable: belief for site, belief in zip(sites, old, strict=True)}
        xp = namespace(list(old))
        energy: Any = 0.0  # an array once a site is scored
        log_terms = []  # (weight, argument) pairs, each of which adds weight · log(argument) to the energy
        for site in sites:
            belief = beliefs[site.variable]
            message = functools.partial(averaged, beliefs, site.variable)
            priors = [message([factor]) for factor in (site.forward, *site.backward)]
            likelihoods = list(map(message, site.evidence))
            heard = [True] * len(site.backward) if site.listening is None else site.listening
            messages = 1 + (sum(heard) > 0)
            if site.listening is None and len(priors) + 2 * len(likelihoods) <= MOST_MULTIPLIED:
                # Logarithms cost most of a sweep, and a product of so few terms cannot underflow.
                likelihood = product(term + FLOOR for term in likelihoods)
                target = product(prior + FLOOR for prior in priors) * likelihood**messages
                growth = target / (belief + FLOOR) ** messages
                weights = self.moved(belief + FLOOR, target, messages)
                beliefs[site.variable] = weights / total(weights, 0)
                log_terms.append((belief / 2, growth))
                if site.shared and likelihoods:
                    log_terms.append((-site.shared * belief, likelihood))
            else:
                log_likelihood = sum_of(map(floored_log, likelihoods))
                weighted_priors = zip([1, *heard], priors, strict=True)
                log_prior = sum_of(weight * floored_log(prior) for weight, prior in weighted_priors)
                gradient = log_prior + messages * (log_likelihood - floored_log(belief))
                beliefs[site.variable] = softmax(floored_log(belief) + gradient / self.tau)
                energy = energy + total(belief * (gradient / 2 - site.shared * log_likelihood), 0)
        if scored and log_terms:
            # One logarithm over all sites, which XLA vectorises as it does not many small ones.
            pairs = [xp.broadcast_arrays(*term) for term in log_terms]
            weight, argument = map(xp.concatenate, zip(*pairs, strict=True))
            energy = energy + folded(weight * positive_log(argument))
        return list(beliefs.values()), energy

    def run(
        self, sites: Sequence[HiddenVariable], beliefs: Sequence[Float[Array, " state *case"]]
    ) -> tuple[list[Float[Array, " state *case"]], Float[Array, " *case"], Float[Array, " *case"]]:
        """All sweeps; returns the beliefs, the last sweep's negative free energy, and its largest change."""
        xp = namespace(list(beliefs))
        early = min(EARLY_SWEEPS, self.sweeps - 1) if self.skip else 0

        def early_sweep(old: _Progress) -> _Progress:
            # SPM skips the third and the fourth sweep when the last one gained almost nothing.
            runs = (old.sweeps < ALWAYS_RUN) | (old.gain > SKIP_BELOW)
            swept, swept_energy = self.sweep(sites, old.beliefs, scored=True)
            energy = xp.where(runs, swept_energy, old.energy)
            kept = [xp.where(runs, after, before) for after, before in zip(swept, old.beliefs, strict=True)]
            return _Progress(kept, old.sweeps + 1, energy, energy - old.energy)

        def unscored_sweep(old: list[Array]) -> list[Array]:
            swept, _ = self.sweep(sites, old, scored=False)
            return swept

        zeros = xp.zeros(beliefs[0].shape[1:])
        state = repeat(early_sweep, _Progress(list(beliefs), 0, zeros, zeros), early).beliefs
        state = repeat(unscored_sweep, state, self.sweeps - early - 1)
        final, energy = self.sweep(sites, state, scored=True)
        return list(map(stored, final)), stored(energy), largest_change(final, state)
