---
- name: Reload Docker
  ansible.builtin.systemd_service:
    name: docker
    state: reloaded
