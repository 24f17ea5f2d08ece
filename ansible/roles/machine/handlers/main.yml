---
- name: Restart the agent
  ansible.builtin.systemd_service:
    name: labyard-agent
    state: restarted
