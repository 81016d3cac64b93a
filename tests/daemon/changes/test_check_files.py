import pytest

from turnkeeper.daemon.changes.check_files import scripts_of

FILES = {"/r/check", "/r/ci/all.py", "/r/src/app.py", "/r/rules.make"}


@pytest.mark.parametrize(
    ("line", "scripts"),
    [
        ("./check src/app.py", ["check"]),
        ("A=1 timeout 60 env B=2 ./check 2>&1 | tail", ["check"]),
        ("bash -eo pipefail check && make -f rules.make", ["check", "rules.make"]),
        ("cd ci && .venv/bin/python3.12 -W error all.py ../src/app.py", ["ci/all.py"]),
        ("uv run python ci/all.py", ["ci/all.py"]),
        ("uv run --with rich ci/all.py && cd ci && uv run all.py", ["ci/all.py", "ci/all.py"]),
        ("npx --yes tsx check && bundle exec ruby ci/all.py", ["check", "ci/all.py"]),
        ("conda run -n dev python ci/all.py", ["ci/all.py"]),
        ("pnpm run check; uv run --with rich mypy src/app.py; npx eslint src/app.py", []),
        ("if ! . ./check; then sh -ec 'ci/all.py'; fi", ["check", "ci/all.py"]),
        ('test "$(./check)" = 3', ["check"]),
        ("grep -q sh src/app.py; python -m py_compile src/app.py; bash -n check", []),
        ("uv run ruff check src/app.py", []),
    ],
)
def test_scripts_that_a_line_runs_are_told_from_files_that_it_reads(line, scripts):
    assert list(scripts_of(line, "/r", FILES.__contains__)) == [f"/r/{script}" for script in scripts]
