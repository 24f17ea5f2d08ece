---
- name: Renew the list of certificates
  ansible.builtin.command: update-ca-certificates
  changed_when: true
