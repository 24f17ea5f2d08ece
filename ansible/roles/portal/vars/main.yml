---
portal_names: "{{ [labyard_host] + (['*.' ~ portal_apps] if portal_apps else []) }}"
portal_apps: "{{ labyard_settings.portal.apps_domain | default('') }}"
portal_key: /etc/labyard/tls/portal.key
portal_url: http://127.0.0.1:{{ labyard_settings.portal.port | default(8000) }}
