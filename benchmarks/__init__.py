"""Measurements of the product. docs/packing.md and docs/rules.md have the figures."""
