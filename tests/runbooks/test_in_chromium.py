from playwright.sync_api import expect


def test_a_runbook_is_written_with_a_preview_and_ticked_in_place(page):
    page.goto("/runbooks/new/")
    page.get_by_label("Title").fill("Café payments")
    page.get_by_label("Markdown").fill("## Triage steps\n1. Look at **this**\n\n```sh\ntriage doctor\n```")
    preview = page.get_by_role("region", name="Preview")
    expect(preview.locator("strong")).to_have_text("this")
    expect(preview.get_by_role("button", name="Copy")).to_be_attached()
    page.get_by_role("button", name="Save").click()
    page.wait_for_url("**/runbooks/cafe-payments/")

    page.goto("/runbooks/cafe-payments/?alert=987654")
    step = page.get_by_role("checkbox", name="Look at this")
    step.press("Space")
    expect(step).to_be_checked()
    expect(step).to_be_focused()
    expect(page.get_by_text("Ticked by")).to_be_visible()
