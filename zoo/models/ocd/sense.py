"""The believed distribution of a reading, which NumPyro does not have."""

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import log_ndtr

from graphs import Array


class Sense(dist.Distribution):
    """A skew-normal with location `loc`. If `aware`, its density is divided by the Gaussian mass above 0."""

    support = dist.constraints.real
    pytree_data_fields = ("loc", "scale", "skew")
    pytree_aux_fields = ("aware",)

    def __init__(self, loc: Array, scale: Array, skew: Array, aware: bool) -> None:
        self.loc, self.scale, self.skew, self.aware = loc, scale, skew, aware
        super().__init__(jnp.broadcast_shapes(*map(jnp.shape, (loc, scale, skew))))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """Of the skew-normal alone. Only the world's readings are ever used."""
        value, flip = jax.random.normal(key, (2, *sample_shape, *self.batch_shape))
        return self.loc + self.scale * jnp.where(flip < self.skew * value, value, -value)

    def log_prob(self, value: Array, intermediates: None = None) -> Array:
        lean = jnp.log(2) + log_ndtr(self.skew * (value - self.loc) / self.scale)
        density = dist.Normal(self.loc, self.scale).log_prob(value) + lean
        return density - log_ndtr(self.loc / self.scale) if self.aware else density
