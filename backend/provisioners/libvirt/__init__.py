"""Runs VMs through libvirt."""
