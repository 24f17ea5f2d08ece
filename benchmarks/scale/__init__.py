"""The API and the pages of a large lab, beside one a tenth of its size. See docs/performance.md."""
