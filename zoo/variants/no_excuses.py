"""Nobody, not even a Good person, is thought to be in unfavourable circumstances, so poor behaviour has no excuse."""

import jax.numpy as jnp

import graphs
import zoo


def no_excuses(net: graphs.Network) -> None:
    """Bad circumstances excuse nothing"""

    def without_excuses(table: jnp.ndarray) -> jnp.ndarray:
        """The mass on the two unfavourable states moves to the neutral one."""
        return table @ jnp.eye(5)[jnp.array([2, 2, 2, 3, 4])]

    for name in ("external", "external[0]"):
        usual = net.table_function(name)
        net.replace(name, table=lambda p, usual=usual: without_excuses(usual(p)))


model = zoo.load("splitting").variant(no_excuses, psi_split=0.25, psi_bad=0.5)
