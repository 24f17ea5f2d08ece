---
- name: Check the system
  ansible.builtin.assert:
    that: >-
      ansible_facts.distribution ~ ' ' ~ ansible_facts.distribution_major_version
      in ['Debian 12', 'Debian 13', 'Ubuntu 22', 'Ubuntu 24']
    fail_msg: These roles are for Debian 12 and 13, and Ubuntu 22.04 and 24.04.
    quiet: true

- name: Check the inventory
  ansible.builtin.assert:
    that:
      - groups.portals | default([]) | length > 0
      - groups.gateways | default([]) | length > 0
      - >-
        (groups.portals + groups.gateways) | unique | length == 1
        or labyard_database_address | length > 0 or 'database' in labyard_settings
    fail_msg: A lab needs a portal and a gateway. On more than one host, they need a database.
    quiet: true

- name: Read apt's lists
  ansible.builtin.apt:
    update_cache: true
  changed_when: false

- name: Make the folder for settings
  ansible.builtin.file:
    path: /etc/labyard
    state: directory
    mode: "0755"
