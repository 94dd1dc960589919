# Installs runner-health and enrolls each host's runners, one tenth of the fleet at a time:
#   ansible-playbook -i inventory playbook.yml -e runner_health_mode=observe
- name: Protect the GPU runners
  hosts: gpu_runners
  become: true
  serial: 10%
  vars:
    runner_health_package: runner-health_0.1.0_amd64.deb
    runner_health_mode: observe
    runner_health_runners: [/home/ci/actions-runner]

  tasks:
    - name: Make the folder for the settings
      ansible.builtin.file:
        path: /etc/runner-health/conf.d
        state: directory
        mode: "0700"

    - name: Write the settings
      ansible.builtin.copy:
        dest: /etc/runner-health/conf.d/10-fleet.conf
        mode: "0600"
        content: |
          [daemon]
          mode = {{ runner_health_mode }}
      notify: Reload runner-health

    - name: Copy the package
      ansible.builtin.copy:
        src: "{{ runner_health_package }}"
        dest: /var/cache/runner-health.deb
        mode: "0644"

    - name: Install it
      ansible.builtin.apt:
        deb: /var/cache/runner-health.deb

    - name: Enroll each runner
      ansible.builtin.command:
        argv: [runner-health, enroll, --json, "{{ item }}"]
      loop: "{{ runner_health_runners }}"
      register: enrolled
      changed_when: enrolled.rc == 0 and (enrolled.stdout | from_json).changed

    - name: Put the settings in force
      ansible.builtin.meta: flush_handlers

    # In observe mode no runner is restarted, so the hooks wait for its next start.
    - name: Restart between jobs those that must read their .env again
      ansible.builtin.command:
        argv: [runner-health, restart, --timeout, 6h, "{{ (item.stdout | from_json).runner }}"]
      loop: "{{ enrolled.results }}"
      loop_control:
        label: "{{ item.item }}"
      when: runner_health_mode == 'enforce' and (item.stdout | from_json).restart_due
      changed_when: true

  handlers:
    - name: Reload runner-health
      ansible.builtin.systemd:
        name: runner-health
        state: reloaded
