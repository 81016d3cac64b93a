from browser.stage import button, choose, timeline, tool, violations
from playwright.sync_api import expect

from support.worktrees import start

MARKED = (
    "[...CSS.highlights.get('hit') ?? []].map((range) => [`${range}`, range.getBoundingClientRect().top])"
)


def test_hit_opens_its_place_in_a_long_or_archived_session(console, daemon):
    essay = "A paragraph.\n\n" * 200 + "The **quokka** <img src=x>\n\n" + "Another.\n\n" * 200
    call = tool("call", "Run", kind="execute", rawInput={"command": "make wombat"})
    scripts = {
        "one": [["await_file", "proceed"], ["steps", 0, 300], ["say", essay], ["steps", 300, 100], call]
    }
    session = daemon.session(scripts | {"last": [["steps", 400, 400]]}, title="Long")
    for words in ("one", "Mind the numbat"):
        session.start(words)
    session.project.proceed()
    session.run("last")
    session.call("session.archive")

    page = console.open()
    for word, kind in {"quokka": "Answer", "wombat": "Tool call", "numbat": "Prompt"}.items():
        page.get_by_label("Search").fill(word[:-1].upper())
        page.locator(".hit", has_text=word).filter(has_text=kind).last.click()
        expect(page.locator(".found")).to_contain_text(word)
        expect(page.locator(".found .prose.plain")).to_have_count(0)
        page.wait_for_function(
            f"() => {MARKED}.some(([text, top]) => text === '{word}' && top > 60 && top < innerHeight / 2)"
        )
    assert not violations(page)
    button(page, "Latest").click()
    expect(timeline(page).get_by_text("Step 799.")).to_be_in_viewport()
    page.get_by_label("Search").fill('"(zebra*')
    expect(page.locator(".hits")).to_contain_text("Nothing was found.")


def test_hits_lead_to_the_rest_and_follow_renaming_and_deletion(console, daemon, repository):
    session, archived = daemon.session(title="Quokka care"), start(daemon, repository, "marsupials")
    for n in range(5):
        session.run(["say", f"wombat {n}"])
    archived.call("session.rename", title="Old work")
    archived.call("session.archive")
    search = (page := console.open()).get_by_label("Search")
    search.fill("marsup")
    expect(page.locator(".row .name")).to_have_text(["Old work"])
    search.fill("quokka")
    expect(page.locator(".hit")).to_have_count(1)
    session.call("session.rename", title="Other")
    expect(page.locator(".hit")).to_have_count(0)
    search.fill("wombat")
    button(page, "All hits in this session").click()
    expect(page.locator(".hit")).to_have_count(10)
    session.call("session.delete")
    expect(page.locator(".hit")).to_have_count(0)


def test_menu_leads_to_the_first_prompt(console, daemon):
    (session := daemon.session({"begin": [["steps", 0, 400]]})).run("begin")
    page = console.open(session)
    for _ in range(2):
        expect(timeline(page).get_by_text("Step 399.")).to_be_in_viewport()
        choose(page, "Go to the first prompt")
        expect(page.locator(".said")).to_be_in_viewport()
        button(page, "Latest").click()
