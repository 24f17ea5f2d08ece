from playwright.sync_api import expect

from tests.lab.chromium import new_page, take_cookies
from tests.portal.asking import ok


def test_a_page_whose_subject_is_gone_lets_a_slow_form_arrive(stage, agent, ada):
    ok(ada.post("/reservations", json={"name": "class", "start": "9 May 9:00", "end": "11:30"}))
    with new_page(stage.url) as page:
        take_cookies(page, stage.url, stage.browser("ada").cookies)
        assert page.goto(f"{stage.url}/reservations/class").ok
        page.get_by_text("Cancel…").click()

        def answer_late(route):
            with page.expect_response(lambda response: response.status == 404):
                answer = route.fetch(max_redirects=0)
            page.wait_for_timeout(500)
            route.fulfill(response=answer)

        page.route("**/cancel*", answer_late)
        page.get_by_role("button", name="Cancel class").click()
        expect(page.get_by_role("heading", level=1)).not_to_have_text("class")
        assert page.url == f"{stage.url}/reservations"
