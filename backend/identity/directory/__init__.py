"""Reads people from LDAP. Only `entries` can be imported without python-ldap."""
