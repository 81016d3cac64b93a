"""Lists the options of `run` under headings, with the five that a night's job needs first."""

import click

_EXAMPLE = 'turnkeeper run -d --sandbox --until "make test" --land "Port the parser"'
#: An option that is not named here is listed under "Other options".
_GROUPS = {
    "To leave a job for the night": "--detach --sandbox --until --land --after",
    "The agent and its session": (
        "--provider --model --mode --set --approve --delegate --title --cwd --image --env --pass-env --keep"
    ),
    "Budgets, limits and crashes": (
        "--max-turns --max-time --max-tokens --max-cost --timeout --on-limit --on-crash"
    ),
    "The worktree, the check and the landing": (
        "--worktree --base --branch --protect --unprotect --squash --into"
    ),
    "The sandbox's network": "--allow-host --allow-port",
    "Defaults from config.toml": "--profile --dry-run",
}


class GroupedHelp(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = (one for one in self.get_params(ctx) if isinstance(one, click.Option))
        left = {max(one.opts, key=len): row for one in options if (row := one.get_help_record(ctx))}
        groups = {heading: [left.pop(flag) for flag in flags.split()] for heading, flags in _GROUPS.items()}
        with formatter.section("Example"):
            formatter.write_text(_EXAMPLE)
        for heading, rows in {**groups, "Other options": [*left.values()]}.items():
            with formatter.section(heading):
                formatter.write_dl(rows, col_max=20)
