from tests.support.workspace import counts


def calls(provider):
    taken = provider.take()
    return taken.chat_calls, taken.texts_embedded


def write_item(space, number, content=None, updated_at="2026-01-01T00:00:00Z"):
    contents = {0: "", 1: "A naïve refund of £5.", 3: "Text 2 on billing.", 5: "Text 4 on billing."}
    content = contents.get(number, f"Text {number} on billing.") if content is None else content
    space.put(f"item-{number}", content, title=f"Item {number}", content_type="faq", updated_at=updated_at)


def test_only_new_content_is_paid_for(any_space, provider):
    space = any_space
    for number in range(24):
        write_item(space, number)
    first = space.json("update")
    assert (calls(provider), counts(first)) == ((21, 21), {"added": 24})
    assert [first["steps"]["topic"][count] for count in ("computed", "reused")] == [21, 2]
    rows = space.rows()
    assert rows["item-0"]["steps"] == {"topic": None, "vector": None}
    assert rows["item-1"]["content"] == "A naïve refund of £5."
    assert rows["item-7"]["steps"]["topic"] == {"label": "billing"}
    assert rows["item-7"]["fields"] == {
        "title": "Item 7",
        "content_type": "faq",
        "updated_at": "2026-01-01T00:00:00Z",
    }

    assert (counts(space.json("update")), calls(provider)) == ({"unchanged": 24}, (0, 0))

    for number in range(10, 15):
        write_item(space, number, updated_at="2026-02-02T00:00:00Z")
    for number in range(15, 20):
        write_item(space, number, f"New text {number} on security.")
    edited = space.update()
    assert (counts(edited), calls(provider)) == ({"updated": 10, "unchanged": 14}, (5, 5))
    assert [edited["steps"]["vector"][count] for count in ("computed", "reused")] == [5, 5]
    assert space.rows()["item-15"]["steps"]["topic"] == {"label": "security"}

    (space.docs / "item-8.json").rename(space.docs / "moved.json")
    space.put("copy", "Text 9 on billing.")
    assert (counts(space.update()), calls(provider)) == ({"added": 1, "updated": 1, "unchanged": 23}, (0, 0))
    assert space.rows()["item-8"]["source"] == "moved.json"

    for number in range(15, 20):
        write_item(space, number)
    assert (counts(space.update()), calls(provider)) == ({"updated": 5, "unchanged": 20}, (0, 0))

    space.configure(steps={"topic": {"version": 2}})
    assert (counts(space.update()), calls(provider)) == ({"updated": 24, "unchanged": 1}, (21, 0))
    assert space.rows() == space.fresh_rows()
