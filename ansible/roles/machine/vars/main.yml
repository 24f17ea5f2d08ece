---
machine_ca_file: /etc/labyard/portal.pem
machine_has_ca: "{{ labyard_is_self_signed or labyard_ca_file | length > 0 }}"
machine_sections:
  machine: "{{ ({'ca_file': machine_ca_file} if machine_has_ca else {}) | combine(labyard_machine) }}"
  log: "{{ labyard_settings.log | default({}) }}"
