---
- name: Install PostgreSQL
  ansible.builtin.apt:
    name: [postgresql, openssl]
    install_recommends: false

- name: Make a folder for its secrets
  ansible.builtin.file:
    path: "{{ database_folder }}"
    state: directory
    group: postgres
    mode: "0750"

- name: Make its certificate and Labyard's password
  ansible.builtin.shell:
    cmd: |
      set -e
      umask 077
      openssl req -x509 -noenc -days 36500 -subj /CN=labyard-database -newkey ec \
          -pkeyopt ec_paramgen_curve:P-256 -keyout server.key -out server.pem
      chown postgres server.key server.pem
      openssl rand -hex -out password 32
    chdir: "{{ database_folder }}"
    creates: password

- name: Start it
  ansible.builtin.systemd_service:
    name: postgresql
    state: started
    enabled: true

- name: Ask where its settings are, and whether it has the database
  ansible.builtin.command:
    argv:
      - runuser
      - --user=postgres
      - --
      - psql
      - -AtX
      - --command=SHOW hba_file
      - --command=SELECT count(*) FROM pg_database WHERE datname = 'labyard'
    chdir: /
  register: database_state
  changed_when: false
  check_mode: false

- name: Make the role and the database
  ansible.builtin.shell:
    cmd: |
      runuser --user=postgres -- psql -qX -v ON_ERROR_STOP=1 <<END
      DROP ROLE IF EXISTS labyard;
      CREATE ROLE labyard LOGIN PASSWORD '$(cat {{ database_folder }}/password)';
      CREATE DATABASE labyard OWNER labyard ENCODING 'UTF8' LOCALE 'C.UTF-8' TEMPLATE template0;
      END
    chdir: /
  when: database_state.stdout_lines[1] == '0'
  changed_when: true

- name: Have it listen with TLS
  ansible.builtin.copy:
    dest: "{{ database_state.stdout_lines[0] | dirname }}/conf.d/labyard.conf"
    content: |
      listen_addresses = '*'
      ssl = on
      ssl_cert_file = '{{ database_folder }}/server.pem'
      ssl_key_file = '{{ database_folder }}/server.key'
    mode: "0644"
  notify: Restart PostgreSQL

- name: Let Labyard in
  ansible.builtin.lineinfile:
    path: "{{ database_state.stdout_lines[0] }}"
    line: hostssl labyard labyard all scram-sha-256
  notify: Restart PostgreSQL
