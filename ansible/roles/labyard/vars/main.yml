---
labyard_first_portal: "{{ groups.portals | first }}"
labyard_data: /var/lib/labyard
labyard_self_signed: /etc/labyard/tls/portal.pem
labyard_is_self_signed: "{{ labyard_certificate | length == 0 }}"
labyard_settings_template: "{{ playbook_dir }}/roles/labyard/templates/labyard.toml.j2"
labyard_settings_check: >-
  /opt/labyard/current/bin/python -c
  "import pathlib, sys; from backend import settings; settings.load(pathlib.Path(sys.argv[1]))" %s
