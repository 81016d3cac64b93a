"""What a command sees in a real sandbox, with a home that the test makes."""

import os
import socket
import subprocess
import sys

import pytest
import trio
from attrs import evolve

from turnkeeper.providers.confinement import Needs
from turnkeeper.providers.interface import Command
from turnkeeper.providers.sandbox import bubblewrap, plan
from turnkeeper.providers.sandbox.running import placed


class Box:
    def __init__(self, root):
        self.home, self.work = root / "user", root / "user/state/work"
        self.work.mkdir(parents=True)
        self.env = {"HOME": str(self.home), "PATH": os.defpath}
        self.grant = plan.Grant(str(self.work), f"{self.home}/state/box", self.env, [f"{self.home}/state"])

    def put(self, files):
        """A text that begins with `->` makes a link."""
        for name, text in files.items():
            (path := self.home / name).parent.mkdir(parents=True, exist_ok=True)
            if text.startswith("->"):
                path.symlink_to(text[2:])
            else:
                path.write_text(text)
                path.chmod(0o755)

    def on_path(self, folder):
        self.env["PATH"] = f"{self.home}/{folder}:{self.env['PATH']}"

    def plan(self, line="", needs=None, **grant):
        return plan.confine(Command(("sh", "-c", line), self.env, needs=needs), evolve(self.grant, **grant))

    async def run(self, line, **options):
        async with placed(self.plan(line, **options), str(self.work), print) as command:
            done = await trio.run_process(
                command.argv,
                env=command.env,
                pass_fds=command.descriptors,
                capture_stdout=True,
                check=False,
                start_new_session=True,
            )
        return done.stdout.decode().strip()


@pytest.fixture
def box(tmp_path):
    return Box(tmp_path)


def script(line):
    return f"#!/bin/sh\n{line}\n"


