---
# Copy this, and run: ansible-playbook -i my-lab.yml site.yml
# roles/labyard/defaults/main.yml has all variables.
all:
  vars:
    labyard_host: lab.example.org
    labyard_settings:
      ldap:
        url: ldaps://ldap.example.org
        base_dn: dc=example,dc=org
        admin_groups: [lab-admins]
      datasets:
        roots: [/data]
  children:
    portals:
      hosts:
        lab.example.org:
    gateways:
      hosts:
        lab.example.org:
    # Without a host here, the lab is in SQLite on its one portal.
    database:
      hosts: {}
    machines:
      hosts:
        gpu1.example.org:
          labyard_vms: true
        desk1.example.org:
          labyard_machine:
            hold_back: 25%
          labyard_confine_logins: true
      vars:
        labyard_nfs_mounts:
          - source: nas.example.org:/export/data
            path: /data
    terminals:
      hosts:
        desk1.example.org:
