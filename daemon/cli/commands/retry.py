"""`retry`: starting a job again."""

import click

from ....protocol import methods as m
from ..args.lookup import find_id, session_argument
from ..args.options import json_option, pass_target
from ..connect.autostart import Target
from ..terminal.text import show_result


@click.command()
@session_argument()
@json_option
@pass_target
def retry(target: Target, name: str, as_json: bool) -> None:
    """Start a session's last job again, and the jobs that failed behind it.

    Each gets its first prompt and its options again, with new budgets, and goes on from the files as
    they are. Prints the sessions' ids, and does not wait.
    """
    with target.connect() as client:
        result = client.call(m.JobRetry(find_id(client, name)))
    show_result(as_json, result, *(job["sessionId"] for job in result["jobs"]))
