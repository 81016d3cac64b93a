"""A PATH with the system's tools and none of its coding agents, which the presets would otherwise find."""

import os
from pathlib import Path

from turnkeeper.providers.config.presets import presets


def with_tested_git(path):
    """`make test-git` names the folder of another version of git."""
    return os.pathsep.join(filter(None, [os.environ.get("GIT_FOLDER"), path]))


def system_path(folder):
    return with_tested_git(_without_agents(folder))


def _without_agents(folder):
    """The default PATH or, if an agent is installed there, a copy of it in `folder` without the agents."""
    agents = {preset.command[0] for preset in presets().values()}
    places = [Path(place) for place in os.defpath.split(":")]
    if not any(os.path.lexists(place / name) for place in places for name in agents):
        return os.defpath
    (copy := folder / "system-bin").mkdir(parents=True, exist_ok=True)
    for name, program in {p.name: p for place in reversed(places) for p in place.iterdir()}.items():
        if name not in agents and not (copy / name).is_symlink():
            (copy / name).symlink_to(program)
    return str(copy)
