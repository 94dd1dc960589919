# Installs runner-health and enrolls each host's runners, one tenth of the fleet at a time. It stops
# at the first batch that has a host where the settings take a runner out or bring a sick one back,
# or where the node is unhealthy.
#   ansible-playbook -i inventory playbook.yml -e runner_health_mode=observe [--check]
- name: Protect the GPU runners
  hosts: gpu_runners
  become: true
  serial: 10%
  max_fail_percentage: 0
  vars:
    runner_health_package: runner-health_0.2.0_amd64.deb
    runner_health_mode: observe
    # Further lines, each under its [section], such as "[gpu]\narch = gfx942".
    runner_health_settings: ""
    # The folders of runners that are neither running nor have a unit.
    runner_health_runners: []
    fleet_conf: |
      [daemon]
      mode = {{ runner_health_mode }}
      {{ runner_health_settings }}

  tasks:
    - name: Copy the package
      ansible.builtin.copy:
        src: "{{ runner_health_package }}"
        dest: /var/cache/runner-health.deb
        mode: "0644"
      register: package

    - name: Install it
      ansible.builtin.apt:
        deb: /var/cache/runner-health.deb
      when: not (ansible_check_mode and package.changed)

    - name: See whether it is there, which with --check it may not be
      ansible.builtin.stat:
        path: /usr/bin/runner-health
      register: program

    - name: Roll the settings out
      when: program.stat.exists
      block:
        - name: Ask the daemon what they would do, on a copy of the config
          ansible.builtin.shell:
            cmd: |
              set -e
              copy=$(mktemp -d)
              trap 'rm -r "$copy"' EXIT
              cp -a /etc/runner-health/. "$copy"
              mkdir -p "$copy/conf.d"
              touch "$copy/runner-health.conf"
              rm -f "$copy/conf.d/zz-mode.conf"
              cat >"$copy/conf.d/10-fleet.conf"
              runner-health config --check --json "$copy/runner-health.conf"
            stdin: "{{ fleet_conf }}"
          check_mode: false
          changed_when: false
          register: checked

        - name: Stop if they would take a runner out
          vars:
            preview: "{{ (checked.stdout | from_json).preview or {'unfit': []} }}"
            going: "{{ preview.unfit | rejectattr('is_out') | list }}"
          ansible.builtin.assert:
            that: runner_health_mode != 'enforce' or going | length == 0
            fail_msg: "These would go out: {{ going }}"

        - name: Stop if they would put a sick runner back to work
          vars:
            preview: "{{ (checked.stdout | from_json).preview or {'unfit': []} }}"
            returning: "{{ preview.unfit | selectattr('is_out') | rejectattr('would_be_out') | list }}"
          ansible.builtin.assert:
            that: returning | length == 0
            fail_msg: "These would come back: {{ returning }}. If that is meant, use `runner-health mode`."

        - name: Make the folder for them
          ansible.builtin.file:
            path: /etc/runner-health/conf.d
            state: directory
            mode: "0700"

        - name: Write them
          ansible.builtin.copy:
            dest: /etc/runner-health/conf.d/10-fleet.conf
            mode: "0600"
            content: "{{ fleet_conf }}"

        - name: Enroll the runners, and restart each between jobs
          ansible.builtin.command:
            argv: [runner-health, enroll, --json, --mode, "{{ runner_health_mode }}", "{{ item }}"]
          loop: "{{ runner_health_runners + ['--all'] }}"
          register: enrolled
          changed_when: enrolled.rc == 0 and (enrolled.stdout | from_json).changed

        - name: Give a fault the time to be confirmed
          ansible.builtin.wait_for:
            timeout: 3

        - name: Stop unless the node is healthy
          ansible.builtin.command:
            argv: [runner-health, status]
          check_mode: false
          changed_when: false
          # A fault that the new settings cure takes a few samples to end.
          register: health
          until: health.rc == 0
          retries: 4
          delay: 2
