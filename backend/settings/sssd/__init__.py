"""Turns an sssd.conf into `[ldap]` and `[kerberos]`."""
