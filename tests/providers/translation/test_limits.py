"""A limit that resets, credit that is spent, and errors that are neither."""

import pytest

from turnkeeper.providers.translation.limits import ClaudeLimits, CodexLimits


def gist(problem):
    return problem and (problem.reason, problem.resets_at)


def test_claudes_reset_time_is_kept_until_the_limit_lifts():
    (limits := ClaudeLimits()).note({"status": "rejected", "resetsAt": 1900000000})
    assert [gist(limits.problem("rate_limit", "")) for _ in range(2)] == [("usage_limit", 1900000000)] * 2
    assert (limits.problem("unknown", "429 rate limit"), gist(limits.problem("billing_error", ""))) == (
        None,
        ("no_credit", None),
    )
    limits.note({"status": "allowed", "resetsAt": 1900000000})
    assert gist(limits.problem("rate_limit", "")) == ("usage_limit", None)


@pytest.mark.parametrize(
    ("snapshot", "info", "expected"),
    [
        (
            {"primary": {"usedPercent": 100, "resetsAt": 5}, "secondary": {"usedPercent": 40, "resetsAt": 9}},
            "usageLimitExceeded",
            ("usage_limit", 5),
        ),
        (
            {
                "primary": {"usedPercent": 100, "resetsAt": 5},
                "secondary": {"usedPercent": 100, "resetsAt": 9},
            },
            "usageLimitExceeded",
            ("usage_limit", 9),
        ),
        (
            {"rateLimitReachedType": "workspace_owner_credits_depleted"},
            "usageLimitExceeded",
            ("no_credit", None),
        ),
        (None, {"responseTooManyFailedAttempts": {"httpStatusCode": 429}}, ("usage_limit", None)),
        (None, {"responseTooManyFailedAttempts": {"httpStatusCode": 500}}, ("usage_limit", None)),
        ({"primary": {"usedPercent": 100, "resetsAt": 5}}, "serverOverloaded", ("usage_limit", None)),
        (None, {"responseStreamDisconnected": {"httpStatusCode": None}}, ("usage_limit", None)),
        (None, {"httpConnectionFailed": {"httpStatusCode": 404}}, None),
        (None, {"activeTurnNotSteerable": {"turnKind": "review"}}, None),
        (None, "other", None),
    ],
)
def test_codex_resets_when_its_last_full_window_does(snapshot, info, expected):
    (limits := CodexLimits()).note(snapshot)
    assert gist(limits.problem({"codexErrorInfo": info}, "usage limit")) == expected