#: The folder on the PATH, and the files. In each layout, `tool` prints a file that lies apart from it.
LAYOUTS = {
    "pyenv": (
        ".pyenv/shims",
        {
            ".pyenv/shims/tool": script('exec "${0%/*}/../libexec/pyenv"'),
            ".pyenv/libexec/pyenv": script("cd ~/.pyenv; cat versions/$(cat version)/lib/data"),
            ".pyenv/version": "3.12",
            ".pyenv/versions/3.12/lib/data": "works",
            ".pypirc": "secret",
        },
    ),
    "maven": (
        ".sdkman/maven/bin",
        {
            ".sdkman/maven/bin/tool": script('cat "${0%/*}/../boot/data"'),
            ".sdkman/maven/boot/data": "works",
            ".sdkman/maven/conf/settings.xml": "secret",
        },
    ),
    "cmake": (
        "cmake/bin",
        {
            "cmake/bin/tool": script('cat "${0%/*}/../share/cmake-4.1/data"'),
            "cmake/share/cmake-4.1/data": "works",
            "cmake/share/keys": "secret",
        },
    ),
    "nvm": (
        ".nvm/versions/node/v22/bin",
        {
            ".nvm/versions/node/v22/bin/tool": "->../lib/node_modules/tool/cli",
            ".nvm/versions/node/v22/lib/node_modules/tool/cli": script("cat ${0%/*}/../include/node/data"),
            ".nvm/versions/node/v22/include/node/data": "works",
            ".nvm/versions/node/v22/etc/npmrc": "secret",
            ".npmrc": "secret",
        },
    ),
    "uv": (
        ".local/bin",
        {
            ".local/bin/uv": script(""),
            ".local/bin/tool": "->../share/uv/tools/tool/bin/tool",
            ".local/share/uv/tools/tool/bin/tool": script("cat ~/.local/share/uv/python/3.12/data"),
            ".local/share/uv/tools/tool/pyvenv.cfg": "",
            ".local/share/uv/python/3.12/data": "works",
            ".local/share/uv/credentials/credentials.toml": "secret",
            ".local/share/keyrings/login": "secret",
        },
    ),
    "rustup": (
        ".cargo/bin",
        {
            ".cargo/bin/rustup": script("mkdir ~/.cargo/registry && cat ~/.rustup/toolchains/stable/data"),
            ".cargo/bin/tool": "->rustup",
            ".rustup/toolchains/stable/data": "works",
            ".cargo/credentials.toml": "secret",
            ".cargo/config.toml": "secret",
        },
    ),
    "jdk": (
        "jdk/bin",
        {"jdk/bin/tool": script("cat ~/jdk/conf/data"), "jdk/lib/jvm.cfg": "", "jdk/conf/data": "works"},
    ),
    "a project's bin": (
        "app/bin",
        {"app/bin/tool": script("echo works"), "app/config/keys": "secret", "app/release": script("")},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.trio
async def test_toolchain_works_and_the_credentials_beside_it_are_absent(box, layout):
    folder, files = LAYOUTS[layout]
    box.put(files)
    box.on_path(folder)
    assert await box.run(f"tool; grep -Rs secret {box.home} ~; touch {box.home}/{folder}/x") == "works"
    assert not (box.home / folder / "x").exists()


@pytest.mark.trio
async def test_path_reveals_no_home_no_socket_and_nothing_that_an_agents_link_leads_to(box):
    box.put({"key": "secret", ".ssh/id": "secret", "bin/x": "", "state/work/bin": f"->{box.home}/.ssh"})
    for folder in ("", "bin", "state", "state/work/bin"):
        box.on_path(folder)
    with socket.create_server(f"{box.home}/bin/s", family=socket.AF_UNIX):
        assert await box.run(f"grep -Rs secret {box.home}; test -S {box.home}/bin/s || echo ran") == "ran"


@pytest.mark.trio
async def test_chosen_folders_are_there_but_never_turnkeepers_own(box):
    box.put({"notes": "readable", "cache/a": "", "state/token": "secret"})
    line = f"cd {box.home}; cat notes state/token; touch cache/b state/work/c new"
    assert (
        await box.run(line, read=[str(box.home), f"{box.home}/state"], write=[f"{box.home}/cache"])
        == "readable"
    )
    assert [(box.home / name).exists() for name in ("cache/b", "state/work/c", "new")] == [True, True, False]


@pytest.mark.trio
async def test_home_and_tmp_last_and_a_write_elsewhere_fails(box):
    assert await box.run(f"echo a > ~/a; echo b > /tmp/b; touch {box.home}/x || touch /x || echo no") == "no"
    assert await box.run("cat ~/a /tmp/b") == "a\nb"


@pytest.mark.trio
async def test_command_has_no_privilege_and_no_descriptor_of_ours(box):
    line = "grep -e CapEff -e SigIgn /proc/self/status | cut -f2; cat /etc/shadow; ls /proc/$$/fd /run"
    # Whatever started the tests may have left signals ignored, as a shell does for a background job.
    outside = await trio.run_process(["grep", "SigIgn", "/proc/self/status"], capture_stdout=True)
    assert (await box.run(line)).split() == [
        outside.stdout.split()[1].decode(),
        "0" * 16,
        "/proc/2/fd:",
        "0",
        "1",
        "2",
    ]


@pytest.mark.trio
async def test_bubblewrap_itself_gets_none_of_the_commands_variables(box):
    box.env |= {"LD_LIBRARY_PATH": str(box.work), "SSH_AUTH_SOCK": "/a"}
    assert await box.run('cat /proc/1/environ; echo "$LD_LIBRARY_PATH$SSH_AUTH_SOCK"') == str(box.work)


@pytest.mark.trio
async def test_agents_settings_are_read_only_and_found_where_its_variable_says(box):
    box.put({"second/settings": "mine", "second/history": "secret"})
    box.env["AGENT_HOME"] = f"{box.home}/second"
    needs = Needs(read=[".agent/settings"], moved_by={"AGENT_HOME": ".agent"})
    line = f"echo x > ~/.agent/settings; cat ~/.agent/* {box.home}/second/history; echo $AGENT_HOME"
    assert await box.run(line, needs=needs) == "mine"


def test_configured_endpoints_are_allowed_and_one_on_loopback_gets_its_port(box):
    box.put({"a.json": '{"x": "https://no.example", "baseURL": "http://localhost:8080/v1"}'})
    box.put({"b.toml": '# base_url = "https://old.example"\nbase_url = "https://models.example/v1"'})
    box.env |= {"MODEL_URL": "http://10.0.0.1:81", "OTHER_URL": "http://localhost:5432"}
    needs = Needs(endpoint_variables=["MODEL_URL"], endpoint_files=["a.json", "b.toml"])
    network = box.plan(needs=needs).confinement.network
    assert (network.hosts, network.ports) == (["10.0.0.1:81", "localhost:8080", "models.example:443"], [8080])


def test_directory_that_would_protect_nothing_is_refused(box):
    for directory in (box.home, box.home.parent, box.work, "/", "/tmp", "/usr", "/etc/ssl", sys.prefix):
        with pytest.raises(bubblewrap.Unavailable, match="project's own folder"):
            plan.check_directory(str(directory), box.grant.own, box.env)
    plan.check_directory(f"{box.home}/project", box.grant.own, box.env)


@pytest.mark.parametrize(
    ("line", "restricted", "advice"),
    [
        (None, "0", "apt install bubblewrap"),
        ("echo 'bwrap: No permissions' >&2; exit 1", "0", "No permissions.*user namespaces"),
        ("exit 1", "1", "AppArmor.*bwrap-userns-restrict"),
        ("echo $$", "0", "isolates nothing"),
    ],
)
def test_probe_fails_closed_with_the_fix(box, monkeypatch, line, restricted, advice):
    assert subprocess.run([bubblewrap.probe(), "--version"], check=False).returncode == 0
    box.put({"apparmor": restricted} | ({"bin/bwrap": script(line)} if line else {}))
    monkeypatch.setattr(bubblewrap, "_APPARMOR", box.home / "apparmor")
    monkeypatch.setenv("PATH", f"{box.home}/bin")
    with pytest.raises(bubblewrap.Unavailable, match=advice):
        bubblewrap.probe()


@pytest.mark.trio
async def test_tools_that_do_not_ask_the_variable_home_get_the_sandboxs_too(box):
    box.env["RUSTUP_HOME"] = f"{box.home}/.local/rustup"
    said = await box.run('getent passwd "$(id -u)" | cut -d: -f6; echo "$RUSTUP_HOME"')
    assert said.split() == ["/sandbox/home", "/sandbox/home/.local/rustup"]
