"""Touch adds a second reading of the dirt, and one that can say that the hands are clean."""

import numpyro.distributions as dist

import graphs
import zoo


def second_sense(agent: graphs.ClosedLoop) -> None:
    """Touch as well as sight"""
    for model in (agent.world, agent.beliefs):
        model.parameter(touch_variance=graphs.Parameter(10.0, (0.1, 1e4), "variance of touch"))
        model.observe("touch", lambda p, now: dist.Normal(now.dirt, p.touch_variance**0.5))


model = zoo.load("handwashing").variant(second_sense, showcase={"b": 100})
