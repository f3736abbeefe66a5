from playwright.sync_api import expect

from tests.support.workspace import Workspace

MARKUP = "\"'></title><img src=x class=injected onerror=alert(1)><script class=injected>alert(2)</script>"
ID = f"../a b?&#{MARKUP}"
expect.set_options(timeout=60_000)


def go(page, link):
    page.get_by_role("navigation").get_by_role("link", name=link, exact=True).click()


def shows_as_text(page, text):
    expect(page.locator("main")).to_contain_text(text)
    assert page.locator(".injected").count() == 0


def test_every_page_shows_users_markup_as_text(space, provider, serve, page):
    space.configure(steps={"topic": {"prompt": "Plain."}})
    space.put(ID, f"On billing.\n{MARKUP}", file="a.json", title=MARKUP, **{"<img class=injected>": 1})
    space.update()
    provider.set(refuse="BAD")
    space.configure(steps={"topic": {"prompt": MARKUP}})
    space.put(ID, f"On legal.\n{MARKUP}", file="a.json", title=MARKUP, **{"<img class=injected>": 2})
    space.put("twin", f"On legal.\n{MARKUP}")
    space.put(f"bad{MARKUP}", "BAD text.", file="bad.json")
    space.update(actor="<img class=injected>", reason=MARKUP)

    page.goto(serve(space))
    shows_as_text(page, "1 added, 1 updated, 1 failed")
    expect(page.locator(".stat strong").first).to_have_text("2")
    expect(page.locator(".plot rect.reused")).to_have_count(2)
    go(page, "Runs")
    shows_as_text(page, "<img class=injected>")
    page.locator("tbody a").first.click()
    shows_as_text(page, ID)
    for link in ("Pipeline", "Dead letters", "Duplicates", "Audit", "Records"):
        go(page, link)
        shows_as_text(page, MARKUP)

    page.get_by_role("searchbox").fill("<SCRIPT legal")
    page.get_by_label("Filter").fill(f"title={MARKUP}")
    page.get_by_role("button", name="Search").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    shows_as_text(page, ID)
    page.get_by_role("link", name=ID).click()
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator(".content")).to_have_text(f"On legal. {MARKUP}")
    expect(page.locator(".diff .added mark")).to_have_text(["legal.", '"legal"'])
    page.locator("[name=from]").select_option("2")
    page.locator("[name=to]").select_option("1")
    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".diff .added mark")).to_have_text(["billing.", '"billing"'])
    shows_as_text(page, ID)


def test_the_retry_button_shows_progress_and_clears_its_group(space, provider, serve, page):
    provider.set(refuse="BAD", decline="RUDE")
    for name, content in [(ID, "BAD one."), ("b", "BAD two."), ("c", "RUDE."), ("d", "Fine.")]:
        space.put(name, content, file=f"{len(name)}{name[0]}.json")
    space.update()
    page.goto(serve(space))
    go(page, "Dead letters")
    expect(page.locator(".card h2")).to_have_text(["2 failed at topic", "1 failed at topic"])

    provider.set(refuse=None, decline=None, hang="BAD")
    provider.take()
    page.get_by_role("button", name="Retry these").first.click()
    expect(page.locator("#retry")).to_contain_text("0 of 2")
    provider.set(hang=None)
    expect(page.locator("#retry")).to_contain_text("The retry is done: 2 added.")
    assert (provider.take().chat_calls, set(space.contents())) == (2, {ID, "b", "d"})

    page.get_by_role("button", name="Retry all").click()
    shows_as_text(page, "No dead letters")
    assert (provider.take().chat_calls, space.project.failures()) == (1, [])


def test_a_click_in_the_graph_lights_what_feeds_it_and_what_it_feeds(space, serve, page):
    (space.folder / "routing.py").write_text("def route(topic, owner):\n    return owner\n")
    space.configure(
        steps={"route": {"kind": "python", "function": "routing:route", "inputs": ["topic", "owner"]}}
    )
    space.put("a", "On billing.", owner="ana")
    space.update()
    page.goto(serve(space) + "p/kb/steps")

    def lit_by(node):
        page.click(f'[data-node="{node}"]')
        return {one.get_attribute("data-node") for one in page.locator(".node.lit").all()} - {node}

    assert lit_by("field:owner") == {"step:route", "output:route"}
    assert lit_by("output:route") == {"step:route", "step:topic", "field:owner", "field:content"}
    assert lit_by("output:route") == set()


def test_two_pipelines_on_one_firestore_store_are_in_one_page(tmp_path, provider, firestore_url, serve, page):
    spaces = [
        Workspace(tmp_path / name, name=name, store={"url": firestore_url}) for name in ("kb", "tickets")
    ]
    provider.set(refuse="number 4")
    for space, count in zip(spaces, (2, 5), strict=True):
        space.fill(count)
        space.update()
    page.goto(serve(spaces[0]))
    expect(page.locator("tbody b")).to_have_text(["kb", "tickets"])
    go(page, "tickets")
    go(page, "Records")
    expect(page.locator("td.id")).to_have_text(["r0", "r1", "r2", "r3"])
    go(page, "Dead letters")
    shows_as_text(page, "in this pipeline's folder")
    expect(page.get_by_role("button")).to_have_count(0)
