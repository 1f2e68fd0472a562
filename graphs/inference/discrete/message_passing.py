"""The sweeps of marginal message passing (Parr, Markovic, Kiebel and Friston 2019), numerically as in SPM12."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from graphs.core.arrays import Array, folded, largest_change, namespace, normalise, product, repeat, softmax, total
from graphs.core.compiling import positive_log, stored, stored_with_slope
from graphs.inference.discrete.sum_product import Factor, expect

FLOOR = 1e-16
SKIP_BELOW = math.exp(-8)
MOST_MULTIPLIED = 8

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
    listening: Sequence[Array] | None = None
    """For each backward message, the cases that use it; None for all."""


def floored_log(array: Array) -> Array:
    return positive_log(array + FLOOR)


def averaged(beliefs: Mapping[Any, Array], variable: Any, block: Block) -> Array:
    """A block's message to one variable."""
    return stored_with_slope(product(expect(factor, beliefs, [variable]) for factor in block))


def root(array: Array, degree: Array) -> Array:
    xp = namespace(array)
    return xp.sqrt(xp.sqrt(array)) if isinstance(degree, int) and degree == 4 else array ** (1 / degree)


@dataclass(frozen=True)
class MessagePassing:
    """Beliefs are a list with one (state, case...) array a site, in the order in which sites are visited."""

    sweeps: int = 16
    tau: Array = 4
    erp: Array = 4
    skip: bool = True

    def flatten(self, beliefs: Sequence[Array]) -> list[Array]:
        return [normalise(root(belief + FLOOR, self.erp)) for belief in beliefs]

    def moved(self, now: Array, target: Array, messages: int) -> Array:
        """`now · (target / now^messages)^(1/tau)`, which at SPM's `tau` needs no division."""
        if isinstance(self.tau, int) and self.tau == 4:
            return root(target * now ** (4 - messages), 4)
        return now * root(target / now**messages, self.tau)

    def sweep(self, sites: Sequence[HiddenVariable], old: Sequence[Array], scored: bool) -> tuple[list[Array], Array]:
        """Visit each site once. The negative free energy is summed only if `scored`."""
        beliefs = {site.variable: belief for site, belief in zip(sites, old, strict=True)}
        xp, energy, terms = namespace(list(old)), 0.0, []
        for site in sites:
            now, message = beliefs[site.variable], functools.partial(averaged, beliefs, site.variable)
            priors = [message([factor]) for factor in (site.forward, *site.backward)]
            likelihoods = list(map(message, site.evidence))
            heard = [True] * len(site.backward) if site.listening is None else site.listening
            messages = 1 + (sum(heard) > 0)
            if site.listening is None and len(priors) + 2 * len(likelihoods) <= MOST_MULTIPLIED:
                # Logarithms cost most of a sweep, and a product of so few terms cannot underflow.
                likelihood = product(term + FLOOR for term in likelihoods)
                target = product(prior + FLOOR for prior in priors) * likelihood**messages
                growth = target / (now + FLOOR) ** messages
                weights = self.moved(now + FLOOR, target, messages)
                beliefs[site.variable] = weights / total(weights, 0)
                terms += [
                    (now / 2, growth),
                    *([(-site.shared * now, likelihood)] if site.shared and likelihoods else []),
                ]
            else:
                evidence = sum(map(floored_log, likelihoods))
                pull = sum(weight * floored_log(prior) for weight, prior in zip([1, *heard], priors, strict=True))
                gradient = pull + messages * (evidence - floored_log(now))
                beliefs[site.variable] = softmax(floored_log(now) + gradient / self.tau)
                energy = energy + total(now * (gradient / 2 - site.shared * evidence), 0)
        if scored and terms:
            # One logarithm over all sites, which XLA vectorises as it does not many small ones.
            weight, argument = map(xp.concatenate, zip(*(xp.broadcast_arrays(*term) for term in terms), strict=True))
            energy = energy + folded(weight * positive_log(argument))
        return list(beliefs.values()), energy

    def run(self, sites: Sequence[HiddenVariable], beliefs: Sequence[Array]) -> tuple[list[Array], Array, Array]:
        """All sweeps; returns the beliefs, the last sweep's negative free energy, and its largest change."""
        xp = namespace(list(beliefs))
        state, early = list(beliefs), min(4, self.sweeps - 1) if self.skip else 0

        def early_sweep(progress: tuple) -> tuple:
            # SPM skips the third and the fourth sweep when the last one gained almost nothing.
            old, count, energy, gain = progress
            runs = (count < 2) | (gain > SKIP_BELOW)
            new, reached = self.sweep(sites, old, scored=True)
            reached = xp.where(runs, reached, energy)
            return [xp.where(runs, a, b) for a, b in zip(new, old, strict=True)], count + 1, reached, reached - energy

        zeros = xp.zeros(state[0].shape[1:])
        state = repeat(early_sweep, (state, 0, zeros, zeros), early)[0]
        state = repeat(lambda now: self.sweep(sites, now, scored=False)[0], state, self.sweeps - early - 1)
        final, energy = self.sweep(sites, state, scored=True)
        return list(map(stored, final)), stored(energy), largest_change(final, state)
