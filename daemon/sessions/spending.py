"""Answers `usage.get`."""

import os
import time
from collections import defaultdict
from functools import cache

import trio

from ...protocol import methods as m
from ..store.spending import Account, Spent
from .actor.quota import limited_until
from .actor.resources import Resources


def _repositories(folders: set[str]) -> dict[str, str]:
    """The checkout around each folder. A folder that is in none, or is gone, stands for itself."""

    @cache
    def checkout(folder: str) -> str | None:
        if os.path.lexists(f"{folder}/.git"):
            return folder
        return checkout(parent) if (parent := folder.rpartition("/")[0]) else None

    return {folder: checkout(folder) or folder for folder in folders}


def _added_up(name: str, rows: list[Spent]) -> m.Spending:
    read = [row.input_tokens for row in rows if row.input_tokens is not None]
    written = [row.output_tokens for row in rows if row.output_tokens is not None]
    costs = defaultdict[str, float](float)
    for row in rows:
        if row.cost:
            costs[row.currency] += row.cost
    worked = {row.provider for row in rows if row.turns or row.input_tokens or row.cost}
    return {
        "name": name,
        "turns": sum(row.turns for row in rows),
        "inputTokens": int(sum(read)) if read else None,
        "outputTokens": int(sum(written)) if written else None,
        "costs": [
            {"amount": round(cost, 6), "currency": name or None} for name, cost in sorted(costs.items())
        ],
        "withoutTokens": sorted(
            worked - {row.provider for row in rows if row.input_tokens or row.output_tokens}
        ),
        "withoutCost": sorted(worked - {row.provider for row in rows if row.cost}),
    }


def _plan(resources: Resources, account: Account, first_retry: float) -> m.Plan:
    tables, now = resources.journal.spending, time.time()
    until = limited_until(limit, first_retry) if (limit := tables.limit(account)) else 0
    return {
        "provider": account.provider,
        "account": account.login or None,
        "windows": [
            {"name": name, "used": used, "resetsAt": resets_at, "seenAt": seen}
            for name, used, resets_at, seen in tables.readings(account, now)
        ],
        "reserve": resources.providers.reserve(account.provider),
        "limitedUntil": until if until > now else None,
    }


async def totals(resources: Resources, request: m.UsageGet, first_retry: float) -> m.UsageTotals:
    tables = resources.journal.spending
    rows, groups, names = tables.spent(request.since or 0, time.time(), request.by), defaultdict(list), {}
    if request.by == "repository":
        names = await trio.to_thread.run_sync(_repositories, {row.group for row in rows})
    for row in rows:
        groups[names.get(row.group, row.group)].append(row)
    plans = [_plan(resources, account, first_retry) for account in tables.accounts()]
    plans = [plan for plan in plans if plan["windows"] or plan["limitedUntil"]]
    wanted = {row.provider for row in rows} | set(filter(resources.providers.reserve, resources.providers))
    unknown = wanted - {plan["provider"] for plan in plans}
    plans += (_plan(resources, Account(name, ""), first_retry) for name in unknown)
    return {
        "groups": [_added_up(name, groups[name]) for name in sorted(groups)],
        "total": _added_up("total", rows),
        "plans": sorted(plans, key=lambda plan: plan["provider"]),
    }
