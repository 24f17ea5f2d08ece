"""Code for programs that change namespaces, or touch mounts that may hang.

Each runs as a process of its own (see `programs.run_apart`), with the standard library alone.
"""
