"""Containers and VMs side by side, on a machine with Docker and libvirtd."""
