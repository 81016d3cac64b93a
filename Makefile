# Every target installs what it needs into .venv first.

PYTHON ?= $(shell for p in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && { echo $$p; break; }; done)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable
# Without cached bytecode, each worker would compile all the source and all the tests on every run.
PARALLEL := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --quiet --numprocesses 4 --dist worksteal
OFFLINE_AS = tests/real/offline.sh unshare --map-user=$(1) --map-group=$(1) $(abspath $(BIN))/pytest --quiet --numprocesses 2 --dist worksteal
NPM := PATH="$(abspath .agents/node/bin):$$PATH" tests/npm.sh

.PHONY: help run demo test test-slow check test-real test-editors test-browser test-install
.PHONY: test-hosts test-git test-systemd test-sandbox test-inside night reference soak simulate mutants bench clean

help:
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 14

run: .venv/run.ok ## Start the daemon
	@exec $(BIN)/turnkeeper serve

demo: .venv/run.ok ## Watch a throwaway daemon supervise a scripted agent
	@$(BIN)/turnkeeper demo

test: .venv/test.ok ## Run the tests
	$(PARALLEL) -m "not slow"

test-slow: .venv/test.ok ## Run the tests that wait for real deadlines or repeat many times, and 200 simulations
	$(PARALLEL) -m slow --ignore tests/daemon/sandbox/test_ways_out.py
	$(MAKE) simulate SEEDS=1-200

test-git: .venv/test.ok ## Test worktrees on the oldest git that is supported and on the newest; needs micromamba
	for git in git=2.38 git; do folder="$(abspath .gits)/$$(echo $$git | tr = -)"; \
		test -d "$$folder" || micromamba create --yes --quiet --prefix "$$folder" --override-channels --channel conda-forge $$git || exit; \
		"$$folder/bin/git" --version; GIT_FOLDER="$$folder/bin" STRIDE=3 $(PARALLEL) tests/daemon/changes --ignore tests/daemon/changes/test_own_dependencies.py || exit; done

check: .venv/check.ok ## Lint, types and layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform darwin --exclude platform/linux --cache-dir .mypy_cache/darwin
	$(BIN)/lint-imports

test-real: .venv/test.ok ## Install pinned real agents and test them offline; AGENTS="claude codex" picks some
	tests/real/install.sh .agents $(AGENTS)
	tests/real/run.sh $(abspath $(BIN))/pytest --quiet --agents="$(AGENTS)" -k "$(ONLY)"

test-sandbox: .venv/test.ok ## Try the sandbox's ways out offline, as root and as an ordinary user
	$(call OFFLINE_AS,0) tests/daemon/sandbox/test_ways_out.py
	$(call OFFLINE_AS,1000) tests/daemon/sandbox/test_ways_out.py tests/daemon/sandbox/test_outside.py tests/providers/sandbox

test-inside: .venv/test.ok ## Test the real agents' contract inside the sandbox; AGENTS picks some
	tests/real/install.sh .agents $(AGENTS)
	tests/real/offline.sh $(abspath $(BIN))/pytest --quiet --sandbox --agents="$(AGENTS)" tests/real/test_contract.py \
		tests/real/test_steering.py tests/real/test_delegation.py -k "not fork_and_import and not command_in_a_sandbox"

night: .venv/test.ok ## Run twelve sandboxed jobs on three real agents and two real packages, offline
	tests/real/install.sh .agents claude codex gemini
	PATH="$(abspath .agents/node/bin):$$PATH" tests/night/install.sh $(BIN)/python .night
	tests/real/offline.sh $(abspath $(BIN))/pytest --quiet -rP tests/night

test-editors: .venv/test.ok ## Install pinned ACP clients and test them offline; `make test` then checks ACP's schema too
	tests/real/install.sh .agents gemini
	$(NPM) tests/editors/package.json .editors
	ln -sfn ../.agents/node .editors/node
	tests/real/offline.sh $(abspath $(BIN))/pytest --quiet tests/editors

test-browser: .venv/test.ok ## Drive the console in Chromium, which must be on the PATH
	$(NPM) tests/browser/package.json .venv/browser
	.venv/browser/node_modules/.bin/prettier --print-width 110 --check 'daemon/server/web/static/*.js'
	$(BIN)/pytest --quiet --numprocesses 2 tests/browser

test-hosts: .venv/test.ok ## Try --host through a real sshd, offline; needs OpenSSH's client and server
	tests/real/offline.sh $(abspath $(BIN))/pytest --quiet tests/hosts

test-systemd: .venv/run.ok ## Try the service under a real systemd --user, in private namespaces; needs root
	tests/systemd.sh $(abspath $(BIN))/turnkeeper

test-install: .venv/run.ok ## Install from a wheel and from a git URL, and run the demo and a sandboxed job from each
	tests/install.sh $(abspath $(BIN))/python

reference: .venv/test.ok ## Write the protocol reference and its JSON Schema from the types
	$(BIN)/python tests/reference.py

soak: .venv/test.ok ## Abuse 50 sessions, kill the daemon 100 times, and audit the outcome
	PYTHONPATH=tests $(BIN)/python tests/soak/soak.py

SEEDS ?= 1-10000
simulate: .venv/test.ok ## Simulate the whole daemon from each seed in SEEDS
	SEEDS=$(SEEDS) $(BIN)/pytest --quiet --numprocesses auto tests/daemon/test_simulation.py

mutants: .venv/test.ok ## Break each rule of the state machine, to see the property test notice
	$(BIN)/python tests/mutants.py

bench: .venv/test.ok ## Measure against the peers and at scale, offline; about 45 minutes
	tests/real/install.sh .agents gemini
	$(NPM) tests/bench/package.json .peers
	for name in peers scale isolation finding checkpoints sandbox python_layer delegation many_jobs translators built_in cli hosts interfaces editors console; do \
		tests/real/offline.sh env PYTHONPATH=tests $(abspath $(BIN))/python tests/bench/$$name.py || exit; done

clean: ## Remove what the other targets installed
	rm -rf .venv .gits .agents .editors .peers .night

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "Turnkeeper needs Python 3.11 or later. Name one with PYTHON=..." >&2; exit 1; }
	$(PYTHON) -m venv .venv

.venv/run.ok: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	@touch $@

.venv/%.ok: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[$*]'
	@touch $@ .venv/run.ok
