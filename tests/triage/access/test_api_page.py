from playwright.sync_api import expect


def test_the_api_page_makes_a_call_under_the_csp_and_asks_no_other_site(page, stack):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto("/api/v1/docs")
    page.get_by_role("button", name="Authorize").first.click()
    page.locator(".auth-container input").first.fill(stack.token())
    page.get_by_role("button", name="Apply credentials").first.click()
    page.locator(".close-modal").click()
    page.locator('.opblock-get [data-path="/api/v1/sources"]').click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table .response .response-col_status")).to_have_text("200")
    assert [url for url in asked if not url.startswith((stack.url, "data:"))] == []
