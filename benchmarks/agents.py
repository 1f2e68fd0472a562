"""972 delusion agents of 250 trials beside pymdp, which has no precision updates and learns only the likelihood."""

import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

from benchmarks.timing import Result, peak_memory, seconds

AGENTS, TRIALS = 972, 250


def pymdp_run() -> None:
    """Marginal message passing with 16 iterations and sparse dependencies, in pymdp's own single precision."""
    import jax
    import jax.numpy as jnp
    import numpy as np
    from pymdp.agent import Agent

    import graphs
    import zoo

    model = zoo.load("delusion")
    arrays = {name: value for name, value in graphs.to_pymdp(model).items() if name not in ("pB", "learn_B")}
    start = Agent(
        **arrays,
        inference_algo="mmp",
        num_iter=16,
        batch_size=AGENTS,
        action_selection="stochastic",
        use_param_info_gain=True,
    )
    colours = np.random.default_rng(0).integers(2, size=(TRIALS, 4, AGENTS))
    shown = np.full((TRIALS, 4, AGENTS, 3), 2)
    for outcome, step in enumerate((1, 2, slice(1, 3), 2)):
        shown[:, outcome, :, step] = colours[:, outcome] if isinstance(step, int) else colours[:, outcome, :, None]

    def trial(agent: Any, given: Any) -> tuple[Any, Any]:
        outcomes, key = given
        actions = None
        for step, own in enumerate(jax.random.split(key, 3)):
            beliefs = agent.infer_states(list(outcomes[..., : step + 1]), agent.D, past_actions=actions)
            if step < 2:
                action = agent.sample_action(agent.infer_policies(beliefs)[0], jax.random.split(own, AGENTS))[:, None]
                actions = action if actions is None else jnp.concatenate([actions, action], axis=1)
        return agent.infer_parameters(beliefs, list(outcomes), actions), (beliefs[0], actions)

    run = (
        jax.jit(lambda: jax.lax.scan(trial, start, (shown, jax.random.split(jax.random.key(0), TRIALS)))[1])
        .lower()
        .compile()
    )
    print(seconds(lambda: jax.block_until_ready(run())))


def delusion() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {
            "JAX_COMPILATION_CACHE_DIR": folder,
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        command = [
            sys.executable,
            "-m",
            "zoo.cli",
            "simulate",
            "delusion",
            "--agents",
            str(AGENTS),
            "--out",
            f"{folder}/agents.csv",
            "--force",
        ]
        first, warm = (seconds(lambda: subprocess.run(command, env=environment, check=True)) for _ in range(2))
    memory = peak_memory(resource.RUSAGE_CHILDREN)
    theirs = float(
        subprocess.run([sys.executable, "-m", "benchmarks.agents"], stdout=subprocess.PIPE, check=True).stdout
    )
    yield Result(
        f"{AGENTS} `delusion` agents, the whole `zoo simulate` process",
        "pymdp, its compiled loop alone",
        first,
        warm,
        theirs,
        memory,
    )

    import zoo

    model = zoo.load("delusion")
    inside = seconds(lambda: model.run(32)), seconds(lambda: model.run(AGENTS))
    yield Result("The same in Python, after one small run", "the same", sum(inside), inside[1], theirs, peak_memory())


if __name__ == "__main__":
    pymdp_run()
