"""The test lab: a portal and three unlike machines, in namespaces of this one. Needs root."""
