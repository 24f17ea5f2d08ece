---
- name: Apply the limits
  ansible.builtin.systemd_service:
    daemon_reload: true
