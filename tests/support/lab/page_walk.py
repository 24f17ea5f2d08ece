"""Drive the pages by their visible text, as a user does."""

from playwright.sync_api import expect

from tests.support.lab.chromium import serious_findings


class Walk:
    def __init__(self, page):
        self.page = page

    def follow(self, *links):
        for name in links:
            self.page.get_by_role("link", name=name, exact=True).first.click()
            self.page.wait_for_load_state()

    def search(self, text):
        self.page.get_by_role("searchbox").fill(text)
        with self.page.expect_navigation():
            self.page.get_by_role("searchbox").press("Enter")

    def press(self, name):
        self.page.get_by_role("button", name=name).first.click()

    def confirm(self, first, second):
        self.page.get_by_text(first, exact=True).first.click()
        self.press(second)

    def fill(self, typed):
        for label, text in typed.items():
            self.page.get_by_label(label, exact=True).fill(text)

    def sees(self, *texts):
        for text in texts:
            expect(self.page.get_by_text(text).locator("visible=true").first).to_be_visible()

    def state_is(self, word):
        expect(self.page.locator(".heading .state")).to_have_text(word)

    def arrives(self, *texts):
        """Wait for a page with these words, and check that axe-core has no serious finding."""
        self.sees(*texts)
        self.page.wait_for_load_state()
        assert serious_findings(self.page) == []
