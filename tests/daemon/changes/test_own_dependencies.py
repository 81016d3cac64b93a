"""With no configuration, a worktree uses its own code, and cannot alter the checkout's dependencies."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.daemon import Daemon, prompt, refusal
from support.worktrees import files, hook

PIP = f'{sys.executable} -m pip --quiet --python "$VIRTUAL_ENV/bin/python"'
SITE = "lib/python{}.{}/site-packages".format(*sys.version_info)
#: A build backend that needs no download. Its editable install is a `.pth` file, as most are.
BACKEND = """
import os, zipfile

def build_editable(folder, *_, **__):
    with zipfile.ZipFile(f"{folder}/shop-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("shop.pth", os.path.abspath("src"))
        wheel.writestr("shop-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: shop\\nVersion: 1\\n")
        wheel.writestr("shop-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr("shop-1.dist-info/entry_points.txt", "[console_scripts]\\nshop = shop:main\\n")
        wheel.writestr("shop-1.dist-info/RECORD", "")
    return "shop-1-py3-none-any.whl"
"""
PROJECT = """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
[project]
name = "shop"
version = "1"
scripts = {shop = "shop:main"}
"""
INSTALLERS = {
    "pip": f"{PIP} install --no-index --no-build-isolation --editable .",
    "uv": "uv sync --quiet --offline --active --reinstall",
    "poetry": "poetry install --quiet --only-root",
}


def put(root, texts):
    for name, text in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
        if text.startswith("#!"):
            (root / name).chmod(0o755)


class Shop:
    """A Python project, and the shell of a user who works on it."""

    def __init__(self, daemon, repository):
        self.daemon, self.repository, self.path = daemon, repository, repository.path
        self.env = daemon.env | {"PYTHONDONTWRITEBYTECODE": "1"}
        with (self.path / ".gitignore").open("a") as ignored:
            ignored.write(".venv/\nnode_modules/\ntools/\n*.lock\n")
        source = "TAX = 20\ndef main(): print(TAX)\n"
        self.commit({"src/shop/__init__.py": source, "backend.py": BACKEND, "pyproject.toml": PROJECT})

    def commit(self, texts):
        put(self.path, texts)
        self.repository.git("add", ".")
        self.repository.git("commit", "-qm", "More")

    def shell(self, line):
        subprocess.run(["bash", "-c", line], cwd=self.path, env=self.env, check=True)

    def use(self, program):
        if not (found := shutil.which(program)):
            pytest.skip(f"{program} is not on the PATH")
        self.env["PATH"] += f":{Path(found).parent}"

    def activate(self, venv, *options):
        """Make an environment in which the project is installed as Poetry does it, with absolute paths."""
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", *options, venv], check=True)
        [site] = venv.glob("lib/*/site-packages")
        installed = {
            "shop.pth": f"{self.path}/src\n",
            "shop-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: shop\nVersion: 1\n",
            "shop-1.dist-info/direct_url.json": json.dumps(
                {"url": self.path.as_uri(), "dir_info": {"editable": True}}
            ),
            "../../../bin/shop": f"#!{venv}/bin/python\nimport library, shop\nshop.main()\n",
        }
        record = "".join(f"{os.path.normpath(site / name)},,\n" for name in installed)
        put(site, installed | {"shop-1.dist-info/RECORD": record, "library.py": ""})
        self.env |= {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin:{self.env['PATH']}"}
        return site

    def session(self, name="w", folder=None, **params):
        project = SimpleNamespace(path=self.path / folder) if folder else self.repository
        self.last = self.daemon.session(project, env=self.env, worktree={"name": name}, **params)
        self.tree = Path(self.last.get()["cwd"])
        return self.last

    def run(self, line):
        done = self.daemon.cli("exec", self.last.id, "--", "bash", "-ec", line)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def set_tax(self, tax):
        self.run(f"sed -i '1s/.*/TAX = {tax}/' src/shop/__init__.py")


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("own") / "a space") as daemon:
        yield daemon


@pytest.fixture
def shop(shared, repository):
    repository.git("config", "user.name", "Test")
    repository.git("config", "user.email", "test@example.com")
    return Shop(shared, repository)


def test_paths_into_the_checkout_move_unless_they_lead_to_what_git_ignores(shop, tmp_path):
    put(shop.path, {"tools/bin/lint": ""})
    (tmp_path / "link").symlink_to(shop.path)
    shop.repository.git("worktree", "add", "-q", str(tmp_path / "mine"))
    moving = ["{}", "/a:{}/src:{}/new", "-I{}/lib -L{}", "sqlite:///{}/new.db", "--require={}/lib/a.txt"]
    staying = ["{}/tools/bin", "{}/.git/hooks", "{}-other/src", "/mnt{}/src", "{}/../beside"]
    given = [value.replace("{}", str(shop.path)) for value in moving + staying]
    given += [f"{tmp_path}/link/src", f"{tmp_path}/mine/src"]
    shop.env |= (variables := {f"V{number}": value for number, value in enumerate(given)})
    session = shop.session()
    expected = [value.replace("{}", str(shop.tree)) for value in moving]
    expected += [*given[len(moving) : -2], f"{shop.tree}/src", f"{shop.tree}/src"]
    assert json.loads(session.run(["env", *variables])) == expected
    shop.run("rm -r src")
    assert shop.run("echo $V1") == expected[1]


@pytest.mark.parametrize("place", ["repository/.venv", "outside"])
def test_agent_check_and_landing_use_their_own_code(shop, tmp_path, place):
    shop.activate(tmp_path / place)
    session = shop.session()
    assert Path(json.loads(session.run(["env", "VIRTUAL_ENV"]))[0]).parent == shop.tree
    shop.set_tax("(")
    session.call("job.start", prompt=prompt("[]"), until="shop", maxTurns=1)
    assert "SyntaxError" in session.wait("job.checked")["output"]
    session.wait("job.ended")
    assert session.call("session.land", check="shop")["outcome"] == "check_failed"
    shop.set_tax(21)
    assert session.call("session.land", check="test $(shop) = 21")["files"] == ["src/shop/__init__.py"]


@pytest.mark.parametrize("installer", INSTALLERS)
def test_installer_changes_only_the_worktrees_environment(shop, installer):
    if installer != "pip":
        shop.use(installer)
    shop.activate(venv := shop.path / ".venv")
    if installer != "pip":  # For pip, keep Poetry's record: its absolute paths are the harder case.
        shop.shell(INSTALLERS[installer])
    before = files(venv)
    shop.session()
    shop.set_tax(21)
    assert shop.run(f"{INSTALLERS[installer]}; python -c 'import shop; shop.main()'") == "21"
    assert files(venv) == before and shop.run("git status --short") == "M src/shop/__init__.py"


def test_import_hook_of_an_editable_install_moves_too(shop, tmp_path):
    site = shop.activate(tmp_path / "venv")
    finder = f"import sys\nsys.path.append({str(shop.path / 'src')!r})\n"
    put(site, {"shop.pth": "import __editable___shop_finder\n", "__editable___shop_finder.py": finder})
    shop.session()
    shop.set_tax(21)
    assert shop.run("shop") == "21"


def test_strict_editable_install_leads_to_the_worktree(shop, tmp_path):
    site, links = shop.activate(tmp_path / "venv"), shop.path / "tools/__editable__.shop-1-py3-none-any"
    (links / "shop").mkdir(parents=True)
    (links / "shop/__init__.py").symlink_to(shop.path / "src/shop/__init__.py")
    put(site, {"shop.pth": f"{links}\n"})
    shop.session()
    shop.set_tax(21)
    assert shop.run("shop") == "21"
    assert "No module named 'shop'" in shop.run("mv src/shop src/store; ! shop 2>&1")


def test_script_of_a_develop_install_runs_the_worktrees_file(shop, tmp_path):
    shop.activate(venv := tmp_path / "venv")
    shop.commit({"bin/till": "print(20)\n"})
    script = f"#!{venv}/bin/python\n__file__ = '{shop.path}/bin/till'\nexec(open(__file__).read())\n"
    put(venv, {"bin/till": script})
    shop.session()
    assert shop.run("echo 'print(21)' > bin/till; till") == "21"


def test_editable_install_that_system_site_packages_let_in_leads_to_the_worktree(shop, tmp_path):
    (shop.activate(tmp_path / "venv", "--system-site-packages") / "shop.pth").unlink()
    shop.env["PYTHONUSERBASE"] = str(tmp_path / "user")
    put(tmp_path / "user" / SITE, {"shop.pth": f"{shop.path}/src\n"})
    shop.session()
    shop.set_tax(21)
    assert shop.run("shop") == "21"


@pytest.mark.parametrize(
    "hook", [{"shop.pth": "{}/src\n"}, {"__editable___shop_finder.py": "MAPPING = {'shop': '{}/src/shop'}\n"}]
)
def test_editable_install_in_no_environment_leads_to_the_worktree(shop, tmp_path, hook):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").symlink_to(Path(sys.executable).resolve())
    shop.env |= {"PYTHONUSERBASE": str(tmp_path / "user"), "PATH": f"{tmp_path}/bin:{shop.env['PATH']}"}
    site = tmp_path / "user" / SITE
    put(site, {"other.pth": f"{tmp_path}\n"})
    shop.session()
    assert shop.run("echo ${PYTHONPATH-unset}") == "unset"
    put(site, {name: text.replace("{}", str(shop.path)) for name, text in hook.items()})
    shop.set_tax(21)
    assert shop.run("python -c 'import shop; shop.main()'; echo $PYTHONPATH") == f"21\n{shop.tree}/src"


@pytest.mark.parametrize("place", ["the environment", "a wheel", "no environment"])
def test_installed_copy_of_the_project_gives_way_to_the_worktree(shop, tmp_path, place):
    if place != "no environment":
        (site := shop.activate(tmp_path / "venv")).joinpath("shop.pth").unlink()
    else:
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin/python").symlink_to(Path(sys.executable).resolve())
        shop.env |= {"PYTHONUSERBASE": str(tmp_path / "user"), "PATH": f"{tmp_path}/bin:{shop.env['PATH']}"}
        site = tmp_path / "user" / SITE
    shop.commit({"integration/shop/__init__.py": ""})
    origin = {"url": shop.path.as_uri(), "dir_info": {}}
    if place == "a wheel":
        origin = {"url": f"{shop.path.as_uri()}/dist/shop-1-py3-none-any.whl", "archive_info": {}}
    installed = {
        "shop/__init__.py": "def main(): print('the copy')",
        "shop-1.dist-info/direct_url.json": json.dumps(origin),
        "shop-1.dist-info/RECORD": "../../../bin/shop,,\nshop/__init__.py,,\n",
    }
    put(site, installed)
    shop.session()
    shop.set_tax(21)
    assert shop.run("python -c 'import shop; shop.main()'") == "21"
    if place == "the environment":  # A check that installs the project tests what it has installed.
        put(Path(shop.run("echo $VIRTUAL_ENV"), SITE), {"shop/__init__.py": "print('fresh')"})
        assert shop.run("python -c 'import shop'") == "fresh"


def test_link_on_the_path_to_a_program_of_the_checkout_leads_to_the_worktrees(shop, tmp_path):
    shop.commit({"cli.sh": "#!/bin/sh\necho 20\n"})
    put(shop.path, {"tools/built": "#!/bin/sh\necho old\n"})
    for name, target in {"lib/shop": shop.path, "bin/till": "../lib/shop/cli.sh"}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).symlink_to(target)
    (tmp_path / "bin/built").symlink_to(shop.path / "tools/built")
    shop.env["PATH"] += f":{tmp_path}/bin"
    session = shop.session()
    assert shop.run("sed -i s/20/21/ cli.sh; till; built") == "21\nold"
    assert shop.run("mkdir tools; cat cli.sh > tools/built; built") == "21"
    assert session.call("session.land", check="test $(till) = 21")["files"] == ["cli.sh"]
    shop.env = json.loads(
        shop.run(f"{sys.executable} -c 'import json, os; print(json.dumps(dict(os.environ)))'")
    )
    shop.session("second")
    assert shop.run("rm cli.sh; till 2> /dev/null || echo gone") == "gone"


def test_link_on_the_path_into_an_environment_with_an_editable_install_runs_the_worktree(shop, tmp_path):
    plain = dict(shop.env)
    shop.activate(tmp_path / "pipx")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/shop").symlink_to(tmp_path / "pipx/bin/shop")
    shop.env = plain | {"PATH": f"{plain['PATH']}:{tmp_path}/bin"}
    shop.session()
    shop.set_tax(21)
    assert shop.run("shop; echo 'print(0)' > library.py; PYTHONPATH=. shop") == "21\n0\n21"


def test_layer_gains_an_editable_install_that_comes_later(shop, tmp_path):
    (hook := shop.activate(tmp_path / "venv") / "shop.pth").rename(tmp_path / "later")
    shop.session()
    shop.set_tax(21)
    (tmp_path / "later").rename(hook)
    assert shop.run("shop") == "21"


def test_layer_returns_after_git_clean_and_gains_the_parents_new_programs(shop):
    shop.activate(venv := shop.path / ".venv")
    shop.session()
    shop.set_tax(21)
    shop.run("git clean -qfdx")
    assert shop.run(". .venv/bin/activate; shop") == "21"
    put(venv, {"bin/lint": "#!/bin/sh\necho clean"})
    assert shop.run(".venv/bin/lint; echo spoilt > .venv/bin/lint") == "clean"
    assert "spoilt" not in (venv / "bin/lint").read_text()


def test_checkouts_venv_is_layered_though_it_is_not_active(shop):
    plain = dict(shop.env)
    shop.activate(shop.path / ".venv")
    shop.env = plain
    shop.session()
    shop.set_tax(21)
    assert shop.run("echo $VIRTUAL_ENV; .venv/bin/shop") == "21"


@pytest.mark.parametrize("sandbox", [False, True])
def test_landings_hook_has_the_python_environment_of_its_tree(shop, sandbox):
    shop.activate(shop.path / ".venv")
    hook(shop.repository, "pre-commit", 'test "$(.venv/bin/shop) $(shop)" = "21 21"')
    session = shop.session(sandbox=sandbox)
    shop.set_tax(21)
    assert session.call("session.land")["outcome"] == "landed"


def test_session_that_an_agent_starts_has_a_layer_over_the_agents(shop):
    shop.activate(shop.path / ".venv")
    shop.session()
    shop.env = json.loads(shop.run("python -c 'import json, os; print(json.dumps(dict(os.environ)))'"))
    shop.session("second")
    shop.set_tax(22)
    assert shop.run("shop") == "22"


def test_nothing_is_written_through_a_link_in_the_layer(shop, tmp_path):
    shop.activate(shop.path / ".venv")
    session = shop.session()
    (elsewhere := tmp_path / "elsewhere").mkdir()
    shop.run(f"rm -r .venv/bin; ln -s {elsewhere} .venv/bin")
    assert refusal(session.call, "session.prepareCommand")[0] == "start_failed"
    assert not list(elsewhere.iterdir())


@pytest.mark.parametrize(
    ("setup", "output"),
    [
        ("python -m venv --without-pip .venv", ".venv"),
        ('ln -s "$TURNKEEPER_REPOSITORY/.venv" .venv', "21"),
        ('cp -R "$TURNKEEPER_REPOSITORY/.venv" .venv', "21"),
    ],
)
def test_venv_that_set_up_makes_is_active_unless_it_is_the_checkouts(tmp_path, repository, setup, output):
    command = ["sh", "-c", f'touch "$VIRTUAL_ENV/installed" && {setup}']
    with Daemon(tmp_path / "daemon", f"[worktrees]\nsetup = {json.dumps(command)}") as daemon:
        (shop := Shop(daemon, repository)).activate(shop.path / ".venv")
        shop.session()
        shop.set_tax(21)
        assert shop.run('shop || basename "$VIRTUAL_ENV"') == output
        assert not (shop.path / ".venv/installed").exists()


def test_generated_version_module_is_copied_and_never_lands(shop):
    shop.activate(shop.path / ".venv")
    shop.commit({"src/.gitignore": "_version.py\nlocal_settings.py\n"})
    put(shop.path, {"src/shop/_version.py": "", "src/shop/local_settings.py": "", "tools/_version.py": ""})
    session = shop.session()
    assert shop.run("ls src/shop; test ! -e tools").split() == ["__init__.py", "_version.py"]
    shop.set_tax(21)
    landed = session.call("session.land", check="python -c 'import shop._version'")
    assert (landed["outcome"], landed["files"]) == ("landed", ["src/shop/__init__.py"])


def test_node_modules_are_copied_and_lead_to_the_worktree(shop, tmp_path):
    shim = f'#!/bin/sh\nNODE_PATH="{shop.path}/node_modules/.pnpm:$NODE_PATH"; echo "${{NODE_PATH%:*}}"'
    put(shop.path, {"node_modules/.bin/tool": shim, "lib/node_modules/left/index.js": "original"})
    put(tmp_path, {"beside/index.js": "beside"})
    for name, target in {"near": "../lib", "linked": shop.path / "lib", "far": "../../beside"}.items():
        (shop.path / "node_modules" / name).symlink_to(target)
    before = files(shop.path)
    shop.session()
    shop.run("echo new > lib/a.txt; echo more >> lib/node_modules/left/index.js")
    assert shop.run("cat node_modules/{near,linked}/a.txt node_modules/far/*").split() == [
        "new",
        "new",
        "beside",
    ]
    assert shop.run("node_modules/.bin/tool") == f"{shop.tree}/node_modules/.pnpm"
    assert files(shop.path) == before


@pytest.mark.parametrize(("installer", "version"), [("npm", "*"), ("pnpm", "workspace:*")])
def test_workspace_package_is_the_merged_trees_in_a_landing(shop, installer, version):
    shop.use("node")
    shop.use(installer)
    root = {"workspaces": ["lib"], "dependencies": {"tax": version}}
    package = {"lib/package.json": '{"name": "tax", "version": "1.0.0"}', "lib/index.js": "exports.tax = 20"}
    shop.commit({"package.json": json.dumps(root), "pnpm-workspace.yaml": "packages: [lib]", **package})
    shop.shell(f"{installer} install --offline --silent")
    session = shop.session()
    shop.run("echo 'exports.tax = 21' > lib/index.js")
    assert (
        session.call("session.land", check="test $(node -p 'require(\"tax\").tax') = 21")["outcome"]
        == "landed"
    )


@pytest.mark.parametrize("setting", ["copy = []", 'setup = "true"'])
def test_copy_or_setup_replaces_the_copying_of_node_modules(tmp_path, repository, setting):
    with Daemon(tmp_path / "daemon", f"[worktrees]\n{setting}") as daemon:
        put((shop := Shop(daemon, repository)).path, {"node_modules/left/index.js": ""})
        shop.session()
        assert not (shop.tree / "node_modules").exists()


@pytest.mark.parametrize(
    ("check", "advised"), [("tools/lint", True), ("echo No module named x; false", True), ("false", False)]
)
def test_check_that_lacks_its_dependencies_names_setup_and_copy(shop, check, advised):
    put(shop.path, {"tools/lint": "#!/bin/sh\n"})
    session = shop.session()
    shop.set_tax(21)
    session.call("job.start", prompt=prompt("[]"), until=check, maxTurns=1)
    ended, landed = session.wait("job.ended"), session.call("session.land", check=check)
    for message in (ended["message"], landed["message"]):
        assert ("`setup`" in message and "`copy`" in message) == advised
    assert (landed["prompt"] is None) == (check == "tools/lint")


def test_ports_are_a_sessions_own_through_a_restart(own_daemon):
    sessions = [own_daemon.session(env=own_daemon.env | {"TURNKEEPER_PORT": "1"}) for _ in range(2)]
    ports = [json.loads(session.run(["env", "TURNKEEPER_PORT"]))[0] for session in sessions]
    assert abs(int(ports[0]) - int(ports[1])) >= 10
    own_daemon.stop()
    own_daemon.start()
    assert [
        own_daemon.cli("exec", s.id, "printenv", "TURNKEEPER_PORT").stdout.strip() for s in sessions
    ] == ports
    own_daemon.cli("rm", sessions[0].id)
    assert [link.name for link in (own_daemon.home / "ports").iterdir()] == ports[1:]


def test_landings_check_fails_if_the_branch_has_moved_the_sessions_folder(shop):
    session = shop.session(folder="src")
    shop.run("echo 'TAX = 21' > shop/__init__.py")
    shop.shell("git mv src source; git commit -qm Rename")
    landed = session.call("session.land", check="true")
    assert landed["outcome"] == "check_failed" and "src/" in landed["output"]


def test_landings_check_runs_in_the_sessions_folder_though_git_has_no_file_there(shop):
    session = shop.session(folder="src")
    shop.run("rm -r shop; touch ignored.lock")
    assert session.call("session.land", check='test "${PWD##*/}" = src')["outcome"] == "landed"


def test_landings_check_has_other_ports_than_the_session(shop):
    session = shop.session()
    shop.set_tax(21)
    check = f"test $TURNKEEPER_PORT -ne {shop.run('echo $TURNKEEPER_PORT')}"
    assert session.call("session.land", check=check)["outcome"] == "landed"


def test_exec_gives_the_commands_streams_and_status_and_leaves_no_secret_behind(shop):
    shop.env |= {"A_TOKEN": "passed", "B_TOKEN": "withheld"}
    session, cli = shop.session(passEnv=["A_TOKEN"]), shop.daemon.cli
    done = cli("exec", session.id, input='echo "$PWD" $A_TOKEN $B_TOKEN; exit 7')
    assert (done.returncode, done.stdout) == (7, f"{shop.tree} passed\n")
    done = cli("exec", session.id, "--", "no-such-program", "--help")
    assert done.returncode == 127 and "no-such-program" in done.stderr
    assert not list((shop.daemon.home / "sessions" / session.id).glob("command-*"))
    assert "--url" in cli("exec", "--url", shop.daemon.url, session.id).stderr
