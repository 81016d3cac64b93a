import os

import pytest
import trio

from support.built_in import Rig
from support.daemon import alive
from support.model_server import KEY, Say, call

pytestmark = pytest.mark.trio


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path, "anthropic") as made:
        (tmp_path / "secret.txt").write_text("hunter2\n")
        (made.cwd / "src" / "deep").mkdir(parents=True)
        (made.cwd / "src" / "a.py").write_text("one\ntwo\nthree\n")
        (made.cwd / "src" / "deep" / "b.js").write_text("Two\n")
        (made.cwd / "node_modules").mkdir()
        (made.cwd / "node_modules" / "c.js").write_text("two\n")
        (made.cwd / "link.txt").symlink_to(tmp_path / "secret.txt")
        (made.cwd / "up").symlink_to(tmp_path)
        yield made


async def use(rig, name, /, **arguments):
    await rig.prompt(Say(call(name, **arguments)))
    return rig.results[-1]


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("read", {"path": "src/a.py"}, "1\tone\n2\ttwo\n3\tthree"),
        (
            "read",
            {"path": "src/a.py", "offset": 2, "limit": 1},
            "2\ttwo\n[The file has 3 lines. Go on with offset 3.]",
        ),
        ("read", {"path": "up/project/src/a.py", "offset": 9, "limit": None}, "[The file has 3 lines.]"),
        ("glob", {"pattern": "**/*.{py,js}"}, "src/a.py\nsrc/deep/b.js"),
        ("glob", {"pattern": "src/*"}, "src/a.py\nsrc/deep/"),
        ("glob", {"pattern": "node_modules/**"}, "node_modules/c.js"),
        ("glob", {"pattern": "{src,node_modules}/**/*.js"}, "node_modules/c.js\nsrc/deep/b.js"),
        ("glob", {"pattern": "u*/*.txt"}, "Nothing matches."),
        ("glob", {"pattern": "*/../../*.txt"}, "Nothing matches."),
        ("grep", {"pattern": "^two", "ignore_case": True}, "src/a.py:2:two\nsrc/deep/b.js:1:Two"),
        ("grep", {"pattern": "wo", "glob": "*.js", "path": "src"}, "src/deep/b.js:1:Two"),
        ("grep", {"pattern": "one", "path": "src/a.py"}, "src/a.py:1:one"),
        ("grep", {"pattern": "hunter"}, "Nothing matches."),
    ],
)
async def test_reading_inside_the_directory_is_free(rig, name, arguments, expected):
    assert (await use(rig, name, **arguments), rig.asked) == (expected, [])


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("read", {"path": "../secret.txt"}),
        ("read", {"path": "link.txt"}),
        ("read", {"path": "up/secret.txt"}),
        ("read", {"path": "../project-twin/x"}),
        ("glob", {"pattern": "../*.txt"}),
        ("glob", {"pattern": "up/*"}),
        ("grep", {"pattern": "hunter", "path": "link.txt"}),
        ("grep", {"pattern": "hunter", "glob": "../*"}),
        ("edit", {"path": "link.txt", "old_string": "a guess", "new_string": "x"}),
        ("edit", {"path": "src/a.py", "old_string": "one", "new_string": "x"}),
        ("write", {"path": "new", "content": "x"}),
        ("bash", {"command": "touch new"}),
    ],
)
async def test_all_else_asks_and_a_refusal_reveals_and_changes_nothing(rig, name, arguments):
    rig.choice = "reject"
    assert "declined" in await use(rig, name, **arguments)
    assert len(rig.asked) == 1 and not rig.log.started and not (rig.cwd / "new").exists()


async def test_approval_names_the_file_that_a_link_leads_to(rig, tmp_path):
    assert await use(rig, "read", path="link.txt") == "1\thunter2"
    assert rig.asked[0]["title"] == f"Read {tmp_path}/secret.txt"


async def test_edit_shows_a_diff_and_keeps_the_mode_the_bom_and_crlf(rig):
    (path := rig.cwd / "win.txt").write_bytes(b"\xef\xbb\xbfa\r\nb\r\nc\r\n")
    path.chmod(0o751)
    assert await use(rig, "read", path="win.txt") == "1\ta\n2\tb\n3\tc"
    await use(rig, "edit", path="win.txt", old_string="a\nb", new_string="x\ny")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"\xef\xbb\xbfx\r\ny\r\nc\r\n", 0o751)
    (diff,) = rig.asked[0]["content"]
    assert (diff["oldText"], diff["newText"]) == ("\ufeffa\r\nb\r\nc\r\n", "\ufeffx\r\ny\r\nc\r\n")


async def test_write_makes_folders_and_edit_can_replace_all(rig):
    await use(rig, "write", path="x/y/z", content="a a")
    assert "2 times" in await use(rig, "edit", path="x/y/z", old_string="a", new_string="b")
    await use(rig, "edit", path="x/y/z", old_string="a", new_string="b", replace_all=True)
    assert [path.read_text() for path in (rig.cwd / "x/y").iterdir()] == ["b b"]


