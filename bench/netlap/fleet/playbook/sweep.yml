# A sweep on every host, each at its own pace. netlap.fleet.driver runs this, and acts on the tasks named
# "phase", "measure" and "collect".
#
# No text of the user's passes through a template: a job is base64, and a file is named by its checksum.
- name: netlap
  hosts: all
  strategy: free
  gather_facts: false
  no_log: false
  timeout: 0
  vars:
    ansible_become: false
    ansible_pipelining: true
    netlap_job: "{{ netlap_jobs[inventory_hostname] }}"
    netlap_work: "{{ lookup('ansible.builtin.env', 'NETLAP_FLEET_WORK') }}"
  module_defaults:
    netlap_host:
      job: "{{ netlap_job.base64 }}"
      home: "{{ netlap_home | default('~/.local/share/netlap') }}"

  tasks:
    # Without ssh's keep-alive, the wait for a board that has lost its power would last for hours.
    - name: set up ssh
      ansible.builtin.set_fact:
        ansible_ssh_extra_args: >-
          {{ lookup('ansible.builtin.config', 'ssh_extra_args', plugin_type='connection', plugin_name='ssh') }}
          -o ServerAliveInterval=30

    # Ansible takes the first name that is on the PATH, which may be a shim of pyenv's that only fails.
    - name: try pythons
      ansible.builtin.raw: >-
        sh -c 'for each in python3.14 python3.13 python3.12 python3.11 python3.10 /usr/bin/python3 python3;
        do "$each" -c "import sys; print(\"netlap python\", int(sys.version_info >= (3, 10)), sys.executable)"
        2>/dev/null; done; true'
      register: netlap_pythons
      when: ansible_python_interpreter is not defined

    - name: choose a python
      ansible.builtin.set_fact:
        ansible_interpreter_python_fallback: "{{ netlap_recent + netlap_any }}"
      vars:
        netlap_said: "{{ netlap_pythons.stdout | default('') }}"
        netlap_recent: "{{ netlap_said | regex_findall('netlap python 1 (/[^\\r\\n]+)') }}"
        netlap_any: "{{ netlap_said | regex_findall('netlap python . (/[^\\r\\n]+)') }}"
      when: netlap_any | length > 0

    - name: inspect
      netlap_host: { step: inspect }
      register: netlap_at_once

    - when: netlap_at_once.busy is defined
      block:
        - name: phase
          ansible.builtin.debug: { msg: "{{ netlap_at_once.busy }}" }
        - name: wait
          netlap_host: { step: wait }
          register: netlap_later

    - name: take stock
      ansible.builtin.set_fact:
        netlap_stock: "{{ netlap_later.stock | default(netlap_at_once.stock) }}"

    - when: netlap_stock.has_results
      block: &collect
        - name: phase
          ansible.builtin.debug: { msg: collecting }
        - name: collect
          ansible.builtin.fetch:
            src: "{{ netlap_stock.results }}"
            dest: "{{ netlap_work }}/{{ netlap_job.key }}.jsonl"
            flat: true

    - name: phase
      ansible.builtin.debug: { msg: "{{ 'copying files' if netlap_stock.installed else 'installing' }}" }
      when: not netlap_stock.installed or netlap_stock.missing | length > 0

    - when: netlap_stock.wheels_wanted is defined
      block:
        - name: gather wheels
          ansible.builtin.command:
            argv:
              - "{{ lookup('ansible.builtin.env', 'NETLAP_FLEET_PYTHON') }}"
              - "{{ lookup('ansible.builtin.env', 'NETLAP_FLEET_LAUNCHER') }}"
              - netlap.fleet.wheelhouse
            expand_argument_vars: false
            stdin: "{{ netlap_stock.wheels_wanted }}"
          delegate_to: netlap-controller
          vars:
            ansible_connection: local
            ansible_python_interpreter: "{{ lookup('ansible.builtin.env', 'NETLAP_FLEET_PYTHON') }}"
          register: netlap_wheels
        - name: copy wheels
          ansible.builtin.copy:
            src: "{{ netlap_work }}/files/{{ netlap_wheels.stdout }}"
            dest: "{{ netlap_stock.store }}/wheels.zip"
            mode: "0600"
            decrypt: false

    - name: copy files
      ansible.builtin.copy:
        src: "{{ netlap_work }}/files/{{ item }}"
        dest: "{{ netlap_stock.store }}/{{ item }}"
        mode: "0600"
        decrypt: false
      loop: "{{ netlap_stock.missing | select('in', netlap_job.checksums) | list }}"

    - name: install
      netlap_host: { step: install, arrived: "{{ netlap_stock.missing }}" }
      when: not netlap_stock.installed or netlap_stock.missing | length > 0

    - name: phase
      ansible.builtin.debug: { msg: "{{ 'planning' if netlap_job.dry_run else 'measuring' }}" }

    - name: measure
      netlap_host: { step: measure }
      register: netlap_measured

    - when: netlap_measured.has_results
      block: *collect
