---
gateway_enabled: "{{ gateway_links.files | map(attribute='path') | map('basename') | list }}"
gateway_outdated: "{{ gateway_enabled | reject('search', server_stamp) | list }}"
gateway_new: labyard-gateway@{{ server_stamp }}-{{ ansible_facts.date_time.epoch }}.service