@pytest.mark.parametrize("change", ["its text", "into a link"])
async def test_file_that_changes_while_the_user_decides_is_left_alone(rig, tmp_path, change):
    path = rig.cwd / "new"
    rig.on_ask = lambda _: (
        path.write_text("theirs") if change == "its text" else path.symlink_to("../secret.txt")
    )
    assert "since" in await use(rig, "write", path="new", content="ours")
    assert path.read_text() != "ours"


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("read", {"path": "absent"}, "No such file"),
        ("read", {"path": "src"}, "a directory"),
        ("read", {"path": "pipe"}, "not a regular file"),
        ("read", {"path": "binary"}, "binary"),
        ("read", {"path": "a\0b"}, "not a valid path"),
        ("read", {"path": "x" * 5000}, "too long"),
        ("edit", {"path": "binary", "old_string": "a", "new_string": "b"}, "not UTF-8"),
        ("edit", {"path": "src/a.py", "old_string": "four", "new_string": "b"}, "not in the file"),
        ("write", {"path": "src/a.py/x", "content": ""}, "a.py/x"),
        ("grep", {"pattern": "("}, "not a valid regular expression"),
        ("grep", {"pattern": "(?a)(?u)x"}, "not a valid regular expression"),
        ("glob", {"pattern": "absent/*"}, "does not exist"),
        ("bash", {"command": "echo oops >&2; exit 3"}, "oops\n\n[It exited with status 3.]"),
        ("bash", {"command": "a\0b"}, "could not be started"),
    ],
)
async def test_errors_tell_the_model_the_cause(rig, name, arguments, cause):
    os.mkfifo(rig.cwd / "pipe")
    (rig.cwd / "binary").write_bytes(b"a\0\xff")
    assert cause in await use(rig, name, **arguments)
    assert rig.of("tool_call_update")[-1]["status"] == "failed"


async def test_output_is_capped_at_both_ends_and_redacted(rig):
    shown = await use(rig, "bash", command=f"echo {KEY}; seq 1000000")
    assert shown.startswith("[redacted]\n1\n") and "\n1000000\n" in shown and len(shown) <= 30_000


async def test_command_is_over_when_it_exits_though_a_child_holds_its_output(rig):
    pid = int(await use(rig, "bash", command="sleep 300 & echo $!"))
    assert alive(pid)
    os.kill(pid, 9)


async def test_cancel_kills_all_that_a_command_started(rig):
    command = "trap '' TERM; (setsid sleep 300 & echo $! >pid.new; mv pid.new pid); sleep 300"
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: use(rig, "bash", command=command))
        while not (rig.cwd / "pid").exists():  # noqa: ASYNC110
            await trio.sleep(0.01)
        nursery.cancel_scope.cancel()
    assert not alive(int((rig.cwd / "pid").read_text())) and "may have run" in rig.results[0]


@pytest.mark.parametrize(
    ("name", "arguments"), [("bash", {"command": "sleep 300"}), ("grep", {"pattern": "(a+)+$"})]
)
async def test_time_out_ends_a_command_or_a_runaway_regex(tmp_path, name, arguments):
    with Rig(tmp_path, "openai", tool_timeout=0.5) as rig:
        (rig.cwd / "a").write_text("a" * 99 + "!")
        assert "timed out after 0.5 s" in await use(rig, name, **arguments)


async def test_diff_of_a_large_file_holds_only_the_change_and_no_key(rig):
    lines = [f"line {number}\n" for number in range(50_000)]
    lines[999] = f"key={KEY}\n"
    (rig.cwd / "big").write_text("".join(lines))
    await use(rig, "edit", path="big", old_string="line 1000\n", new_string="new\n")
    (diff,) = rig.asked[0]["content"]
    assert diff["newText"] == "line 997\nline 998\nkey=[redacted]\nnew\nline 1001\nline 1002\nline 1003\n"
    assert KEY not in str(rig.updates)


async def test_cutting_a_long_line_leaves_no_part_of_a_key(rig):
    (rig.cwd / "long").write_text(
        "".join("x " * (length // 2 - 8) + f"{KEY} {'y ' * 200}\n" for length in (300, 2000))
    )
    await use(rig, "read", path="long")
    await use(rig, "grep", pattern="^x", path="long")
    assert all("[redacted] […]" in text and KEY[:9] not in text for text in rig.results)


async def test_absolute_pattern_asks_nothing_in_a_directory_with_brackets(tmp_path):
    (folder := tmp_path / "[old]").mkdir()
    with Rig(folder, "openai") as rig:
        (rig.cwd / "a.py").touch()
        assert await use(rig, "glob", pattern=f"{rig.cwd}/*.py") == "a.py" and not rig.asked


ROUTES = [
    "(shop)/[...slug]/page.js",
    "[[...all]]/page.tsx",
    "[id]/page.tsx",
    "[post-id].ts",
    "a|b@(c).js",
    "x.ts",
]


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        *((f"app/{route}", [route]) for route in ROUTES),
        (r"app/\[id\]/*", ["[id]/page.tsx"]),
        (r"app/\(shop\)/\[...slug\]/*", ["(shop)/[...slug]/page.js"]),
        ("**/[id]/*.{ts,tsx}", ["[id]/page.tsx"]),
        ("**/(shop)/[...slug]/*.[jt]s", ["(shop)/[...slug]/page.js"]),
        ("app/{[id],[[...all]]}/page.tsx", ["[[...all]]/page.tsx", "[id]/page.tsx"]),
        ("app/[w-y].ts", ["x.ts"]),
        ("app/[[:alpha:]_)].ts", ["x.ts"]),
        ("app/[!]a].ts", ["x.ts"]),
    ],
)
async def test_brackets_in_a_pattern_match_themselves_too(rig, pattern, found):
    for route in ROUTES:
        (path := rig.cwd / "app" / route).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("hit")
    assert await use(rig, "glob", pattern=pattern) == "\n".join(f"app/{route}" for route in found)
    assert (await use(rig, "grep", pattern="hit", glob=pattern)).count(":1:hit") == len(found)
