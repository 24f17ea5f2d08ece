---
- name: Restart Docker
  ansible.builtin.systemd_service:
    name: docker
    state: restarted
