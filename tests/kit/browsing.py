"""Steps on the dashboard, as a person takes them."""

from playwright.sync_api import expect

PASSWORD = "correct horse battery"


def sign_in(page, url, name):
    page.goto(url)
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Sign in").click()


def choose(page, label, option):
    page.get_by_role("combobox", name=label).click()
    page.get_by_role("option", name=option).last.click()


def paint(page, organ, tool):
    """One dab of the brush in the middle of an organ, on the slice in view."""
    page.get_by_label("Organ to correct").select_option(organ)
    page.get_by_label(tool).check()
    at = page.locator(".viewer").evaluate(
        "({viewer: {views, position: [x, y]}}) => views[0].transform.transformPoint({x, y}).toJSON()"
    )
    page.get_by_label("Axial").click(position={"x": at["x"], "y": at["y"]})
    expect(page.get_by_role("button", name="Undo")).to_be_enabled()
